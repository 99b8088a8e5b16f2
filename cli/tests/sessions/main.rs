//! Leases and coding sessions, through the real binary on real VMs. The test plays the model.
//!
//! `make test` runs it on `qemu`, and `make test-full` again on `kvm`.

mod context;
mod crashes;
mod delivering;
mod files;
mod fixture;
mod full_disk;
mod gitea;
mod history;
mod images;
mod keeping;
mod kills;
mod leases;
mod limits;
mod local;
mod pull_requests;
#[path = "../fleet/relay.rs"]
mod relay;
#[path = "../sandbox/mod.rs"]
mod sandbox;
#[path = "../../../agent-runtime/model/tests/scripted/mod.rs"]
mod scripted;
mod session;
mod tools;
mod two_hosts;
