//! The arguments of `rewarm disk` and `rewarm store`.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use rewarm_api::{Name, Reference};

#[derive(Subcommand)]
pub(crate) enum DiskCommand {
    /// Store a raw or qcow2 image as a disk
    Import {
        /// A file, a block device, or - for standard input
        file: PathBuf,
        /// The new disk
        name: Name,
        /// Replace a disk of that name
        #[arg(long)]
        force: bool,
        /// The file's format [default: what its first bytes say]
        #[arg(long, value_enum)]
        format: Option<ImageFormat>,
        /// Read a qcow2 backing file even if it lies outside the image's folder
        #[arg(long)]
        allow_backing_outside: bool,
    },
    /// Write a disk as a sparse, raw image
    Export {
        /// A disk, or an image for its disk
        name: Reference,
        /// A file, which is replaced; a block device; or - for standard output
        file: PathBuf,
    },
    /// List disks
    List,
    /// Remove disks; `store gc` then frees their space
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Name>,
        /// Also drop the changes that a crashed `disk serve` left
        #[arg(long)]
        force: bool,
    },
    /// Write the block diff between two disks
    Diff {
        /// The disk that the diff applies to
        base: Reference,
        /// The disk that it makes
        target: Reference,
        /// A file, which is replaced, or - for standard output
        file: PathBuf,
        /// The diff's format
        #[arg(long, value_enum, default_value_t)]
        format: DiffFormatArgument,
    },
    /// Make a disk from a diff of either format
    Apply {
        /// A file, or - for standard input
        file: PathBuf,
        /// The new disk
        name: Name,
        /// The disk to apply it to [default: the one that the diff names; for a .bdiff, zeros]
        #[arg(long)]
        base: Option<Reference>,
        /// Replace a disk of that name
        #[arg(long)]
        force: bool,
    },
    /// Serve a writable overlay of a disk until SIGINT or SIGTERM
    Serve(Serve),
}

#[derive(Args)]
#[command(group = ArgGroup::new("protocol").required(true))]
pub(crate) struct Serve {
    /// A disk, or an image for its disk
    pub(crate) name: Reference,
    /// Speak NBD on this Unix socket
    #[arg(long, group = "protocol", value_name = "SOCKET")]
    pub(crate) nbd: Option<PathBuf>,
    /// Speak vhost-user-blk on this Unix socket
    #[arg(long, group = "protocol", value_name = "SOCKET")]
    pub(crate) vhost_user: Option<PathBuf>,
    /// At the end, store the overlay as this disk [default: drop it]
    #[arg(long, value_name = "NEW")]
    pub(crate) commit: Option<Name>,
    /// Let --commit replace a disk
    #[arg(long, requires = "commit")]
    pub(crate) force: bool,
    /// Go on with the changes that a crashed server left, even if the disk has changed or gone since
    #[arg(long, conflicts_with = "discard")]
    pub(crate) resume: bool,
    /// Drop the changes that a crashed server left, and start from the disk
    #[arg(long)]
    pub(crate) discard: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ImageFormat {
    /// The bytes as they are
    Raw,
    /// QEMU's format
    Qcow2,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum DiffFormatArgument {
    /// Compressed and checksummed, and names its base
    #[default]
    Rewarm,
    /// What blockdiff reads
    Bdiff,
}

#[derive(Subcommand)]
pub(crate) enum StoreCommand {
    /// Show what the store holds, and what each name takes
    Stats,
    /// Read everything, and name the disks and images that are damaged; exits with 1 if any is
    Verify {
        /// First make the index anew from the packs
        #[arg(long)]
        rebuild_index: bool,
    },
    /// Free what no disk, image, VM or overlay needs; with a URL, what no name at that remote needs
    Gc {
        /// A remote to collect in place of the store: s3://BUCKET[/PREFIX] or file:///DIR
        #[arg(conflicts_with = "cache_size")]
        url: Option<String>,
        /// How long the remote keeps what was found unneeded, for pulls and other hosts' lazy disks [default: 1d]
        #[arg(long, value_name = "DURATION", value_parser = super::duration, requires = "url")]
        grace: Option<Duration>,
        /// Trim cache/ to this size, such as 0 or 2GiB [default: `[cache] max_size`]
        #[arg(long, value_name = "SIZE")]
        cache_size: Option<ByteSize>,
    },
    /// Send a disk or an image to a remote
    Push {
        /// A disk, an image, or NAME@N for one generation
        name: Reference,
        /// s3://BUCKET[/PREFIX] or file:///DIR
        url: String,
        /// Replace other contents that have that name there
        #[arg(long)]
        force: bool,
    },
    /// Fetch a disk or an image from a remote
    Pull {
        /// A disk or an image
        name: Name,
        /// s3://BUCKET[/PREFIX] or file:///DIR
        url: String,
        /// Leave a disk's data, or that of an image's disk, at the remote until it is read
        #[arg(long)]
        lazy: bool,
        /// Replace a disk of that name
        #[arg(long)]
        force: bool,
    },
}
