//! The daemon: one per data directory, serving an HTTP API on a socket that only its user can open.
//!
//! [`api`] holds what travels, [`Daemon`] serves it, and [`Client`] calls it.
#![forbid(unsafe_code)]

pub mod api;
mod chores;
mod client;
mod command;
mod config;
mod daemon;
mod failure;
mod metered;
mod refresh;
mod routes;
mod settings;
mod socket;
mod state;
mod stream;

pub use client::{Client, Incoming, StreamReader, StreamWriter};
pub use config::check_config;
pub use daemon::Daemon;
pub use failure::{Code, Failure};
pub use state::Options;
