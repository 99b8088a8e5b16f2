//! An empty folder that tells what is looked for in it. Only a file system sees a search for a name that is not
//! there, so this is one, through FUSE. The numbers and layouts are those of the kernel's `fuse.h`, protocol 7.22.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::mount::{MsFlags, mount};

use crate::Context;

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;

const GETXATTR: u32 = 22;
const INIT: u32 = 26;
const ACCESS: u32 = 34;
const INTERRUPT: u32 = 36;
const STATX: u32 = 52;

const REQUEST_HEADER_BYTES: usize = 40;
const REPLY_HEADER_BYTES: usize = 16;

pub(crate) fn serve(folder: &Path) -> io::Result<()> {
    let attributes = attributes_of(&folder.metadata().context(folder.display())?);
    let mut device = File::options().read(true).write(true).open("/dev/fuse").context("/dev/fuse")?;
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other", device.as_raw_fd());
    mount(Some("decoy"), folder, Some("fuse"), MsFlags::empty(), Some(&*options)).context("mounting")?;
    tell(b"")?;

    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = device.read(&mut buffer)?;
        let (header, argument) = buffer[..length].split_at(REQUEST_HEADER_BYTES);
        let reply = match u32::from_ne_bytes([header[4], header[5], header[6], header[7]]) {
            // The version, no read-ahead, no options, no limits on queues, and the size of a write.
            INIT => Ok([7, 22, 0, 0, 0, 4096].map(u32::to_ne_bytes).concat()),
            GETATTR => Ok(attributes.clone()),

            ACCESS | GETXATTR | STATX => Err(libc::ENOSYS),
            FORGET | INTERRUPT => continue,
            LOOKUP => tell(argument.strip_suffix(b"\0").unwrap_or(argument)).map(|()| Err(libc::ENOENT))?,
            _ => tell(b"/").map(|()| Err(libc::EPERM))?,
        };
        let error = -reply.as_ref().err().unwrap_or(&0);
        let body = reply.unwrap_or_default();
        let length = u32::try_from(REPLY_HEADER_BYTES + body.len()).map_err(io::Error::other)?;
        let request_id = &header[8..16];
        // It fails only if the process that asked has gone.
        _ = device.write(&[&length.to_ne_bytes(), &error.to_ne_bytes(), request_id, &body].concat());
    }
}

/// The host hears of a use before the process that made it goes on.
fn tell(name: &[u8]) -> io::Result<()> {
    let mut output = io::stdout();
    output.write_all(&[name, b"\0"].concat())?;
    output.flush()
}

/// A `fuse_attr_out` with the owner and the mode of the folder that is covered.
fn attributes_of(folder: &Metadata) -> Vec<u8> {
    // How long it is valid, and then the inode's number, size, blocks and three times.
    let wide = [0, 0, 1, 0, 0, 0, 0, 0].map(u64::to_ne_bytes).concat();
    // Those times' nanoseconds, the mode, links, owner, group, device, block size and flags.
    let narrow =
        [0, 0, 0, folder.mode(), 2, folder.uid(), folder.gid(), 0, 4096, 0].map(u32::to_ne_bytes).concat();
    [wide, narrow].concat()
}
