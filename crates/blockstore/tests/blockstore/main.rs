//! The block store, tested through its public interface and its files.

#![allow(clippy::cast_possible_truncation, reason = "test sizes are small constants")]

mod cache;
mod damage;
mod fixture;
mod ingest;
mod nbd;
mod overlay;
