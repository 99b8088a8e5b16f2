//! The file that is read: opening it, spooling a stream into one, and reads that know where it ends.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use rewarm_blockstore::{Meter, Store};

use crate::error::{Error, Result};
use crate::narrow;

/// What messages call a stream.
pub(crate) const STREAM_NAME: &str = "the input";
/// Enough to tell every format by.
const HEAD_BYTES: u64 = 512;
const SPOOL_BYTES: usize = 1 << 20;

/// Where a disk image or a diff comes from.
pub enum Input<'a> {
    /// A regular file or a block device, which must not change meanwhile.
    Path(&'a Path),
    /// Anything else. Unless it is a raw disk, it is first copied to a temporary file in the store.
    Stream(&'a mut (dyn Read + Send)),
}

pub(crate) struct Source {
    pub name: String,
    pub file: File,
    pub len: u64,
}

impl Source {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let unreadable = |cause| Error::Read { file: name.clone(), cause };
        // Judged before opening, since opening a FIFO waits for a writer.
        let kind = fs::metadata(path).map_err(unreadable)?.file_type();
        if !kind.is_file() && !kind.is_block_device() {
            return Err(Error::NotAFile { file: name });
        }
        let mut file = File::open(path).map_err(unreadable)?;
        let len = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
        Ok(Self { name, file, len })
    }

    /// Copies a stream, whose `head` was read already, to where it can be read in any order.
    pub(crate) fn spool(store: &Store, head: &[u8], rest: &mut dyn Read, meter: &Meter) -> Result<Self> {
        let mut spooled = Self { name: STREAM_NAME.to_owned(), file: store.temp_file()?, len: 0 };
        let mut stream = head.chain(rest);
        let mut buf = vec![0; SPOOL_BYTES];
        loop {
            let len = match stream.read(&mut buf) {
                Ok(0) => return Ok(spooled),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result.map_err(|cause| spooled.unreadable(cause))?,
            };
            spooled.file.write_all(&buf[..len]).map_err(|cause| rewarm_blockstore::Error::Io {
                action: "copy the input to",
                path: "store/tmp".into(),
                cause,
            })?;
            spooled.len += len as u64;
            meter.expect(len as u64);
            meter.advance(len as u64)?;
        }
    }

    pub(crate) fn head(&self) -> Result<Vec<u8>> {
        self.read_vec(0, self.len.min(HEAD_BYTES), "its first bytes")
    }

    /// Fails unless the file has `len` bytes at `offset`, where its `part` should be.
    pub(crate) fn require(&self, offset: u64, len: u64, part: &'static str) -> Result<()> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(()),
            _ => Err(self.truncated(part)),
        }
    }

    pub(crate) fn read(&self, buf: &mut [u8], offset: u64, part: &'static str) -> Result<()> {
        self.require(offset, buf.len() as u64, part)?;
        self.file.read_exact_at(buf, offset).map_err(|cause| self.unreadable(cause))
    }

    pub(crate) fn read_array<const N: usize>(&self, offset: u64, part: &'static str) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(&mut bytes, offset, part)?;
        Ok(bytes)
    }

    /// The caller bounds `len`.
    pub(crate) fn read_vec(&self, offset: u64, len: u64, part: &'static str) -> Result<Vec<u8>> {
        self.require(offset, len, part)?;
        let mut bytes = vec![0; narrow(len)];
        self.read(&mut bytes, offset, part)?;
        Ok(bytes)
    }

    /// The parts of the file that are not holes, in order.
    pub(crate) fn extents(&self) -> Result<Vec<Range<u64>>> {
        rewarm_blockstore::data_extents(&self.file, self.len).map_err(|cause| self.unreadable(cause))
    }

    /// Fails if this file describes a disk that the store cannot hold.
    pub(crate) fn check_disk_len(&self, len: u64) -> Result<u64> {
        match len {
            ..=rewarm_blockstore::MAX_DISK_BYTES => Ok(len),
            _ => Err(Error::TooLarge { file: self.name.clone(), len }),
        }
    }

    pub(crate) fn damaged(&self, offset: u64, cause: &'static str) -> Error {
        Error::Damaged { file: self.name.clone(), offset, cause }
    }

    pub(crate) fn truncated(&self, part: &'static str) -> Error {
        Error::Truncated { file: self.name.clone(), len: self.len, part }
    }

    pub(crate) fn unreadable(&self, cause: io::Error) -> Error {
        Error::Read { file: self.name.clone(), cause }
    }
}

/// Takes from a stream what [`Source::head`] takes from a file.
pub(crate) fn read_head(stream: &mut dyn Read) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    let read = stream.take(HEAD_BYTES).read_to_end(&mut head);
    read.map_err(|cause| Error::Read { file: STREAM_NAME.to_owned(), cause })?;
    Ok(head)
}
