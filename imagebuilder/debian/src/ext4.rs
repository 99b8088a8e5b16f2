//! Makes a base's file system, and reads from one.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::deb::Footprint;
use crate::error::{Error, IoContext, Result};
use crate::tool;

const MIB: u64 = 1 << 20;
const BLOCK_GROUP_BYTES: u64 = 128 * MIB;
const BYTES_PER_INODE: u64 = 16 << 10;
const JOURNAL_MIB: u64 = 32;

/// `64bit` and `meta_bg` let a small file system grow without limit, and with no blocks set aside for it.
const FEATURES: &str = "none,has_journal,ext_attr,dir_index,filetype,meta_bg,extent,64bit,flex_bg,\
                        sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum";

/// Writes a small file system with nothing in it, which can grow to 16 TiB while mounted. `scratch` is an empty folder.
pub fn create_empty(scratch: &Path) -> Result<PathBuf> {
    let disk = scratch.join("empty.ext4");
    let root = scratch.join("root");
    std::fs::create_dir(&root).cannot("create", &root)?;
    create(&disk, &root, Footprint { bytes: 0, files: 0 }).map(|_| disk)
}

/// The room to install packages of this footprint. The packages and their files are on the disk together, and the
/// rest is for what maintainer scripts generate.
fn room_for(footprint: Footprint) -> u64 {
    2 * footprint.bytes + BYTES_PER_INODE * footprint.files + (JOURNAL_MIB + 64) * MIB
}

/// The size to which a finished `disk` must grow for packages of this footprint. Its free blocks are holes.
pub(crate) fn size_to_add(disk: &Path, footprint: Footprint) -> Result<u64> {
    let file = disk.metadata().cannot("read", disk)?;
    // Tables of inodes are holes too, and take a part of each group of blocks.
    let used_bytes = file.blocks() * 512 + file.len() / 16;
    // A file system that compresses counts fewer blocks than the guest does, so only half of the rest counts as free.
    let free_bytes = file.len().saturating_sub(used_bytes) / 2;
    Ok((file.len() + room_for(footprint).saturating_sub(free_bytes)).next_multiple_of(BLOCK_GROUP_BYTES))
}

/// Writes a file system that holds `root`, with room to install packages of this footprint. Returns its size.
pub(crate) fn create(disk: &Path, root: &Path, footprint: Footprint) -> Result<u64> {
    let size_bytes = room_for(footprint).next_multiple_of(BLOCK_GROUP_BYTES);
    File::create_new(disk).and_then(|file| file.set_len(size_bytes)).cannot("create", disk)?;
    tool::run(
        tool::command("mke2fs")
            // The host's defaults may name features that the guest's kernel or tools lack.
            .env("MKE2FS_CONFIG", "/dev/null")
            .args(["-q", "-F", "-b", "4096", "-I", "256", "-m", "0", "-O", FEATURES])
            .args(["-i", &BYTES_PER_INODE.to_string(), "-J", &format!("size={JOURNAL_MIB}")])
            .args(["-E", "root_owner=0:0,no_copy_xattrs,lazy_journal_init=1", "-d"])
            .args([root, disk]),
    )?;
    // These are covered by mounts before the installer could give them to root, and debugfs creates as root.
    for mount_point in ["dev", "proc", "run", "sys"] {
        tool::run(tool::command("debugfs").args(["-w", "-R", &format!("mkdir {mount_point}")]).arg(disk))?;
    }
    Ok(size_bytes)
}

/// Returns the content of a file that is not empty.
pub(crate) fn read(disk: &Path, file: &str) -> Result<Vec<u8>> {
    // debugfs reads a '?' in its argument as the start of options, so the disk is its standard input.
    let input = File::open(disk).cannot("open", disk)?;
    let content = tool::run(
        tool::command("debugfs").args(["-R", &format!("cat {file}"), "/proc/self/fd/0"]).stdin(input),
    )?;
    // Its status is 0 even when it fails.
    if content.is_empty() {
        let output = format!("it found no {file} in {}", disk.display());
        return Err(Error::Tool { program: "debugfs".to_owned(), output });
    }
    Ok(content)
}
