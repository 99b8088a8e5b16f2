//! Collection, alone and beside ingests and readers.

use std::fs;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_blockstore::{BLOCK_SIZE, Collected, Error, ManifestId, Meter, Reader};

use crate::fixture::{Fixture, MIB, assert_same, flip_byte, list, memory, noise};

impl Fixture {
    pub(crate) fn collect(&self, roots: &[ManifestId]) -> Collected {
        self.store.collect(|| Ok(roots.to_vec()), &Meter::default()).unwrap()
    }

    pub(crate) fn stored_bytes(&self) -> usize {
        self.store.stats().unwrap().stored_bytes as usize
    }
}

fn read_all(reader: &Reader) -> Vec<u8> {
    let mut bytes = vec![0; reader.len() as usize];
    reader.read_at(&mut bytes, 0).unwrap();
    bytes
}

/// `bytes` with every other block zeroed, so that no frame is wholly dead.
fn thinned(bytes: &[u8]) -> Vec<u8> {
    let mut thinned = bytes.to_vec();
    thinned.chunks_mut(BLOCK_SIZE).step_by(2).for_each(|block| block.fill(0));
    thinned
}

#[test]
fn with_no_roots_nothing_is_left() {
    let fixture = Fixture::new();
    let id = fixture.put(&noise(1, 4 * MIB));
    fixture.store.materialize(id).unwrap();
    let before = fixture.stored_bytes();
    let collected = fixture.collect(&[]);
    assert!(collected.freed_bytes as usize > before - 100, "{collected:?}");
    for dir in ["store/packs", "store/manifests", "store/pins"] {
        assert_eq!(list(&fixture.path(dir)), [] as [std::path::PathBuf; 0]);
    }
    assert!(fixture.store.stats().unwrap().cache_bytes < 64 << 10);
    assert!(matches!(fixture.store.read_all(id), Err(Error::UnknownManifest { .. })));
}

#[test]
fn repacking_frees_dead_blocks_within_frames_and_keeps_deduplication() {
    let fixture = Fixture::new();
    let whole = noise(2, 8 * MIB);
    let half = thinned(&whole);
    fixture.put(&whole);
    let id = fixture.put(&half);
    fixture.assert_holds(id, &half);
    fixture.collect(&[id]);
    assert!(fixture.stored_bytes() < 4 * MIB + MIB / 8, "{}", fixture.stored_bytes());

    let fixture = fixture.reopen(|_| {});
    fixture.assert_holds(id, &half);
    assert_eq!(fixture.store.ingest_bytes(&half).unwrap().added_bytes, 0);
    let again = fixture.store.ingest_bytes(&whole).unwrap();
    assert!((again.added_bytes as usize) < 4 * MIB + MIB / 8);
    fixture.assert_holds(again.manifest, &whole);
}

#[test]
fn a_collection_with_nothing_to_do_writes_and_deletes_no_pack() {
    let fixture = Fixture::new();
    let id = fixture.put(&memory(3, 4 * MIB));
    let packs = fixture.packs();
    assert_eq!(fixture.collect(&[id]), Collected::default());
    assert_eq!(fixture.packs(), packs);
}

#[test]
fn many_small_packs_are_merged() {
    let fixture = Fixture::new();
    let ids: Vec<_> = (0..20).map(|seed| fixture.put(&noise(seed, 20_000))).collect();
    assert_eq!(fixture.packs().len(), 40);
    fixture.collect(&ids);
    assert_eq!(fixture.packs().len(), 2);
    (0..).zip(ids).for_each(|(seed, id)| fixture.assert_holds(id, &noise(seed, 20_000)));
}

#[test]
fn a_pin_is_a_root_until_it_is_dropped() {
    let fixture = Fixture::new();
    let bytes = noise(4, MIB);
    let stored = fixture.store.ingest_bytes(&bytes).unwrap();
    fixture.collect(&[]);
    fixture.assert_holds(stored.manifest, &bytes);
    drop(stored);
    fixture.collect(&[]);
    assert_eq!(fixture.stored_bytes(), 0);
}

#[test]
fn a_reader_outlives_its_manifest_the_cache_and_the_store() {
    let fixture = Fixture::new();
    let bytes = noise(5, 2 * MIB);
    let reader = fixture.reader(fixture.put(&bytes));
    let fixture = fixture.reopen(|dir| fs::remove_dir_all(dir.join("cache")).unwrap());
    assert!(fixture.collect(&[]).deferred_bytes as usize >= bytes.len());
    assert_same(&read_all(&reader), &bytes);
    drop(reader);
    // Another test's child may share the lock between its fork and its exec.
    while fixture.collect(&[]).deferred_bytes > 0 {}
    assert_eq!(fixture.stored_bytes(), 0);
}

#[test]
fn a_sparse_pack_that_is_always_being_read_is_still_replaced() {
    let fixture = Fixture::new();
    let whole = noise(6, 8 * MIB);
    let quarter = &whole[..2 * MIB];
    fixture.put(&whole);
    let id = fixture.put(quarter);
    let first = fixture.reader(id);
    fixture.collect(&[id]);
    let second = fixture.reader(id);
    assert_same(&read_all(&first), quarter);
    drop(first);
    while fixture.collect(&[id]).deferred_bytes > 0 {}
    assert!(fixture.stored_bytes() < 3 * MIB);
    assert_same(&read_all(&second), quarter);
}

#[test]
fn a_map_from_before_a_collection_is_refused_rather_than_misread() {
    let fixture = Fixture::new();
    let whole = noise(7, 4 * MIB);
    fixture.put(&whole);
    let id = fixture.put(&thinned(&whole));
    let resolved = fixture.store.resolve(id).unwrap();
    fixture.collect(&[id]);
    assert!(matches!(Reader::open(&resolved), Err(Error::Evicted { .. })));
    assert_same(&read_all(&fixture.reader(id)), &thinned(&whole));
}

#[test]
fn a_reader_opens_however_often_the_store_is_collected() {
    let (fixture, bytes, done) = (Fixture::new(), noise(9, BLOCK_SIZE), AtomicBool::new(false));
    let id = fixture.put(&bytes);
    thread::scope(|scope| {
        scope.spawn(|| {
            // A collection's survey of the readers, without the pauses between two collections.
            while !done.load(Ordering::Relaxed) {
                for path in list(&fixture.path("store/pins")) {
                    if let Ok(file) = fs::File::open(&path)
                        && file.try_lock().is_ok()
                    {
                        fs::remove_file(path).unwrap();
                    }
                }
            }
        });
        let read: Result<Vec<_>, _> = (0..1000).map(|_| fixture.store.read_all(id)).collect();
        done.store(true, Ordering::Relaxed);
        assert!(read.unwrap().iter().all(|read| *read == bytes));
    });
}

#[test]
fn a_dead_block_that_an_import_reuses_during_a_collection_stays_readable() {
    let fixture = Fixture::new();
    let dead = noise(8, 2 * MIB);
    fixture.put(&dead);
    let rotated = [&dead[BLOCK_SIZE..], &dead[..BLOCK_SIZE]].concat();
    let mut reused = None;
    let roots = || {
        let stored = fixture.store.ingest_bytes(&rotated)?;
        assert!((stored.added_bytes as usize) < MIB / 8);
        reused = Some(stored.manifest);
        Ok(Vec::new())
    };
    fixture.store.collect(roots, &Meter::default()).unwrap();
    fixture.assert_holds(reused.unwrap(), &rotated);
}

/// Runs a callback when it is first read, and holds nothing.
struct Interlude<F>(Option<F>);

impl<F: FnOnce()> Read for Interlude<F> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().into_iter().for_each(|callback| callback());
        Ok(0)
    }
}

#[test]
fn a_whole_collection_in_the_middle_of_an_import_takes_nothing_that_it_has_reused_or_written() {
    let fixture = Fixture::new();
    let (dead, new, dead_and_unreached) = (noise(9, 20 * MIB), noise(10, 100 * MIB), noise(11, MIB));
    fixture.put(&dead);
    fixture.put(&dead_and_unreached);
    let collect = Interlude(Some(|| assert!(fixture.collect(&[]).freed_bytes as usize >= MIB)));
    let mut input = dead.chain(&new[..]).chain(collect).chain(&dead_and_unreached[..]);
    let stored = fixture.store.ingest_stream(&mut input, &Meter::default()).unwrap();
    assert!((stored.added_bytes as usize) < 104 * MIB);
    assert_same(&fixture.store.read_all(stored.manifest).unwrap(), &[dead, new, dead_and_unreached].concat());
}

#[test]
fn a_root_whose_tree_is_damaged_stops_the_collection_before_any_data_goes() {
    let fixture = Fixture::new();
    let id = fixture.put(&noise(12, MIB));
    let packs = fixture.packs();
    flip_byte(&packs[0], packs[0].metadata().unwrap().len() - 1);
    let error = fixture.store.collect(|| Ok(vec![id]), &Meter::default()).unwrap_err();
    assert!(matches!(error, Error::Unmarkable { id: found, .. } if found == id), "{error}");
    assert_eq!(fixture.packs(), packs);
}

/// Writers import and commit overlapping data, read it back and drop it, while collections run without pause.
#[test]
fn collections_beside_writers_and_readers_lose_nothing() {
    let fixture = &Fixture::new();
    let pool = &noise(13, 4 * MIB);
    let (roots, is_done) = (&Mutex::new([None::<ManifestId>; 3]), &AtomicBool::new(false));
    let (sender, finished) = mpsc::channel::<()>();
    let write = |writer: usize| {
        let mut random = StdRng::seed_from_u64(writer as u64);
        let mut kept: Option<(ManifestId, Vec<u8>)> = None;
        for round in 0..40 {
            let start = random.random_range(0..768) * BLOCK_SIZE;
            let piece = &pool[start..][..random.random_range(1..256) * BLOCK_SIZE];
            let (stored, bytes) = match kept.take().filter(|_| random.random()) {
                None => (fixture.store.ingest_bytes(piece).unwrap(), piece.to_vec()),
                Some((base, mut bytes)) => {
                    let (name, len) = (format!("{writer}-{round}"), piece.len().min(bytes.len() / 2));
                    let base = fixture.store.reader(&fixture.store.pin(base).unwrap()).unwrap();
                    let overlay =
                        rewarm_blockstore::Overlay::create(&fixture.path(&name), base, bytes.len() as u64)
                            .unwrap();
                    overlay.write_at(&piece[..len], 0).unwrap();
                    overlay.flush().unwrap();
                    bytes[..len].copy_from_slice(&piece[..len]);
                    (fixture.store.commit(&fixture.path(&name)).unwrap(), bytes)
                }
            };
            let id = stored.manifest;
            roots.lock().unwrap()[writer] = Some(id);
            drop(stored);
            assert_same(&fixture.store.read_all(id).unwrap(), &bytes);
            kept = Some((id, bytes));
        }
        kept.unwrap()
    };
    let (kept, deleted_packs) = thread::scope(|scope| {
        let collector = scope.spawn(move || {
            let mut deleted_packs = 0;
            while !is_done.load(Ordering::Relaxed) {
                let roots = || Ok(roots.lock().unwrap().into_iter().flatten().collect());
                deleted_packs += fixture.store.collect(roots, &Meter::default()).unwrap().deleted_packs;
            }
            deleted_packs
        });
        let writers = [0, 1, 2].map(|writer| {
            let sender = sender.clone();
            scope.spawn(move || (write(writer), drop(sender)).0)
        });
        drop(sender);
        // This returns once every writer has ended, also by a panic.
        finished.recv().unwrap_err();
        is_done.store(true, Ordering::Relaxed);
        (writers.map(|writer| writer.join().unwrap()), collector.join().unwrap())
    });
    assert!(deleted_packs > 20, "only {deleted_packs} packs were collected");
    kept.iter().for_each(|(id, bytes)| fixture.assert_holds(*id, bytes));
    assert_eq!(fixture.damaged(&kept.map(|(id, _)| id)), []);
}
