//! Disks and diffs as files: raw, qcow2, rewarm's diffs and .bdiff.
//!
//! [`import`] stores a disk image. [`diff`] writes what changed between two stored disks, and [`apply`] makes
//! the one from the other. `docs/diffs.md` has the formats and the limits.

#![forbid(unsafe_code)]

mod decoded;
mod diff;
mod error;
#[cfg(fuzzing)]
pub mod fuzzing;
mod import;
mod qcow2;
mod sniff;
mod source;

pub use crate::diff::{DiffFormat, Diffed, apply, diff};
pub use crate::error::{Error, Result};
pub use crate::import::{DiskFormat, ImportOptions, import};
pub use crate::source::Input;

/// Narrows a number that the caller has already bounded, such as a position within a buffer.
fn narrow<T: TryFrom<U>, U>(value: U) -> T {
    T::try_from(value).unwrap_or_else(|_| unreachable!("a bounded number overflowed its type"))
}

/// The `N` bytes at a fixed place in a record.
fn field<const N: usize>(record: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| record[at + index])
}
