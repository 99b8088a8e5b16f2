//! Imports and diffs, against a real store and the real `qemu-img`, `qemu-io` and compressors.

#![allow(clippy::cast_possible_truncation, reason = "test data is small")]

mod backing;
mod bdiff;
mod diff;
mod fixture;
mod qcow2;
mod raw;
