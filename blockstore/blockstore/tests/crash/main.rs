//! The block store under power loss and on a full disk.
//!
//! A workload runs under `strace`. Its calls, RocksDB's among them, are replayed on a simulated disk, and the
//! real store is opened on what power loss would leave after each. `REWARM_TEST_SEED` picks other losses,
//! and `REWARM_TEST_EVERY_KILL` kills each workload at all of its syncs instead of a few.

#![allow(clippy::cast_possible_truncation, reason = "test sizes are small constants")]

mod disk;
mod full;
mod promises;
mod simulation;
mod trace;
mod workloads;

use crate::simulation::Simulation;
use crate::workloads::{COLLECT, IMPORT, LARGE_IMPORT, OVERLAYS, PULL, REBUILD, Workload};

/// At least this many for each of five workloads.
const CRASHES: usize = 200;
const KILLS: usize = 10;

fn survives(workload: Workload, crashes: usize, kills: usize) {
    let (name, simulation) = (workload.name, Simulation::new(workload));
    let kills = if std::env::var_os("REWARM_TEST_EVERY_KILL").is_some() { usize::MAX } else { kills };
    let crashes = simulation.cut_power(crashes, |_| false).unwrap();
    let after_kills = simulation.kill_and_then_cut_power(kills).unwrap();
    println!("{name}: {crashes} crashes, and {after_kills} after a kill");
}

#[test]
fn imports_into_a_new_store_survive_power_loss() {
    survives(IMPORT, CRASHES, KILLS);
}

#[test]
fn an_import_that_flushes_the_index_survives_power_loss() {
    survives(LARGE_IMPORT, 1, 2);
}

#[test]
fn flushes_freezes_commits_and_rebases_survive_power_loss() {
    survives(OVERLAYS, CRASHES, KILLS);
}

#[test]
fn collection_and_repacking_survive_power_loss() {
    survives(COLLECT, CRASHES, KILLS);
}

#[test]
fn rebuilding_the_index_survives_power_loss() {
    survives(REBUILD, CRASHES, KILLS);
}

#[test]
fn pulls_survive_power_loss() {
    survives(PULL, CRASHES, KILLS);
}

#[test]
fn losses_are_found_when_any_kind_of_sync_is_ignored() {
    let (import, overlays) = (Simulation::new(IMPORT), Simulation::new(OVERLAYS));
    let of_store =
        ["", "store/tmp", "store/packs", "store/index", "store/manifests"].map(|path| (&import, path));
    let of_overlay = ["vm", "vm/log", "vm/data.0", "vm/log.1", "vm/data.1.0"].map(|path| (&overlays, path));
    for (simulation, ignored) in of_store.into_iter().chain(of_overlay) {
        match simulation.cut_power(1, |path| path.starts_with(ignored)) {
            Ok(crashes) => panic!("{crashes} crashes lost nothing without the syncs of {ignored:?}"),
            Err(loss) => println!("without the syncs of {ignored:?}: {loss}"),
        }
    }
}
