//! Leases, quotas, retention, turns and access, through the API of a daemon whose VMs and clock are fakes.

mod access;
mod automations;
mod clock;
mod conversations;
mod delivering;
mod github;
mod history;
mod host;
mod image;
mod leases;
mod ledger;
mod memories;
mod operating;
mod played;
mod quotas;
mod retention;
#[path = "../../../agent-runtime/model/tests/scripted/mod.rs"]
mod scripted;
mod searching;
mod steering;
mod tools;
mod trees;
mod turns;
mod user;
mod webhooks;
