//! A new manifest, described as a change to zeros or to another manifest.

use std::fmt;
use std::io;
use std::ops::Range;

use crate::error::{Error, Result};
use crate::ranges::BlockSet;
use crate::{BLOCK_BYTES, MAX_DISK_BYTES, Pin, blocks_touching};

/// The bytes of a disk that is being stored.
pub trait Contents: Sync {
    /// Fills `buf` from `offset`. Several threads call this at once, each for whole blocks that the
    /// [`Patch`] writes, and never for bytes past its length.
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()>;
}

/// Which blocks to take from some [`Contents`], and which become zeros. Storing it costs what it changes.
pub struct Patch {
    pub(super) len: u64,
    pub(super) base: Option<Pin>,
    /// The blocks of the base that do not survive.
    pub(super) replaced: BlockSet,
    /// The blocks to read. Any other that is replaced becomes zeros.
    pub(super) written: BlockSet,
}

impl Patch {
    /// Starts from `len` zeros.
    pub fn new(len: u64) -> Result<Patch> {
        if len > MAX_DISK_BYTES {
            return Err(Error::TooLarge { len });
        }
        Ok(Self { len, base: None, replaced: BlockSet::default(), written: BlockSet::default() })
    }

    /// Starts from `base`, cut to `len` or extended with zeros. A block that the cut passes through counts
    /// as written.
    pub fn over(base: &Pin, len: u64) -> Result<Patch> {
        let mut patch = Self { base: Some(base.clone()), ..Self::new(len)? };
        if len < base.len() {
            patch.replaced.insert(len / BLOCK_BYTES..MAX_DISK_BYTES / BLOCK_BYTES);
            patch.write(len - len % BLOCK_BYTES..len);
        }
        Ok(patch)
    }

    /// Takes from the contents the whole of every block that holds any of `bytes`. What lies past the
    /// length is ignored.
    pub fn write(&mut self, bytes: Range<u64>) {
        let bytes = bytes.start..bytes.end.min(self.len);
        if !bytes.is_empty() {
            self.written.insert(blocks_touching(bytes.clone()));
            self.replaced.insert(blocks_touching(bytes));
        }
    }

    /// Turns the blocks within `bytes` into zeros, unless they are also written. A block that holds only
    /// some of `bytes` counts as written.
    pub fn zero(&mut self, bytes: Range<u64>) {
        let Range { start, end } = bytes.start..bytes.end.min(self.len);
        if start < end {
            self.replaced.insert(blocks_touching(start..end));
            self.write(start..end.min(start.next_multiple_of(BLOCK_BYTES)));
            if end < self.len {
                self.write(start.max(end - end % BLOCK_BYTES)..end);
            }
        }
    }
}

impl fmt::Debug for Patch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Patch")
            .field("len", &self.len)
            .field("base", &self.base)
            .finish_non_exhaustive()
    }
}
