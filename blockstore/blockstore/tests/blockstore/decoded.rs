//! The cache of decoded frames: shared, filled on demand, and never the cause of a wrong or failed read.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_blockstore::{BLOCK_SIZE, Meter, Overlay, Reader, Resolved};

use crate::fixture::{Fixture, MIB, assert_same, list, memory, noise, overwrite, truncate};

const MARKS_START: u64 = 4096;
const SLOTS_START: u64 = 128 << 10;

fn stored(bytes: &[u8]) -> (Fixture, Resolved) {
    let fixture = Fixture::new();
    let resolved = fixture.store.resolve(fixture.put(bytes)).unwrap();
    (fixture, resolved)
}

fn caching(resolved: &Resolved) -> Reader {
    Reader::open(resolved).unwrap().with_decoded_cache()
}

fn read(reader: &Reader, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0xEE; len];
    reader.read_at(&mut bytes, offset as u64).unwrap();
    bytes
}

fn files(resolved: &Resolved) -> Vec<PathBuf> {
    let dir = &resolved.boot_cache_dir;
    let all = if dir.exists() { list(dir) } else { Vec::new() };
    all.into_iter().filter(|path| path.extension() == Some("blocks".as_ref())).collect()
}

/// Leaves the cache as the only place that has the data.
fn ruin_data_pack(fixture: &Fixture) {
    let pack = fixture.packs().pop().unwrap();
    overwrite(&pack, 32, &vec![0; pack.metadata().unwrap().len() as usize - 32]);
}

#[test]
fn only_the_frames_that_were_read_are_cached_and_only_on_request() {
    let bytes = noise(1, 8 * MIB);
    let (fixture, resolved) = stored(&bytes);
    read(&Reader::open(&resolved).unwrap(), 0, bytes.len());
    assert_eq!(files(&resolved), [] as [PathBuf; 0]);

    read(&caching(&resolved), MIB, 1);
    assert!(files(&resolved)[0].metadata().unwrap().blocks() * 512 < 256 << 10);
    ruin_data_pack(&fixture);
    let other = caching(&resolved);
    assert_same(&read(&other, MIB, 64 << 10), &bytes[MIB..][..64 << 10]);
    assert!(other.read_at(&mut [0], 2 * MIB as u64).is_err());
}

#[test]
fn another_generation_reads_what_the_first_one_cached() {
    let mut bytes = noise(2, 4 * MIB);
    let (fixture, first) = stored(&bytes);
    read(&caching(&first), 0, bytes.len());
    bytes.rotate_left(3 * BLOCK_SIZE);
    bytes[MIB..][..10].fill(1);
    let second = fixture.store.resolve(fixture.put(&bytes)).unwrap();
    ruin_data_pack(&fixture);
    assert_same(&read(&caching(&second), 0, bytes.len()), &bytes);
}

#[test]
fn readers_that_race_each_other_and_eviction_get_the_right_bytes() {
    // Blocks that differ in one word make frames too short to have a slot of their own.
    let counters = (1..=512u32).flat_map(|number| [&number.to_le_bytes()[..], &[0; BLOCK_SIZE - 4]].concat());
    let bytes: Vec<u8> = memory(3, 6 * MIB).into_iter().chain(counters).chain(*b"tail").collect();
    let (_fixture, resolved) = stored(&bytes);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (bytes, resolved) = (&bytes, &resolved);
            scope.spawn(move || {
                let mut random = StdRng::seed_from_u64(seed);
                for _ in 0..10 {
                    let reader = caching(resolved);
                    for _ in 0..200 {
                        let offset = random.random_range(0..bytes.len());
                        let len = random.random_range(0..100_000).min(bytes.len() - offset);
                        assert_same(&read(&reader, offset, len), &bytes[offset..][..len]);
                    }
                    if seed == 0 {
                        files(resolved).iter().for_each(|path| fs::remove_file(path).unwrap());
                    }
                }
            });
        }
    });
}

#[test]
fn a_file_that_is_half_filled_cut_short_or_foreign_is_a_miss() {
    let bytes = noise(4, 2 * MIB);
    let (_fixture, resolved) = stored(&bytes);
    let unmarked_junk = |path: &_| {
        overwrite(path, MARKS_START, &[0; 64 << 10]);
        overwrite(path, SLOTS_START, &[0x55; 64 << 10]);
    };
    let spoilers: [&dyn Fn(&PathBuf); 5] = [
        &|path| unmarked_junk(path),
        &|path| overwrite(path, SLOTS_START + 8192, &[0; BLOCK_SIZE]),
        &|path| truncate(path, SLOTS_START + 100),
        &|path| truncate(path, 0),
        &|path| {
            overwrite(path, 8, &[2]);
            overwrite(path, SLOTS_START, &[0x55; 64 << 10]);
        },
    ];
    for spoil in spoilers {
        read(&caching(&resolved), 0, bytes.len());
        spoil(&files(&resolved)[0]);
        assert_same(&read(&caching(&resolved), 0, bytes.len()), &bytes);
    }
}

#[test]
fn a_cache_that_cannot_be_written_costs_no_read() {
    let bytes = noise(5, 2 * MIB);
    let (fixture, resolved) = stored(&bytes);
    fixture.file("not-a-directory");
    let resolved = Resolved { boot_cache_dir: fixture.path("not-a-directory/boot"), ..resolved };
    assert_same(&read(&caching(&resolved), 0, bytes.len()), &bytes);
}

#[test]
fn a_reader_keeps_its_files_recent_and_makes_them_again_after_the_cache_is_deleted() {
    let bytes = noise(6, 2 * MIB);
    let (fixture, resolved) = stored(&bytes);
    // The store would otherwise be at work in the cache.
    let Fixture { store, dir } = fixture;
    let reader = caching(&resolved);
    drop(store);
    let read_until = |is_done: &dyn Fn() -> bool| {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_done() {
            assert!(Instant::now() < deadline);
            assert_same(&read(&reader, 0, bytes.len()), &bytes);
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    read_until(&|| !files(&resolved).is_empty());
    let file = File::open(&files(&resolved)[0]).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    read_until(&|| file.metadata().unwrap().mtime() > 0);
    fs::remove_dir_all(dir.path().join("cache")).unwrap();
    read_until(&|| !files(&resolved).is_empty());
}

/// A reader as a VM process has it, and the other end of its relay.
fn read_only(resolved: &Resolved) -> (Reader, UnixDatagram) {
    let (relay, theirs) = UnixDatagram::pair().unwrap();
    relay.set_nonblocking(true).unwrap();
    (Reader::open(resolved).unwrap().with_read_only_cache().with_relay(theirs), relay)
}

#[test]
fn a_read_only_reader_writes_nothing_and_has_the_store_cache_what_it_missed_and_what_follows() {
    let bytes = noise(7, 8 * MIB);
    let (fixture, resolved) = stored(&bytes);
    let (first, relay) = read_only(&resolved);
    assert_same(&read(&first, 0, 100), &bytes[..100]);
    assert_eq!(files(&resolved), [] as [PathBuf; 0]);

    let mut miss = [0; 64];
    let length = relay.recv(&mut miss).unwrap();
    let answer = fixture.store.relay();
    assert!(answer(&miss[..length]).is_empty());
    let scratch = tempfile::tempdir().unwrap();
    let other = Overlay::create(scratch.path(), read_only(&resolved).0, bytes.len() as u64).unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while !other.has_at_hand(0..MIB as u64) {
        assert!(Instant::now() < deadline, "the frames were not cached");
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(!other.has_at_hand(0..4 * MIB as u64));
    ruin_data_pack(&fixture);
    assert_same(&read(&first, 0, MIB), &bytes[..MIB]);
}

#[test]
fn a_collection_deletes_the_decoded_frames_of_the_packs_that_it_deletes() {
    let (fixture, resolved) = stored(&noise(8, MIB));
    read(&caching(&resolved), 0, MIB);
    assert_eq!(files(&resolved).len(), 1);
    fixture.store.collect(|| Ok(Vec::new()), &Meter::default()).unwrap();
    assert_eq!(files(&resolved), [] as [PathBuf; 0]);
}
