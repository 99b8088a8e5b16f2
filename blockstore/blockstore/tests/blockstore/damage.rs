//! Damaged files, files from newer versions, and writes that fail.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rewarm_blockstore::{BLOCK_SIZE, Error, Overlay, Reader, Store};

use crate::fixture::{Fixture, MIB, assert_same, flip_byte, list, memory, noise, overwrite, truncate};

/// Harms the pack of one disk's blocks. Returns how many of the disk's 256 blocks could not be read.
fn harm_and_heal(harm: impl FnOnce(&Path)) -> usize {
    let fixture = Fixture::new();
    let (bytes, unrelated) = (noise(1, MIB), noise(2, MIB / 2));
    let rotated = [&bytes[BLOCK_SIZE..], &bytes[..BLOCK_SIZE]].concat();
    let (id, unrelated_id, rotated_id) =
        (fixture.put(&bytes), fixture.put(&unrelated), fixture.put(&rotated));
    let reader = fixture.reader(id);
    fixture.store.resolve(rotated_id).unwrap();
    let pack = fixture.packs().pop().unwrap();
    harm(&pack);

    let mut unreadable = 0;
    for (expected, offset) in bytes.chunks(BLOCK_SIZE).zip((0..).step_by(BLOCK_SIZE)) {
        let mut block = [0; BLOCK_SIZE];
        match reader.read_at(&mut block, offset) {
            Ok(()) => assert_same(&block, expected),
            Err(error) => {
                assert!(error.to_string().contains(pack.to_str().unwrap()), "{error}");
                unreadable += 1;
            }
        }
    }
    assert!(fixture.store.materialize(id).is_err());
    fixture.assert_holds(unrelated_id, &unrelated);

    assert_eq!(fixture.put(&bytes), id);
    let mut healed = vec![0; MIB];
    reader.read_at(&mut healed, 0).unwrap();
    assert_same(&healed, &bytes);
    fixture.assert_holds(id, &bytes);
    fixture.assert_holds(rotated_id, &rotated);
    unreadable
}

#[test]
fn a_flipped_byte_fails_one_frame_until_the_data_is_imported_again() {
    assert_eq!(harm_and_heal(|pack| flip_byte(pack, 300_000)), 16);
}

#[test]
fn a_truncated_pack_fails_its_lost_frames_until_the_data_is_imported_again() {
    assert_eq!(harm_and_heal(|pack| truncate(pack, MIB as u64 / 2 + 1000)), 128);
}

#[test]
fn a_missing_pack_fails_its_blocks_until_the_data_is_imported_again() {
    assert_eq!(harm_and_heal(|pack| fs::remove_file(pack).unwrap()), 256);
}

#[test]
fn an_intact_frame_in_the_wrong_place_is_not_served() {
    let misplace = |pack: &Path| {
        let bytes = fs::read(pack).unwrap();
        let frame_len = (bytes.len() - 32) / 16;
        overwrite(pack, 32, &bytes[32 + frame_len..][..frame_len]);
    };
    assert_eq!(harm_and_heal(misplace), 16);
}

#[test]
fn a_damaged_tree_is_reported_until_the_data_is_imported_again() {
    let fixture = Fixture::new();
    let bytes = noise(3, MIB);
    let id = fixture.put(&bytes);
    let nodes = &fixture.packs()[0];
    truncate(nodes, nodes.metadata().unwrap().len() / 2);
    assert!(matches!(fixture.store.resolve(id), Err(Error::Damaged { .. })));
    assert!(fixture.store.ingest_bytes(&bytes).unwrap().added_bytes < 16_384);
    fixture.assert_holds(id, &bytes);
}

#[test]
fn a_damaged_map_or_manifest_is_never_followed() {
    let fixture = Fixture::new();
    let id = fixture.put(&noise(4, MIB));
    // A bad header is noticed on opening, so that map is built again.
    flip_byte(&fixture.store.resolve(id).unwrap().map_path, 45);
    assert_same(&fixture.store.read_all(id).unwrap(), &noise(4, MIB));
    flip_byte(&fixture.store.resolve(id).unwrap().map_path, 4096 + 1);
    assert!(matches!(fixture.store.read_all(id), Err(Error::Damaged { .. })));
    fixture.store.evict(id).unwrap();
    flip_byte(&fixture.path(&format!("store/manifests/{id}")), 13);
    assert!(matches!(fixture.store.read_all(id), Err(Error::Damaged { .. })));
}

#[test]
fn every_format_from_a_newer_version_is_refused_by_name() {
    let fixture = Fixture::new();
    let id = fixture.put(&noise(5, MIB));
    drop(fixture.overlay("vm", id, MIB as u64));
    let upgrade = |path: &Path| overwrite(path, 8, &2u32.to_le_bytes());
    let assert_refused = |error: Error, format: &str| {
        let message = error.to_string();
        assert!(message.starts_with(format) && message.contains("newer rewarm"), "{message}");
    };

    upgrade(&fixture.path("vm/log"));
    assert_refused(Overlay::open(&fixture.path("vm"), fixture.reader(id)).unwrap_err(), "overlay");
    upgrade(&fixture.packs().pop().unwrap());
    assert_refused(fixture.store.read_all(id).unwrap_err(), "pack");
    let resolved = fixture.store.resolve(id).unwrap();
    upgrade(&resolved.map_path);
    assert_refused(Reader::open(&resolved).unwrap_err(), "block map");
    fixture.store.evict(id).unwrap();
    upgrade(&fixture.path(&format!("store/manifests/{id}")));
    assert_refused(fixture.store.resolve(id).unwrap_err(), "manifest");

    let Fixture { store, dir } = fixture;
    drop(store);
    upgrade(&dir.path().join("store/version"));
    assert_refused(Store::open(dir.path()).unwrap_err(), "store");
}

#[test]
fn a_full_disk_stays_enospc_as_an_io_error() {
    let error = Error::Io { action: "write", path: "pack".into(), cause: Errno::ENOSPC.into() };
    assert_eq!(io::Error::from(error).raw_os_error(), Some(Errno::ENOSPC as i32));
}

/// A limit on file sizes stands in for a full disk. It binds a whole process, so the test runs itself in one.
#[test]
fn an_ingest_that_runs_out_of_room_fails_cleanly_and_can_be_repeated() {
    const IN_CHILD: &str = "REWARM_TEST_LIMITS_FILE_SIZES";
    if std::env::var_os(IN_CHILD).is_none() {
        let output = Command::new("sh")
            .args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"])
            .arg(std::env::current_exe().unwrap())
            .arg("an_ingest_that_runs_out_of_room")
            .env(IN_CHILD, "1")
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        return;
    }

    let fixture = Fixture::new();
    let earlier = memory(6, MIB);
    let earlier_id = fixture.put(&earlier);
    let (original, hard) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
    // The large inputs fail in a pack, and the small one gets as far as the index.
    for (seed, len, limit) in [(7, MIB, 0), (8, MIB, 300_000), (9, 10, 4096)] {
        let bytes = noise(seed, len);
        setrlimit(Resource::RLIMIT_FSIZE, limit, hard).unwrap();
        let result = fixture.store.ingest_bytes(&bytes);
        setrlimit(Resource::RLIMIT_FSIZE, original, hard).unwrap();

        let message = result.unwrap_err().to_string();
        assert!(message.contains("File too large"), "{message}");
        assert!(list(&fixture.path("store/tmp")).is_empty());
        fixture.assert_holds(fixture.put(&bytes), &bytes);
    }
    fixture.reopen(|_| {}).assert_holds(earlier_id, &earlier);
}
