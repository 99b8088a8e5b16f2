//! The block store, tested through its public interface and its files.

#![allow(clippy::cast_possible_truncation, reason = "test sizes are small constants")]

mod cache;
mod collect;
mod damage;
mod decoded;
mod fixture;
mod freeze;
mod ingest;
mod model;
mod overlay;
mod upkeep;
