//! A bound on what a hostile archive can make its reader hold.

use std::cell::Cell;
use std::io::{self, Read};

/// Fails once it has given more than its allowance.
///
/// `tar` reads long names into memory, whatever their size. So its caller allows little before each header, and an entry's
/// size for its content.
pub struct Limited<'a, R> {
    /// The archive.
    pub input: R,
    /// How many bytes may still be read.
    pub allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(length)
    }
}
