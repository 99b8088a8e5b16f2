//! What freezing and committing an overlay cost, and whether reads slow down over the generations.
//!
//! The files go under `TMPDIR`. Arguments pick from `freeze`, `commit` and `generations`.

#![allow(clippy::cast_possible_truncation, reason = "the sizes are constants")]

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rand::rngs::StdRng;
use rand::seq::index::sample;
use rand::{Rng, RngCore, SeedableRng};
use rewarm_blockstore::{BLOCK_SIZE, Overlay, Pin, Reader, Store};
use tempfile::TempDir;

const MIB: usize = 1 << 20;
const GENERATIONS: usize = 1000;
const WRITES_PER_GENERATION: usize = 4;
const ROUNDS: usize = 9;

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts = [("freeze", freeze as fn(&mut Bench)), ("commit", commit), ("generations", generations)];
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            let dir = TempDir::new().unwrap();
            let store = Store::open(dir.path()).unwrap();
            part(&mut Bench { store, overlay_dir: dir.path().join("vm"), random: StdRng::seed_from_u64(1) });
        }
    }
}

struct Bench {
    store: Store,
    overlay_dir: PathBuf,
    random: StdRng,
}

impl Bench {
    /// Distinct blocks that compress to half.
    fn data(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        bytes.chunks_mut(BLOCK_SIZE).for_each(|block| self.random.fill_bytes(&mut block[..BLOCK_SIZE / 2]));
        bytes
    }

    fn base(&mut self, len: usize) -> Pin {
        let bytes = self.data(len);
        self.store.ingest_bytes(&bytes).unwrap().pin
    }

    fn overlay(&self, base: &Pin, len: usize) -> Overlay {
        if self.overlay_dir.exists() {
            fs::remove_dir_all(&self.overlay_dir).unwrap();
        }
        Overlay::create(&self.overlay_dir, self.store.reader(base).unwrap(), len as u64).unwrap()
    }

    /// Writes `len` bytes as single blocks at distinct, random places.
    fn scatter(&mut self, overlay: &Overlay, len: usize) {
        for block in sample(&mut self.random, overlay.len() as usize / BLOCK_SIZE, len / BLOCK_SIZE) {
            overlay.write_at(&self.data(BLOCK_SIZE), (block * BLOCK_SIZE) as u64).unwrap();
        }
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let _result = work();
    start.elapsed()
}

fn freeze(bench: &mut Bench) {
    let base = bench.base(MIB);
    for mib in [0, 100, 1024] {
        let overlay = bench.overlay(&base, 8192 * MIB);
        bench.scatter(&overlay, mib * MIB);
        let idle = timed(|| overlay.freeze().unwrap());
        let mut busy = Vec::new();
        thread::scope(|scope| {
            let flush = scope.spawn(|| overlay.flush().unwrap());
            scope.spawn(|| bench.scatter(&overlay, mib * MIB / 10));
            while busy.is_empty() || busy.len() < 60 && !flush.is_finished() {
                busy.push(timed(|| overlay.freeze().unwrap()));
                thread::sleep(Duration::from_millis(5));
            }
        });
        let (count, worst) = (busy.len(), busy.iter().max().unwrap());
        println!(
            "freeze, {mib:4} MiB unflushed: {idle:.1?}; beside a flush and a writer, worst of {count}: {worst:.1?}"
        );
    }
}

fn commit(bench: &mut Bench) {
    for base_mib in [128, 1280] {
        let base = bench.base(base_mib * MIB);
        for mib in [1, 10, 100] {
            let overlay = bench.overlay(&base, base_mib * MIB);
            let mut measure = |is_scattered| {
                if is_scattered {
                    bench.scatter(&overlay, mib * MIB);
                } else {
                    overlay.write_at(&bench.data(mib * MIB), 0).unwrap();
                }
                let frozen = overlay.freeze().unwrap();
                let flush = timed(|| overlay.flush().unwrap());
                let start = Instant::now();
                let pin = bench.store.commit_frozen(&bench.overlay_dir, &frozen).unwrap().pin;
                let commit = start.elapsed();
                overlay.rebase(&frozen, bench.store.reader(&pin).unwrap()).unwrap();
                format!("{commit:.1?} after a flush of {flush:.1?}")
            };
            let (together, scattered) = (measure(false), measure(true));
            println!(
                "commit {mib:3} MiB over {base_mib:4} MiB: in one piece {together}; scattered {scattered}"
            );
        }
    }
}

fn generations(bench: &mut Bench) {
    // As the daemon and `disk serve` do.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let first = bench.base(256 * MIB);
    let mut last = first.clone();
    for _ in 1..GENERATIONS {
        let overlay = bench.overlay(&last, 256 * MIB);
        bench.scatter(&overlay, WRITES_PER_GENERATION * BLOCK_SIZE);
        overlay.flush().unwrap();
        last = bench.store.commit(&bench.overlay_dir).unwrap().pin;
    }
    let blocks = 256 * MIB / BLOCK_SIZE;
    let sequential: Vec<_> = (0..blocks).collect();
    let random: Vec<_> = (0..blocks / 4).map(|_| bench.random.random_range(0..blocks)).collect();
    for kind in ["plain", "decoded cache"] {
        let readers = [&first, &last].map(|pin| {
            let reader = bench.store.reader(pin).unwrap();
            if kind == "plain" { reader } else { reader.with_decoded_cache() }
        });
        readers.iter().for_each(|reader| _ = reads_per_second(reader, &sequential));
        for (pattern, order) in [("random", &random), ("sequential", &sequential)] {
            let rounds: Vec<_> = (0..ROUNDS)
                .map(|_| readers.each_ref().map(|reader| reads_per_second(reader, order)))
                .collect();
            let [young, old] = [0, 1].map(|which| median(rounds.iter().map(|rates| rates[which])));
            let ratio = median(rounds.iter().map(|[young, old]| old / young));
            println!(
                "4 KiB {pattern} reads a second, {kind}: generation 1 {young:.0}, generation {GENERATIONS} \
                 {old:.0}, median ratio {ratio:.2}"
            );
        }
    }
}

fn reads_per_second(reader: &Reader, blocks: &[usize]) -> f64 {
    let mut buf = [0; BLOCK_SIZE];
    let read = |block: &usize| reader.read_at(&mut buf, (block * BLOCK_SIZE) as u64).unwrap();
    blocks.len() as f64 / timed(|| blocks.iter().for_each(read)).as_secs_f64()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
