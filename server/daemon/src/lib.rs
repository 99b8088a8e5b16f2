//! The daemon: one for each data directory. It serves the API on a socket that only its user can open, and over TCP to
//! whoever has a token.
//!
//! This crate has the routes of rewarm's own API, who may call them, the settings, and the work that the daemon does
//! unasked. E2B's API, the integrations and the web app are each a [`Service`] on top of it.
#![forbid(unsafe_code)]

pub mod access;
mod backup;
pub mod base_image;
mod chores;
pub mod command;
mod daemon;
mod describe;
mod error;
mod fleet;
pub mod http;
mod metrics;
pub mod preview;
mod routes;
mod service;
pub mod settings;
mod socket;
mod state;
mod trusted_time;
mod unreadable;

pub use backup::restore;
pub use daemon::Daemon;
pub use error::{Error, Result, failure};
pub use fleet::PeerTask;
pub use fleet::joining::{Joined, check_join, join};
pub use http::Listen;
pub use routes::openapi;
pub use service::{Chore, Service};
pub use settings::MachineSettings;
pub use settings::config::{check_config, read_config};
pub use state::{Options, State};
pub use unreadable::check_data;

/// The JSON of a value that the daemon or a service defines, which always has one.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data with UTF-8 paths")
}
