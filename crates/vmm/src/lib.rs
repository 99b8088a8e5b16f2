//! The vmm crate.
