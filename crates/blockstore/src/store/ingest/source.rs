//! What an ingest reads: a file, a byte slice or an overlay, each described as a change to a tree.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use blake3::Hash;
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};

use crate::error::{Error, Result};
use crate::format::narrow;
use crate::overlay::data::Data;
use crate::overlay::log::Contents;
use crate::ranges::BlockSet;
use crate::store::manifest::Manifest;
use crate::{MAX_DISK_BYTES, blocks_touching, sparse};

pub(in crate::store) struct Source<'a> {
    pub(super) len: u64,
    /// The root of the tree that is changed.
    pub(super) base: Option<Hash>,
    /// The blocks of the base that do not survive.
    pub(super) replaced: BlockSet,
    /// The blocks to read. Any other that is replaced becomes zeros.
    pub(super) allocated: BlockSet,
    input: Input<'a>,
}

enum Input<'a> {
    File(&'a File),
    Bytes(&'a [u8]),
    Overlay(Data),
}

impl<'a> Source<'a> {
    pub(in crate::store) fn bytes(bytes: &'a [u8]) -> Result<Self> {
        let mut source = Self::without_base(bytes.len() as u64, Input::Bytes(bytes))?;
        source.allocated.insert(blocks_touching(0..source.len));
        Ok(source)
    }

    pub(in crate::store) fn file(mut file: &'a File) -> Result<Self> {
        let kind = file.metadata().map_err(unreadable)?.file_type();
        if !kind.is_file() && !kind.is_block_device() {
            let cause = "it is neither a regular file nor a block device";
            return Err(unreadable(io::Error::new(ErrorKind::InvalidInput, cause)));
        }
        let position = file.stream_position().map_err(unreadable)?;
        let source = Self::scan(file);
        file.seek(SeekFrom::Start(position)).map_err(unreadable)?;
        source
    }

    pub(in crate::store) fn overlay(dir: &Path, manifest_dir: &Path) -> Result<Self> {
        let Contents { base, len, claimed, .. } = Contents::load(dir)?;
        let base = Manifest::load(manifest_dir, base)?;
        if len < base.len {
            return Err(Error::SmallerThanBase { len, base_len: base.len });
        }
        let data = Data::open(dir, len, &claimed, false)?;
        let allocated = data.allocated(&claimed)?;
        Ok(Self { len, base: base.root, replaced: claimed, allocated, input: Input::Overlay(data) })
    }

    /// Reads into `buf`, leaving alone the part that lies past the end.
    pub(super) fn read(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        let len = buf.len().min(narrow(self.len - offset));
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
            Input::Overlay(data) => data.read_at(buf, offset),
        }
    }

    fn without_base(len: u64, input: Input<'a>) -> Result<Self> {
        if len > MAX_DISK_BYTES {
            return Err(Error::TooLarge { len });
        }
        Ok(Self { len, base: None, replaced: BlockSet::default(), allocated: BlockSet::default(), input })
    }

    fn scan(mut file: &'a File) -> Result<Self> {
        let len = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
        let mut source = Self::without_base(len, Input::File(file))?;
        sync_if_holes_may_lie(file).map_err(unreadable)?;
        sparse::for_each_extent(file, 0..len, |extent| {
            source.allocated.insert(blocks_touching(extent));
            Ok(())
        })
        .map_err(unreadable)?;
        Ok(source)
    }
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

fn unreadable(cause: io::Error) -> Error {
    Error::Input { cause }
}
