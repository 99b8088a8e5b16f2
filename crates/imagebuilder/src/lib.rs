//! The imagebuilder crate.
