//! What every on-disk format shares: a magic, then a version, then little-endian fields.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::{Context, Error, Result};

/// The length of the magic and the version.
pub(crate) const PREAMBLE_BYTES: usize = 12;

pub(crate) struct Format {
    pub name: &'static str,
    pub magic: [u8; 8],
    pub version: u32,
}

impl Format {
    pub(crate) fn preamble(&self) -> Vec<u8> {
        [&self.magic[..], &self.version.to_le_bytes()].concat()
    }

    /// Checks the magic and the version, and returns the fields that follow them.
    pub(crate) fn check<'a>(&self, bytes: &'a [u8], path: &Path) -> Result<Fields<'a>> {
        let mut fields = Fields(bytes);
        match (fields.array(), fields.u32()) {
            (Some(magic), Some(found)) if magic == self.magic && found == self.version => Ok(fields),
            (Some(magic), Some(found)) if magic == self.magic && found > self.version => {
                let (format, supported) = (self.name, self.version);
                Err(Error::NewerVersion { format, path: path.to_owned(), found, supported })
            }
            (_, None) => Err(self.truncated(path, 0)),
            _ => Err(Error::WrongFormat { format: self.name, path: path.to_owned() }),
        }
    }

    /// Reads a header of `N` bytes and checks its preamble. A newer version may have a shorter header, so
    /// the version is judged before the length.
    pub(crate) fn read_header<const N: usize>(&self, file: &File, path: &Path) -> Result<[u8; N]> {
        let mut header = [0; N];
        let read = file.read_at(&mut header, 0).context("read", path)?;
        self.check(&header[..read], path)?;
        self.read_exact(file, path, &mut header[read..], read as u64)?;
        Ok(header)
    }

    /// Fills `buf`, and reports a file that ends too early as damaged.
    pub(crate) fn read_exact(&self, file: &File, path: &Path, buf: &mut [u8], offset: u64) -> Result<()> {
        match file.read_exact_at(buf, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(self.truncated(path, offset)),
            result => result.context("read", path),
        }
    }

    pub(crate) fn damaged(&self, path: &Path, offset: u64, cause: &'static str) -> Error {
        Error::Damaged { format: self.name, path: path.to_owned(), offset, cause }
    }

    fn truncated(&self, path: &Path, offset: u64) -> Error {
        self.damaged(path, offset, "the file is truncated")
    }
}

/// The bytes of a record that are yet to be decoded. Each method returns `None` when too few remain.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }
}

/// The first `N` bytes of the BLAKE3 hash of `parts`, joined.
pub(crate) fn checksum<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    // A fuzzer cannot find checksums, and what lies behind them must withstand it too.
    if cfg!(fuzzing) {
        return [0; N];
    }
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    let hash = hasher.finalize();
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// Narrows a number that the caller has already bounded, such as a position within a buffer.
pub(crate) fn narrow<T: TryFrom<U>, U>(value: U) -> T {
    T::try_from(value).unwrap_or_else(|_| unreachable!("a bounded number overflowed its type"))
}
