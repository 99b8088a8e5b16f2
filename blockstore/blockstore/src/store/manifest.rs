//! The file that gives a manifest's length and the root of its tree.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use blake3::Hash;

use crate::error::{Context, Error, Result};
use crate::format::{Fields, Format, PREAMBLE_BYTES};
use crate::{MAX_DISK_BYTES, ManifestId};

const FORMAT: Format = Format { name: "manifest", magic: *b"RWRMMANI", version: 1 };
const FILE_BYTES: usize = PREAMBLE_BYTES + 8 + 32;
const NO_ROOT: [u8; 32] = [0; 32];

#[derive(Clone, Copy)]
pub(super) struct Manifest {
    pub len: u64,
    /// `None` when every byte is zero.
    pub root: Option<Hash>,
}

impl Manifest {
    pub(super) fn load(dir: &Path, id: ManifestId) -> Result<Self> {
        let path = dir.join(id.to_string());
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::UnknownManifest { id }),
            result => result.context("open manifest", &path)?,
        };
        let bytes = FORMAT.read_header::<FILE_BYTES>(&file, &path)?;
        let mut fields = Fields(&bytes[PREAMBLE_BYTES..]);
        match (fields.u64(), fields.array()) {
            (Some(len @ ..=MAX_DISK_BYTES), Some(root)) if blake3::hash(&bytes) == id.0 => {
                Ok(Self { len, root: (root != NO_ROOT).then(|| root.into()) })
            }
            _ => Err(FORMAT.damaged(&path, 0, "its contents do not match its name")),
        }
    }

    pub(super) fn encode(&self) -> (ManifestId, Vec<u8>) {
        let mut bytes = FORMAT.preamble();
        bytes.extend(self.len.to_le_bytes());
        bytes.extend(self.root.map_or(NO_ROOT, Into::into));
        (ManifestId(blake3::hash(&bytes).into()), bytes)
    }
}
