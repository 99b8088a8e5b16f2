//! This engine's files: a magic, a version, and then postcard.

use std::io::{Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Context, Error, Result};

pub(super) struct Format {
    pub(super) magic: &'static [u8; 8],
    /// The one that is written, and the newest that is read.
    pub(super) version: u32,
}

/// What follows a file's magic.
pub(super) struct Body {
    pub(super) version: u32,
    bytes: Vec<u8>,
}

impl Body {
    pub(super) fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        postcard::from_bytes(&self.bytes).map_err(|error| Error::State(error.to_string()))
    }
}

impl Format {
    pub(super) fn write(&self, value: &impl Serialize, mut file: impl Write) -> Result<()> {
        let header = [&self.magic[..], &self.version.to_le_bytes()].concat();
        let bytes = postcard::to_extend(value, header).context("encoding the machine's state")?;
        file.write_all(&bytes).context("writing the machine's state")
    }

    /// For a format whose versions are all decoded alike.
    pub(super) fn read<T: DeserializeOwned>(&self, file: impl Read) -> Result<T> {
        self.read_any(file)?.decode()
    }

    pub(super) fn read_any(&self, mut file: impl Read) -> Result<Body> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).context("reading the machine's state")?;
        let (version, body) = (bytes.strip_prefix(self.magic).and_then(<[u8]>::split_first_chunk))
            .ok_or_else(|| Error::State("it is not from the kvm engine".to_owned()))?;
        let (found, known) = (u32::from_le_bytes(*version), self.version);
        if !(1..=known).contains(&found) {
            return Err(Error::State(format!("it has format {found}, and this version reads up to {known}")));
        }
        Ok(Body { version: found, bytes: body.to_vec() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_newer_and_truncated_files_are_refused_with_the_cause() {
        let format = Format { magic: b"EXAMPLE!", version: 1 };
        let refusal = |bytes: &[u8]| format.read::<String>(bytes).unwrap_err().to_string();
        assert_eq!(format.read::<String>(&b"EXAMPLE!\x01\0\0\0\x02ok"[..]).unwrap(), "ok");
        assert!(refusal(b"QEVM\0\0\0\x03").contains("not from the kvm engine"));
        assert!(refusal(b"EXAMPLE!\x02\0\0\0").contains("format 2"));
        assert!(refusal(b"EXAMPLE!\x01\0\0\0\x05").contains("end of buffer"));
    }
}
