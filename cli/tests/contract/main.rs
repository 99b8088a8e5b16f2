//! What `rewarm` promises, checked through the real binary on real VMs, as an ordinary user.
//!
//! The suite runs on the engine in `REWARM_TEST_ENGINE`, `qemu` by default. A test that depends on the engine goes
//! into its file's module `engine`. `make test` runs those a second time on `kvm`, inside the lab.

mod access;
mod building;
mod commands;
mod daemon;
mod doctor;
mod faults;
mod fixture;
mod jail;
mod keeping;
mod network;
mod pausing;
mod rebuilding;
mod refusals;
mod restoring;
#[path = "../sandbox/mod.rs"]
mod sandbox;
mod snapshots;
mod storing;
mod testing;
mod working_tree;
