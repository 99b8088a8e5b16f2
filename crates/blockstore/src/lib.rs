//! The blockstore crate.
