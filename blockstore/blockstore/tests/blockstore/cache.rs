//! The cache, which may vanish at any time.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};

use rewarm_blockstore::{Error, Reader};

use crate::fixture::{Fixture, MIB, assert_same, contents, list, memory, truncate};

#[test]
fn deleting_the_cache_disturbs_neither_an_open_overlay_nor_the_store() {
    let fixture = Fixture::new();
    let bytes = memory(1, 2 * MIB);
    let id = fixture.put(&bytes);
    let (overlay, resolved) =
        (fixture.overlay("vm", id, bytes.len() as u64), fixture.store.resolve(id).unwrap());
    fixture.store.materialize(id).unwrap();
    fs::remove_dir_all(fixture.path("cache")).unwrap();

    assert_same(&contents(&overlay), &bytes);
    assert_eq!(fixture.store.stats().unwrap().cache_bytes, 0);
    assert!(matches!(Reader::open(&resolved), Err(Error::Evicted { .. })));
    fixture.assert_holds(id, &bytes);
}

#[test]
fn reads_succeed_while_the_cache_is_deleted_over_and_over() {
    let fixture = Fixture::new();
    let bytes = memory(2, MIB / 4);
    let id = fixture.put(&bytes);
    let is_done = AtomicBool::new(false);
    let reads: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let _ = fs::remove_dir_all(fixture.path("cache"));
            }
        });
        let reads = (0..50).map(|_| fixture.store.read_all(id)).collect();
        is_done.store(true, Ordering::Relaxed);
        reads
    });
    reads.into_iter().for_each(|read| assert_same(&read.unwrap(), &bytes));
}

#[test]
fn concurrent_callers_share_one_private_flat_file() {
    let fixture = Fixture::new();
    let id = fixture.put(&memory(3, 8 * MIB));
    let files = std::thread::scope(|scope| {
        let materialize = || fs::File::open(fixture.store.materialize(id).unwrap()).unwrap();
        [(); 6].map(|()| scope.spawn(materialize)).map(|thread| thread.join().unwrap())
    });
    let first = files[0].metadata().unwrap();
    assert!(files.iter().all(|file| file.metadata().unwrap().ino() == first.ino()));
    assert_eq!(first.mode() & 0o777, 0o600);
}

#[test]
fn a_file_that_was_not_synced_before_a_reboot_is_built_again() {
    let fixture = Fixture::new();
    let bytes = memory(4, MIB);
    let id = fixture.put(&bytes);
    let flat = fixture.store.materialize(id).unwrap();
    let earlier_boot = fixture.path("cache/boot-earlier");
    let fixture = fixture.reopen(|dir| {
        fs::rename(flat.parent().unwrap(), &earlier_boot).unwrap();
        // On a slow machine the sync may have finished by now.
        let _ = fs::remove_file(dir.join("cache").join(flat.file_name().unwrap()));
        truncate(&earlier_boot.join(flat.file_name().unwrap()), 100);
    });
    fixture.assert_holds(id, &bytes);
    assert!(!earlier_boot.exists());
}

#[test]
fn a_file_that_was_synced_outlasts_a_reboot() {
    let fixture = Fixture::new();
    let id = fixture.put(&memory(5, MIB));
    let unsynced = fixture.store.materialize(id).unwrap();
    let file = fs::File::open(&unsynced).unwrap();
    for _ in 0..1200 {
        if file.metadata().unwrap().nlink() == 2 {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    let boot_dir = unsynced.parent().unwrap();
    let fixture = fixture.reopen(|dir| fs::rename(boot_dir, dir.join("cache/boot-earlier")).unwrap());
    let found = fixture.store.materialize(id).unwrap();
    assert_eq!(found.metadata().unwrap().ino(), file.metadata().unwrap().ino());
}

#[test]
fn a_warm_cache_serves_a_restore_without_the_index() {
    let fixture = Fixture::new();
    let bytes = memory(6, MIB);
    let id = fixture.put(&bytes);
    fixture.assert_holds(id, &bytes);
    let index = fixture.path("store/index");
    let fixture = fixture.reopen(|_| list(&index).iter().for_each(|path| fs::remove_file(path).unwrap()));
    fixture.assert_holds(id, &bytes);
    assert!(list(&index).is_empty());
}

#[test]
fn evicting_a_manifest_removes_its_files_and_no_others() {
    let fixture = Fixture::new();
    let (gone, kept) = (fixture.put(b"gone"), fixture.put(b"kept"));
    let files = |id| [fixture.store.materialize(id).unwrap(), fixture.store.resolve(id).unwrap().map_path];
    let (gone_files, kept_files) = (files(gone), files(kept));
    fixture.store.evict(gone).unwrap();
    assert!(gone_files.iter().all(|path| !path.exists()) && kept_files.iter().all(|path| path.exists()));
    fixture.assert_holds(gone, b"gone");
}
