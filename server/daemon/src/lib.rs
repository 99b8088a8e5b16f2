//! The daemon: one per data directory, serving an HTTP API on a socket that only its user can open, and over TCP to
//! whoever has a token.
//!
//! [`api`] holds what travels, [`Daemon`] serves it, and [`Client`] calls it.
#![forbid(unsafe_code)]

mod access;
pub mod api;
mod automations;
mod base_image;
mod chores;
mod client;
mod clock;
mod collecting;
mod command;
mod config;
#[cfg(test)]
mod config_reference;
mod daemon;
mod e2b;
mod expiry;
mod failure;
mod fleet;
mod forge_events;
mod http;
mod inbox;
mod metered;
mod metrics;
mod own_settings;
mod presence;
mod preview;
mod refresh;
mod routes;
mod settings;
mod slack;
mod socket;
mod state;
mod stream;
mod threads;
mod unreadable;
mod web;

pub use client::{Client, Incoming, StreamReader, StreamWriter};
pub use config::check_config;
pub use daemon::Daemon;
pub use failure::{Code, Failure};
pub use fleet::joining::{check_join, join};
pub use http::Listen;
pub use routes::openapi;
pub use settings::MachineSettings;
pub use state::Options;
pub use unreadable::check_data;

/// For a value that this crate defines.
fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data with UTF-8 paths")
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
