//! Getting data in and out, and what it costs to keep.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use rewarm_blockstore::{BLOCK_SIZE, Error, MAX_DISK_BYTES, ManifestId, Store, publish_file};

use crate::fixture::{Fixture, MIB, assert_same, list, memory, noise};

fn memfd() -> File {
    memfd_create("memory", MFdFlags::MFD_CLOEXEC).unwrap().into()
}

#[test]
fn any_length_round_trips_exactly() {
    let fixture = Fixture::new();
    for len in [0, 1, 511, 513, 4096, 4097, 64 * BLOCK_SIZE, 64 * BLOCK_SIZE + 1] {
        let bytes = noise(1, len);
        let mut file = fixture.file(&len.to_string());
        file.write_all(&bytes).unwrap();
        let ingested = fixture.store.ingest_file(&file).unwrap();
        assert_eq!((ingested.len, ingested.manifest), (len as u64, fixture.put(&bytes)));
        fixture.assert_holds(ingested.manifest, &bytes);
    }
}

#[test]
fn a_block_that_is_zero_but_for_one_byte_round_trips() {
    let fixture = Fixture::new();
    for position in [0, BLOCK_SIZE / 2, BLOCK_SIZE - 1] {
        let mut bytes = vec![0; 3 * BLOCK_SIZE];
        bytes[BLOCK_SIZE + position] = 1;
        fixture.assert_holds(fixture.put(&bytes), &bytes);
    }
}

#[test]
fn zeros_are_not_stored() {
    let fixture = Fixture::new();
    let ingested = fixture.store.ingest_bytes(&vec![0; MIB]).unwrap();
    assert_eq!((ingested.added_bytes, fixture.store.stats().unwrap().packs), (0, 0));
    fixture.assert_holds(ingested.manifest, &vec![0; MIB]);
}

#[test]
fn a_block_is_stored_once_wherever_it_appears() {
    let fixture = Fixture::new();
    let disk = noise(2, MIB);
    let first = fixture.store.ingest_bytes(&disk.repeat(2)).unwrap();
    assert_eq!(fixture.store.ingest_bytes(&disk.repeat(2)).unwrap().added_bytes, 0);

    let reversed: Vec<u8> = disk.chunks(BLOCK_SIZE).rev().flatten().copied().collect();
    let second = fixture.store.ingest_bytes(&reversed).unwrap();
    fixture.assert_holds(second.manifest, &reversed);
    let stats = fixture.store.stats().unwrap();
    assert_eq!((stats.blocks, stats.unique_bytes), (256, MIB as u64));
    assert!((0..1024).contains(&(stats.stored_bytes - first.added_bytes - second.added_bytes)));
    assert!(stats.index_bytes > 0 && stats.cache_bytes >= MIB as u64, "{stats:?}");
}

#[test]
fn guest_memory_in_a_memfd_round_trips_and_keeps_its_position() {
    let fixture = Fixture::new();
    let mut bytes = memory(3, 40 * MIB);
    bytes[10 * MIB..30 * MIB].fill(0);
    let mut file = memfd();
    file.write_all_at(&bytes[..10 * MIB], 0).unwrap();
    file.write_all_at(&bytes[30 * MIB..], 30 * MIB as u64).unwrap();
    file.seek(SeekFrom::Start(7)).unwrap();

    fixture.assert_holds(fixture.store.ingest_file(&file).unwrap().manifest, &bytes);
    assert_eq!(file.stream_position().unwrap(), 7);
}

#[test]
fn a_large_input_fills_several_packs_of_at_most_64_mib_without_duplicates() {
    let fixture = Fixture::new();
    let mut bytes = noise(4, 70 * MIB);
    // Shifted by a block, so that no leaf repeats.
    bytes.extend_from_within(40 * MIB + BLOCK_SIZE..);
    let id = fixture.put(&bytes);
    assert!(fixture.packs().iter().all(|pack| pack.metadata().unwrap().len() <= 64 * MIB as u64));
    assert_eq!(fixture.store.stats().unwrap().unique_bytes, 70 * MIB as u64);
    fixture.reopen(|_| {}).assert_holds(id, &bytes);
}

#[test]
fn a_disk_with_a_run_for_every_block_reads_right_everywhere() {
    let fixture = Fixture::new();
    let piece = [noise(5, BLOCK_SIZE), vec![0; BLOCK_SIZE]].concat().repeat(2048);
    let id = fixture.put(&piece);
    let reader = fixture.reader(id);
    for offset in (0..reader.len() - 6000).step_by(4097) {
        let mut bytes = [0xEE; 6000];
        reader.read_at(&mut bytes, offset).unwrap();
        assert_same(&bytes, &piece[offset as usize..][..6000]);
    }
}

#[test]
fn unsynced_writes_into_a_preallocated_file_are_not_taken_for_holes() {
    let fixture = Fixture::new();
    let file = fixture.file("disk");
    fallocate(&file, FallocateFlags::empty(), 0, 4 * MIB as i64).unwrap();
    let mut bytes = vec![0; 4 * MIB];
    bytes[MIB + 5..][..9000].copy_from_slice(&noise(6, 9000));
    file.write_all_at(&bytes[MIB + 5..][..9000], MIB as u64 + 5).unwrap();
    fixture.assert_holds(fixture.store.ingest_file(&file).unwrap().manifest, &bytes);
}

#[test]
fn an_almost_empty_disk_of_16_tib_is_stored_and_one_byte_more_is_refused() {
    let fixture = Fixture::new();
    let file = memfd();
    file.write_all_at(b"first", 0).unwrap();
    file.write_all_at(b"last", MAX_DISK_BYTES - 4).unwrap();
    let ingested = fixture.store.ingest_file(&file).unwrap();
    assert!(ingested.added_bytes < 4096, "{ingested:?}");

    let copy = memfd();
    fixture.store.export(ingested.manifest, &copy).unwrap();
    let (mut read, mut exported) = ([1; 6], [1; 6]);
    fixture.reader(ingested.manifest).read_at(&mut read, MAX_DISK_BYTES - 6).unwrap();
    copy.read_exact_at(&mut exported, MAX_DISK_BYTES - 6).unwrap();
    assert_eq!([&read, &exported], [b"\0\0last"; 2]);
    assert!(matches!(fixture.store.read_all(ingested.manifest), Err(Error::TooLargeForMemory { .. })));

    file.set_len(MAX_DISK_BYTES + 1).unwrap();
    assert!(matches!(fixture.store.ingest_file(&file), Err(Error::TooLarge { .. })));
}

#[test]
fn an_export_over_a_longer_file_of_ones_leaves_exact_bytes_and_holes() {
    let fixture = Fixture::new();
    let bytes = [noise(7, 5000), vec![0; 2 * MIB], noise(8, 100)].concat();
    let mut file = fixture.file("out");
    file.write_all(&vec![0xFF; 3 * MIB]).unwrap();
    fixture.store.export(fixture.put(&bytes), &file).unwrap();
    assert_same(&fs::read(fixture.path("out")).unwrap(), &bytes);
    assert!(file.metadata().unwrap().blocks() * 512 < MIB as u64);
}

#[test]
fn files_that_cannot_serve_as_input_or_output_are_refused() {
    let fixture = Fixture::new();
    let directory = File::open(fixture.dir.path()).unwrap();
    assert!(matches!(fixture.store.ingest_file(&directory), Err(Error::Input { .. })));

    fs::write(fixture.path("out"), "kept").unwrap();
    let appending = File::options().append(true).open(fixture.path("out")).unwrap();
    assert!(matches!(fixture.store.export(fixture.put(b"new"), &appending), Err(Error::Output { .. })));
    assert_eq!(fs::read(fixture.path("out")).unwrap(), b"kept");
}

#[test]
fn concurrent_ingests_of_overlapping_data_all_round_trip() {
    let fixture = &Fixture::new();
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let bytes = [memory(seed, MIB), memory(99, 2 * MIB)].concat();
                fixture.assert_holds(fixture.put(&bytes), &bytes);
            });
        }
    });
}

#[test]
fn a_store_that_is_open_refuses_a_second_writer() {
    let fixture = Fixture::new();
    assert!(matches!(Store::open(fixture.dir.path()), Err(Error::InUse { .. })));
}

#[test]
fn a_manifest_id_is_hexadecimal_text_and_an_unknown_one_is_named() {
    let fixture = Fixture::new();
    let text = "0f".repeat(32);
    let id: ManifestId = text.parse().unwrap();
    assert_eq!(serde_json::to_value(id).unwrap(), text);
    assert_eq!(serde_json::from_value::<ManifestId>(text.clone().into()).unwrap(), id);
    assert!(matches!("../x".parse::<ManifestId>(), Err(Error::InvalidId { .. })));
    assert!(fixture.store.resolve(id).unwrap_err().to_string().contains(&text));
}

#[test]
fn publishing_replaces_a_file_and_leaves_nothing_else() {
    let dir = tempfile::TempDir::new().unwrap();
    let path = dir.path().join("record");
    publish_file(&path, b"the longer one").unwrap();
    publish_file(&path, b"short").unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"short");
    assert_eq!(list(dir.path()), [path]);
}
