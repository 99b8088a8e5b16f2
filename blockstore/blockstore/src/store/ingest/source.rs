//! What an ingest reads: a patch, and where its blocks come from.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};

use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};

use super::patch::{Contents, Patch};
use crate::error::{Error, Result};
use crate::format::narrow;
use crate::overlay::flushed::Flushed;
use crate::{Store, sparse};

pub(in crate::store) struct Source<'a> {
    pub(super) patch: Patch,
    input: Input<'a>,
}

enum Input<'a> {
    File(&'a File),
    Bytes(&'a [u8]),
    Overlay(Flushed),
    Contents(&'a dyn Contents),
}

impl<'a> Source<'a> {
    pub(in crate::store) fn patch(patch: Patch, contents: &'a dyn Contents) -> Self {
        Self { patch, input: Input::Contents(contents) }
    }

    pub(in crate::store) fn bytes(bytes: &'a [u8]) -> Result<Self> {
        let mut patch = Patch::new(bytes.len() as u64)?;
        patch.write(0..patch.len);
        Ok(Self { patch, input: Input::Bytes(bytes) })
    }

    pub(in crate::store) fn file(mut file: &'a File) -> Result<Self> {
        let kind = file.metadata().map_err(unreadable)?.file_type();
        if !kind.is_file() && !kind.is_block_device() {
            let cause = "it is neither a regular file nor a block device";
            return Err(unreadable(io::Error::new(ErrorKind::InvalidInput, cause)));
        }
        let position = file.stream_position().map_err(unreadable)?;
        let patch = scan(file);
        file.seek(SeekFrom::Start(position)).map_err(unreadable)?;
        Ok(Self { patch: patch?, input: Input::File(file) })
    }

    pub(in crate::store) fn overlay(mut flushed: Flushed, store: &Store) -> Result<Self> {
        let (len, base) = (flushed.len, store.pin(flushed.base)?);
        if len < base.len() {
            return Err(Error::SmallerThanBase { len, base_len: base.len() });
        }
        let (written, replaced) = (flushed.allocated()?, std::mem::take(&mut flushed.claimed));
        Ok(Self { patch: Patch { len, base: Some(base), replaced, written }, input: Input::Overlay(flushed) })
    }

    /// Reads into `buf`, leaving alone the part that lies past the end.
    pub(super) fn read(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        let len = buf.len().min(narrow(self.patch.len - offset));
        let buf = &mut buf[..len];
        match &self.input {
            Input::File(file) => file.read_exact_at(buf, offset).map_err(|cause| match cause.kind() {
                ErrorKind::UnexpectedEof => unreadable(io::Error::new(cause.kind(), "the file shrank")),
                _ => unreadable(cause),
            }),
            Input::Bytes(bytes) => {
                buf.copy_from_slice(&bytes[narrow(offset)..][..len]);
                Ok(())
            }
            Input::Overlay(flushed) => flushed.read_at(buf, offset),
            Input::Contents(contents) => contents.read_at(buf, offset).map_err(unreadable),
        }
    }
}

fn scan(mut file: &File) -> Result<Patch> {
    let mut patch = Patch::new(file.seek(SeekFrom::End(0)).map_err(unreadable)?)?;
    sync_if_holes_may_lie(file).map_err(unreadable)?;
    sparse::for_each_extent(file, 0..patch.len, |extent| {
        patch.write(extent);
        Ok(())
    })
    .map_err(unreadable)?;
    Ok(patch)
}

/// The parts of a file's first `len` bytes that are not holes, in order. Moves the file's position.
pub fn data_extents(file: &File, len: u64) -> io::Result<Vec<std::ops::Range<u64>>> {
    sync_if_holes_may_lie(file)?;
    let mut extents = Vec::new();
    sparse::for_each_extent(file, 0..len, |extent| {
        extents.push(extent);
        Ok(())
    })?;
    Ok(extents)
}

/// Some file systems, ZFS among them, have reported unsynced data as holes. A sync can take seconds, so
/// those known to consult the page cache are spared it.
fn sync_if_holes_may_lie(file: &File) -> io::Result<()> {
    if [EXT4_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC].contains(&fstatfs(file)?.filesystem_type()) {
        return Ok(());
    }
    match file.sync_data() {
        // A file system that cannot sync has nothing unsynced.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::ReadOnlyFilesystem) => {
            Ok(())
        }
        result => result,
    }
}

pub(super) fn unreadable(cause: io::Error) -> Error {
    Error::Input { cause }
}
