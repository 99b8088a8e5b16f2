//! The bridge's end inside the lab, which `init.sh` starts.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufReader, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{mem, process, thread};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nix::mount::{MsFlags, mount};

use super::link::{self, Channel, End, Sender};

/// Holds an Ethernet frame of any size that a TAP device allows.
const MAX_FRAME_BYTES: usize = 1 << 16;

/// What the bridge joins, inside the lab.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// The disk that carries messages
    #[arg(long)]
    mailbox: PathBuf,
    /// The serial port that announces them, in raw mode
    #[arg(long)]
    doorbell: PathBuf,
    /// Where to mount the host's files
    #[arg(long)]
    root: PathBuf,
    /// Where to mount the folder that the lab may write to
    #[arg(long)]
    out: Option<PathBuf>,
}

/// Mounts the host's files, creates `eth0`, and joins standard input and output to the host's port.
///
/// `/ready` is a FIFO, which is opened and closed once the mounts and the device exist.
pub(crate) fn run(options: &Options) -> Result<Infallible> {
    let mailbox = open(&options.mailbox, libc::O_DIRECT)?;
    let doorbell = open(&options.doorbell, libc::O_NOCTTY)?;
    let (sender, mut receiver) = link::open(End::Lab, &mailbox, doorbell)?;

    let root = mount_fuse(&options.root, MsFlags::MS_RDONLY)?;
    let out = options.out.as_deref().map(|dir| mount_fuse(dir, MsFlags::empty())).transpose()?;
    let tap = create_tap()?;
    let (frames, mut network) = io::pipe()?;
    let mut port = File::from(io::stdout().as_fd().try_clone_to_owned()?);

    forward(&sender, Channel::Port, io::stdin());
    forward(&sender, Channel::Root, root.try_clone()?);
    if let Some(out) = &out {
        forward(&sender, Channel::Out, out.try_clone()?);
    }
    forward(&sender, Channel::Network, FramesWithLengths(tap.try_clone()?));
    spawn(move || deliver_frames(frames, &tap));
    File::create("/ready")?;

    loop {
        match receiver.receive()? {
            (Channel::Port, bytes) => port.write_all(bytes)?,
            (Channel::Network, bytes) => network.write_all(bytes)?,
            (Channel::Root, reply) => deliver_reply(&root, reply)?,
            (Channel::Out, reply) => deliver_reply(out.as_ref().context("a reply has no mount")?, reply)?,
        }
    }
}

fn open(path: &Path, flags: libc::c_int) -> Result<File> {
    let file = File::options().read(true).write(true).custom_flags(flags).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Starts a thread whose failure ends the bridge.
fn spawn(task: impl FnOnce() -> Result<()> + Send + 'static) {
    thread::spawn(move || {
        if let Err(error) = task() {
            eprintln!("xtask: {error:#}");
            process::exit(1);
        }
    });
}

fn forward(sender: &Sender, channel: Channel, source: impl Read + Send + 'static) {
    let sender = sender.clone();
    spawn(move || sender.forward(channel, source));
}

/// Mounts a file system as virtiofs would be, and returns the device from which its requests are read.
fn mount_fuse(dir: &Path, flags: MsFlags) -> Result<File> {
    let device = open(Path::new("/dev/fuse"), 0)?;
    let options = format!(
        "fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions",
        device.as_raw_fd()
    );
    mount(Some("host"), dir, Some("fuse"), flags, Some(options.as_str()))
        .with_context(|| format!("cannot mount {}", dir.display()))?;
    Ok(device)
}

fn deliver_reply(mut device: &File, reply: &[u8]) -> Result<()> {
    match device.write_all(reply) {
        // The kernel has given up on the request.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        written => written.context("the kernel refused a reply about the host's files"),
    }
}

fn create_tap() -> Result<File> {
    let tap = open(Path::new("/dev/net/tun"), 0)?;
    // SAFETY: `ifreq` is plain data, for which zeros are valid.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..4].copy_from_slice(&b"eth0".map(u8::cast_signed));
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI).try_into()?;
    // SAFETY: this request reads and writes one `ifreq`, which outlives the call.
    let created = unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) };
    Errno::result(created).context("cannot create eth0")?;
    Ok(tap)
}

/// Reads a TAP device, and puts each frame's length before it.
struct FramesWithLengths(File);

impl Read for FramesWithLengths {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (prefix, frame) = buffer.split_first_chunk_mut().ok_or(io::ErrorKind::InvalidInput)?;
        let length = self.0.read(frame)?;
        *prefix = u32::try_from(length).map_err(io::Error::other)?.to_be_bytes();
        Ok(prefix.len() + length)
    }
}

/// Cuts the host's stream into frames, and writes each to the TAP device.
fn deliver_frames(stream: PipeReader, mut tap: &File) -> Result<()> {
    let mut stream = BufReader::new(stream);
    let mut buffer = vec![0; MAX_FRAME_BYTES];
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let frame = buffer.get_mut(..u32::from_be_bytes(length) as usize).context("a frame is too long")?;
        stream.read_exact(frame)?;
        // A device that is down refuses frames, and a network may lose them.
        let _ = tap.write_all(frame);
    }
}
