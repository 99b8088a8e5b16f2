//! `rewarm disk` and `rewarm store`, through the real binary, as an ordinary user, with no VM of ours.

mod backups;
mod files;
mod fixture;
mod formats;
mod guest;
mod memories;
mod remotes;
#[path = "../sandbox/mod.rs"]
mod sandbox;
#[path = "../../../blockstore/blockstore/tests/remote/seaweedfs.rs"]
mod seaweedfs;
mod serving;
mod stored_host;
mod upkeep;
