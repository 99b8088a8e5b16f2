//! Tracing a workload once, and then crashing it after each of its calls.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, process};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rewarm_blockstore::Store;
use tempfile::TempDir;

use crate::disk::{Disk, Survival, Tree, read_tree, write_tree};
use crate::promises::{OVERLAY, Outcome, Promises};
use crate::trace::{self, Call};
use crate::workloads::{self, Site, Workload};

/// Makes the test binary a traced workload. It holds the workload's name and its three paths.
const WORKLOAD_VARIABLE: &str = "REWARM_TEST_WORKLOAD";
/// Any test that starts a [`Simulation`] would do.
const ENTRY_TEST: &str = "imports_into_a_new_store_survive_power_loss";
const SEED_VARIABLE: &str = "REWARM_TEST_SEED";
/// A kill before one of these is synced leaves a new name that the next run may trust, so they come first.
const PUBLISHING_DIRS: [&str; 5] = ["", "store", "store/packs", "store/manifests", OVERLAY];
const NOTHING_SURVIVES: Survival =
    Survival { sectors: 0.0, lengths: 0.0, entries: 0.0, keeps_last_entry: false };

/// The disk and what has been promised of it, between two calls.
#[derive(Clone)]
struct Moment {
    disk: Disk,
    promises: Promises,
}

impl Moment {
    /// Returns whether the call changed what a crash can leave, or what it must leave.
    fn apply(&mut self, call: &Call) -> bool {
        if let Call::Note(note) = call {
            self.promises.add(serde_json::from_str(note).unwrap());
        }
        self.disk.apply(call)
    }
}

pub(crate) struct Simulation {
    workload: Workload,
    outside: TempDir,
    start: Moment,
    calls: Vec<Call>,
}

impl Simulation {
    pub(crate) fn new(workload: Workload) -> Self {
        if let Ok(order) = env::var(WORKLOAD_VARIABLE) {
            be_workload(&order);
        }
        // Each store that is opened keeps its block maps open for two seconds, to sync them.
        let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, limit, limit).unwrap();

        let (dir, outside, mut promises) = (scratch_dir(), scratch_dir(), Promises::default());
        if let Some(prepare) = workload.prepare {
            let (store, note) = (&Store::open(dir.path()).unwrap(), &mut |note| promises.add(note));
            prepare(&mut Site { store, dir: dir.path(), outside: outside.path(), note }).unwrap();
        }
        let start = Moment { disk: Disk::new(&read_tree(dir.path())), promises };
        let calls = record(&workload, &start, outside.path());
        Self { workload, outside, start, calls }
    }

    /// Cuts the power after every step, and starts over until there were `crashes`. Returns their number.
    pub(crate) fn cut_power(&self, crashes: usize, ignores_sync: impl Fn(&Path) -> bool) -> Outcome<usize> {
        let (mut random, mut count, mut passes) = (seeded(), 0, 0);
        while count < crashes {
            let mut moment = self.start.clone();
            for (step, call) in self.calls.iter().enumerate() {
                let is_ignored = matches!(call, Call::BeginSync { path, .. } if ignores_sync(path));
                if is_ignored || !moment.apply(call) || is_amid_writes(&self.calls[step..]) {
                    continue;
                }
                for survival in survivals(call, &mut random) {
                    self.recover(&moment, survival, &mut random).map_err(|error| {
                        format!("after step {step}, {:.120}, with {survival:?}: {error}", format!("{call:?}"))
                    })?;
                    count += 1;
                }
                if passes > 0 && count >= crashes {
                    break;
                }
            }
            passes += 1;
        }
        Ok(count)
    }

    /// Kills the workload just before some of its syncs, runs it again, and then cuts the power. The second
    /// run finds files that look complete and are not durable. Returns how many crashes there were.
    pub(crate) fn kill_and_then_cut_power(&self, kills: usize) -> Outcome<usize> {
        let (mut random, mut count) = (seeded(), 0);
        let mut syncs = Vec::new();
        for (step, call) in self.calls.iter().enumerate() {
            if let Call::BeginSync { path, .. } = call {
                syncs.push((step, PUBLISHING_DIRS.iter().any(|dir| path == Path::new(dir))));
            }
        }
        syncs.shuffle(&mut random);
        syncs.sort_by_key(|&(_, publishes)| !publishes);
        for &(kill, _) in syncs.iter().take(kills) {
            let mut moment = self.start.clone();
            self.calls[..kill].iter().for_each(|call| _ = moment.apply(call));
            let calls = record(&self.workload, &moment, self.outside.path());
            let notes = (0..calls.len()).filter(|&step| matches!(calls[step], Call::Note(_)));
            let notes: Vec<_> = notes.collect();
            let cuts = [notes[0], *notes.choose(&mut random).unwrap(), notes[notes.len() - 1]];
            for (step, call) in calls.iter().enumerate() {
                if moment.apply(call) && cuts.contains(&step) {
                    self.recover(&moment, NOTHING_SURVIVES, &mut random).map_err(|error| {
                        format!(
                            "after a kill at {:?} and step {step} of the next run: {error}",
                            self.calls[kill]
                        )
                    })?;
                    count += 1;
                }
            }
        }
        Ok(count)
    }

    /// Opens the real store on what power loss leaves, checks it, repeats the work, and checks it again.
    fn recover(&self, moment: &Moment, survival: Survival, random: &mut StdRng) -> Outcome {
        let scratch = scratch_dir();
        let (dir, mut promises) = (scratch.path(), moment.promises.clone());
        write_tree(&rebooted(moment.disk.after_power_loss(survival, random)), dir);
        let store = &Store::open(dir)?;
        promises.check(store, dir)?;
        let mut site =
            Site { store, dir, outside: self.outside.path(), note: &mut |note| promises.add(note) };
        (self.workload.run)(&mut site).map_err(|error| format!("the work cannot be repeated: {error}"))?;
        promises.check(store, dir).map_err(|error| format!("after the work was repeated: {error}").into())
    }
}

/// Writes in a row to one file are one step, since a crash after the last can lose any of them.
fn is_amid_writes(calls: &[Call]) -> bool {
    matches!(calls, [Call::Write { fd, .. }, Call::Write { fd: next, .. }, ..] if fd == next)
}

fn survivals(call: &Call, random: &mut StdRng) -> Vec<Survival> {
    let mut chance = || [0.0, 0.2, 0.5, 0.5, 0.8, 1.0, 1.0][random.random_range(0..7)];
    let some = Survival { sectors: chance(), lengths: chance(), entries: chance(), keeps_last_entry: false };
    match call {
        // A promise is most at risk when nothing unsynced survives.
        Call::Note(_) => vec![some, NOTHING_SURVIVES],
        // A rename publishes, so it does most harm when it alone survives, on the disk or in its directory.
        Call::Rename { .. } => {
            let alone = |entries| Survival { entries, keeps_last_entry: true, ..NOTHING_SURVIVES };
            vec![some, alone(0.0), alone(1.0)]
        }
        _ => vec![some],
    }
}

/// The kernel has a new boot id after a power loss, which a test cannot give it.
fn rebooted(tree: Tree) -> Tree {
    let rename = |path: PathBuf| path.to_str().unwrap().replace("cache/boot-", "cache/boot-earlier-").into();
    tree.into_iter().map(|(path, bytes)| (rename(path), bytes)).collect()
}

fn record(workload: &Workload, start: &Moment, outside: &Path) -> Vec<Call> {
    let (scratch, journal) = (scratch_dir(), outside.join("journal"));
    let dir = scratch.path();
    write_tree(&start.disk.live(), dir);
    let order = serde_json::to_string(&(workload.name, dir, outside, &journal)).unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", ENTRY_TEST, "--nocapture"]).env(WORKLOAD_VARIABLE, order);
    let calls = trace::record(&command, dir, &journal);
    assert!(calls.iter().any(|call| matches!(call, Call::Note(_))), "the workload did not run");

    let mut disk = start.disk.clone();
    calls.iter().for_each(|call| _ = disk.apply(call));
    // The process may end while a background thread is in a call on the cache.
    let [simulated, real] = [disk.live(), read_tree(dir)].map(|mut tree| {
        tree.retain(|path, _| !path.starts_with("cache"));
        tree
    });
    let differing = simulated.keys().chain(real.keys()).find(|&path| simulated.get(path) != real.get(path));
    assert_eq!(differing, None, "the trace misses a change to this file");
    calls
}

fn be_workload(order: &str) -> ! {
    let (name, dir, outside, journal): (String, PathBuf, PathBuf, PathBuf) =
        serde_json::from_str(order).unwrap();
    let workload = workloads::ALL.into_iter().find(|workload| workload.name == name).unwrap();
    let mut journal = File::create(journal).unwrap();
    let note = &mut |note| journal.write_all(&serde_json::to_vec(&note).unwrap()).unwrap();
    let store = Store::open(&dir).unwrap();
    (workload.run)(&mut Site { store: &store, dir: &dir, outside: &outside, note }).unwrap();
    drop(store);
    process::exit(0)
}

fn seeded() -> StdRng {
    StdRng::seed_from_u64(env::var(SEED_VARIABLE).map_or(0, |seed| seed.parse().unwrap()))
}

/// In memory, where the real syncs cost nothing.
fn scratch_dir() -> TempDir {
    TempDir::new_in(Path::new("/dev/shm").canonicalize().unwrap()).unwrap()
}
