//! Packs: immutable files of frames, and verified reads from them.

pub(crate) mod frame;
#[cfg(feature = "index")]
pub(crate) mod scan;
#[cfg(feature = "index")]
mod writer;

use std::fs::File;
use std::path::{Path, PathBuf};

pub(crate) use frame::{FRAME_BLOCKS, FrameRef};
#[cfg(feature = "index")]
pub(crate) use writer::{Effort, EncodedFrame, MAX_PACK_BYTES, PACK_HEADER_BYTES, PackWriter, count_blocks};
#[cfg(feature = "index")]
pub(crate) use {frame::decode as decode_frame, scan::intact_frames};
#[cfg(feature = "remote")]
pub(crate) use {frame::decode_foreign, frame::is_intact, frame::next_frame, writer::pack_header};

use crate::error::{Context, Result};
use crate::files::open_file_budget;
use crate::format::{Format, PREAMBLE_BYTES};
#[cfg(feature = "remote")]
use crate::remote::{Fetcher, SharedCredentials};
use crate::sync::Recent;

pub(crate) const FORMAT: Format = Format { name: "pack", magic: *b"RWRMPACK", version: 1 };

/// Random, and never used twice, so a place in a pack means the same bytes for ever and in every store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PackId(pub u64);

impl PackId {
    pub(crate) fn path(self, dir: &Path) -> PathBuf {
        dir.join(format!("{:016x}.pack", self.0))
    }
}

enum OpenPack {
    Local {
        file: File,
        path: PathBuf,
    },
    /// A lazy pull left it at its remote.
    #[cfg(feature = "remote")]
    Remote,
}

/// Reads frames from a directory of packs, opening each pack when it is first needed.
pub(crate) struct Packs {
    dir: PathBuf,
    open: Recent<PackId, OpenPack>,
    #[cfg(feature = "remote")]
    fetcher: Fetcher,
}

impl Packs {
    pub(crate) fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            open: Recent::new(open_file_budget()),
            #[cfg(feature = "remote")]
            fetcher: Fetcher::new(dir, SharedCredentials::default()),
        }
    }

    #[cfg(feature = "remote")]
    pub(crate) fn with_credentials(self, credentials: SharedCredentials) -> Self {
        Self { fetcher: Fetcher::new(&self.dir, credentials), ..self }
    }

    /// The decoded contents of a frame.
    pub(crate) fn read(&self, at: FrameRef) -> Result<Vec<u8>> {
        frame::decode(self.read_stored(at)?).ok_or_else(|| self.damaged(at, "the frame does not decode"))
    }

    /// Like [`Self::read`], into a buffer that is used again.
    #[cfg(feature = "index")]
    pub(crate) fn read_into(&self, at: FrameRef, decoded: &mut Vec<u8>) -> Result<()> {
        frame::decode_into(&self.read_stored(at)?, decoded)
            .ok_or_else(|| self.damaged(at, "the frame does not decode"))
    }

    /// A frame as it is stored, checked against its checksum.
    pub(crate) fn read_stored(&self, at: FrameRef) -> Result<Vec<u8>> {
        match &*self.open.get_or_load(at.pack, || self.open(at.pack))? {
            OpenPack::Local { file, path } => {
                let mut stored = vec![0; at.len as usize];
                FORMAT.read_exact(file, path, &mut stored, at.offset.into())?;
                if !frame::is_intact(&stored, at) {
                    return Err(self.damaged(at, "the frame does not match its checksum"));
                }
                Ok(stored)
            }
            #[cfg(feature = "remote")]
            OpenPack::Remote => self.fetcher.read(at),
        }
    }

    /// Whether `pack` is a file on this host.
    pub(crate) fn is_local(&self, pack: PackId) -> bool {
        self.open
            .get_or_load(pack, || self.open(pack))
            .is_ok_and(|open| matches!(*open, OpenPack::Local { .. }))
    }

    /// The place of the frame after `at`, if its pack is on this host and has one. Only reading it checks that.
    #[cfg(feature = "index")]
    pub(crate) fn frame_after(&self, at: FrameRef) -> Option<FrameRef> {
        let offset = at.offset.checked_add(at.len)?;
        match &*self.open.get_or_load(at.pack, || self.open(at.pack)).ok()? {
            OpenPack::Local { file, path } => {
                let mut payload_len = [0; 4];
                let position = u64::from(offset) + frame::CHECKSUM_BYTES as u64;
                FORMAT.read_exact(file, path, &mut payload_len, position).ok()?;
                let len = u32::from_le_bytes(payload_len) as usize + frame::HEADER_BYTES;
                (len <= frame::MAX_STORED_BYTES).then(|| FrameRef {
                    offset,
                    len: crate::format::narrow(len),
                    ..at
                })
            }
            #[cfg(feature = "remote")]
            OpenPack::Remote => None,
        }
    }

    /// Whether `error`, from reading `pack`, is that a fleet's bucket does not answer.
    #[cfg(feature = "index")]
    pub(crate) fn is_outage(&self, pack: PackId, error: &crate::Error) -> bool {
        #[cfg(feature = "remote")]
        if let crate::Error::Remote { cause, .. } = error {
            return self.fetcher.is_shared(pack) && !cause.ends_with(crate::remote::MISSING);
        }
        _ = (pack, error);
        false
    }

    fn open(&self, pack: PackId) -> Result<OpenPack> {
        let path = pack.path(&self.dir);
        let file = match File::open(&path) {
            #[cfg(feature = "remote")]
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && self.fetcher.has_note(pack) => {
                return Ok(OpenPack::Remote);
            }
            file => file.context("open pack", &path)?,
        };
        FORMAT.read_header::<PREAMBLE_BYTES>(&file, &path)?;
        Ok(OpenPack::Local { file, path })
    }

    pub(crate) fn damaged(&self, at: FrameRef, cause: &'static str) -> crate::Error {
        FORMAT.damaged(&at.pack.path(&self.dir), at.offset.into(), cause)
    }
}
