//! The protocol between the host and the guest init that runs as PID 1 in every VM.
//!
//! One byte stream carries everything. [`protocol`] defines the messages, [`frame`] puts them on the
//! stream, and [`Guest`] is the host's end. The guest init is this package's binary. Both ends copy files
//! with [`tree`].
#![forbid(unsafe_code)]

#[cfg(feature = "client")]
mod client;
pub mod frame;
pub mod protocol;
pub mod tree;

#[cfg(feature = "client")]
pub use client::{Controller, Error, Event, Guest, Input, Process};
