//! Leases, quotas, retention, turns and access, through the API of a daemon whose VMs and clock are fakes.

mod access;
mod clock;
mod host;
mod image;
mod leases;
mod quotas;
mod retention;
#[path = "../../../agent-runtime/model/tests/scripted/mod.rs"]
mod scripted;
mod turns;
mod user;
