//! Freezing an overlay, committing what was frozen, and rebasing onto the result.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rewarm_blockstore::{BLOCK_SIZE, Error, Frozen, MAX_DISK_BYTES, ManifestId, Overlay};

use crate::fixture::{Fixture, MIB, assert_same, contents, list, noise, truncate};

fn commit(fixture: &Fixture, overlay: &Overlay, frozen: &Frozen) -> ManifestId {
    overlay.flush().unwrap();
    fixture.store.commit_frozen(&fixture.path("vm"), frozen).unwrap().manifest
}

fn file_names(fixture: &Fixture) -> Vec<String> {
    let paths = list(&fixture.path("vm"));
    let mut names: Vec<_> =
        paths.iter().map(|path| path.file_name().unwrap().display().to_string()).collect();
    names.sort();
    names
}

#[test]
fn frozen_files_never_change_and_a_rebase_removes_them() {
    let fixture = Fixture::new();
    let mut bytes = noise(1, MIB);
    let overlay = fixture.overlay("vm", fixture.put(&bytes), MIB as u64);
    overlay.write_at(b"before", 10).unwrap();
    bytes[10..16].copy_from_slice(b"before");
    let sent = serde_json::to_string(&overlay.freeze().unwrap()).unwrap();
    let frozen = serde_json::from_str(&sent).unwrap();
    overlay.flush().unwrap();
    let read_files = || ["vm/log", "vm/data.0"].map(|name| fs::read(fixture.path(name)).unwrap());
    let files = read_files();

    overlay.write_at(b"after", 13).unwrap();
    overlay.write_zeroes(0, 11).unwrap();
    let id = commit(&fixture, &overlay, &frozen);
    fixture.assert_holds(id, &bytes);
    assert!(read_files() == files);

    overlay.rebase(&frozen, fixture.reader(id)).unwrap();
    bytes[..18].copy_from_slice(b"\0\0\0\0\0\0\0\0\0\0\0efafter");
    assert_same(&contents(&overlay), &bytes);
    assert_eq!(file_names(&fixture), ["data.1.0", "log", "log.1"]);
    let info = Overlay::inspect(&fixture.path("vm")).unwrap().unwrap();
    assert_eq!((info.base, info.changed_bytes), (id, BLOCK_SIZE as u64));
}

/// Each thread counts up in its own sector of every block in turn, so that the writes are partial ones.
#[test]
fn a_freeze_among_writers_holds_every_write_before_it_and_none_after() {
    const BLOCKS: u64 = 8;
    let fixture = Fixture::new();
    let overlay = fixture.overlay("vm", fixture.put(b""), BLOCKS * BLOCK_SIZE as u64);
    let (done, stop) = ([const { AtomicU64::new(0) }; 3], AtomicBool::new(false));
    let progress = || done.each_ref().map(|count| count.load(Ordering::SeqCst));
    let place = |thread: usize, count: u64| (count % BLOCKS) as usize * BLOCK_SIZE + thread * 512;
    let check = |bytes: &[u8], before: [u64; 3], after: [u64; 3]| {
        for thread in 0..3 {
            let count_at = |block| u64::from_le_bytes(*bytes[place(thread, block)..].first_chunk().unwrap());
            let mut counts: Vec<_> = (0..BLOCKS).map(count_at).collect();
            counts.sort_by(|left, right| right.cmp(left));
            assert!((before[thread]..=after[thread] + 1).contains(&counts[0]), "{counts:?}");
            assert!((0..).zip(&counts).all(|(age, &count)| count == counts[0].saturating_sub(age)));
        }
    };
    std::thread::scope(|scope| {
        for (thread, done) in done.iter().enumerate() {
            let (overlay, stop) = (&overlay, &stop);
            scope.spawn(move || {
                for count in (1u64..).take_while(|_| !stop.load(Ordering::SeqCst)) {
                    overlay.write_at(&count.to_le_bytes(), place(thread, count) as u64).unwrap();
                    done.store(count, Ordering::SeqCst);
                }
            });
        }
        let freezer = scope.spawn(|| {
            for _ in 0..10 {
                let freeze = |_| {
                    std::thread::yield_now();
                    (progress(), overlay.freeze().unwrap(), progress())
                };
                let freezes: Vec<_> = (0..4).map(freeze).collect();
                for (before, frozen, after) in freezes {
                    let id = commit(&fixture, &overlay, &frozen);
                    check(&fixture.store.read_all(id).unwrap(), before, after);
                    overlay.rebase(&frozen, fixture.reader(id)).unwrap();
                }
            }
        });
        let result = freezer.join();
        stop.store(true, Ordering::SeqCst);
        result.unwrap();
    });
    check(&contents(&overlay), progress(), progress());
}

#[test]
fn inspecting_beside_rebases_always_finds_the_overlay() {
    let fixture = Fixture::new();
    let overlay = fixture.overlay("vm", fixture.put(b""), MIB as u64);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 1..=20 {
                overlay.write_at(&[round], 0).unwrap();
                let frozen = overlay.freeze().unwrap();
                overlay.rebase(&frozen, fixture.reader(commit(&fixture, &overlay, &frozen))).unwrap();
            }
        });
        while !writer.is_finished() {
            assert!(Overlay::inspect(&fixture.path("vm")).unwrap().unwrap().in_use);
        }
    });
}

#[test]
fn layers_of_a_16_tib_disk_are_committed_across_their_files() {
    let fixture = Fixture::new();
    let overlay = fixture.overlay("vm", fixture.put(b""), MAX_DISK_BYTES);
    let offset = (3 << 40) - 2;
    overlay.write_at(b"edge", offset).unwrap();
    overlay.freeze().unwrap();
    overlay.write_at(b"as", offset + 1).unwrap();
    let frozen = overlay.freeze().unwrap();
    overlay.write_zeroes(0, MAX_DISK_BYTES).unwrap();
    let mut bytes = [0; 4];
    fixture.reader(commit(&fixture, &overlay, &frozen)).read_at(&mut bytes, offset).unwrap();
    assert_eq!(&bytes, b"ease");
}

#[test]
fn a_freeze_that_is_unflushed_lost_or_foreign_is_refused() {
    let fixture = Fixture::new();
    let (base, dir) = (fixture.put(b"base"), fixture.path("vm"));
    let is_refused =
        |frozen| matches!(fixture.store.commit_frozen(&dir, frozen), Err(Error::UnknownFreeze { .. }));
    let overlay = fixture.overlay("vm", base, 4);
    overlay.flush().unwrap();
    let lost = overlay.freeze().unwrap();
    assert!(is_refused(&lost));
    drop(overlay);

    let overlay = Overlay::open(&dir, fixture.reader(base)).unwrap();
    let (frozen, foreign) = (overlay.freeze().unwrap(), fixture.overlay("other", base, 4).freeze().unwrap());
    overlay.flush().unwrap();
    for wrong in [&lost, &foreign] {
        assert!(is_refused(wrong));
        assert!(matches!(overlay.rebase(wrong, fixture.reader(base)), Err(Error::UnknownFreeze { .. })));
    }
    let longer = fixture.reader(fixture.put(b"longer"));
    assert!(matches!(overlay.rebase(&frozen, longer), Err(Error::NotItsCommit { .. })));
    assert_eq!(commit(&fixture, &overlay, &frozen), base);
}

#[test]
fn freezing_past_the_limit_of_layers_is_refused_until_a_rebase() {
    let fixture = Fixture::new();
    let base = fixture.put(b"base");
    let overlay = fixture.overlay("vm", base, 4);
    let last = (1..64).map(|_| overlay.freeze().unwrap()).reduce(|_, later| later).unwrap();
    assert!(matches!(overlay.freeze(), Err(Error::TooManyLayers { limit: 64, .. })));
    overlay.write_at(b"c", 0).unwrap();
    overlay.rebase(&last, fixture.reader(base)).unwrap();
    overlay.freeze().unwrap();
    drop(overlay);
    assert_eq!(contents(&Overlay::open(&fixture.path("vm"), fixture.reader(base)).unwrap()), b"case");
}

#[test]
fn an_overlay_that_lacks_a_layer_is_refused_rather_than_read_without_it() {
    let fixture = Fixture::new();
    let base = fixture.put(b"base");
    for name in ["missing", "blank", "swapped"] {
        let (overlay, dir) = (fixture.overlay(name, base, 4), fixture.path(name));
        overlay.freeze().unwrap();
        overlay.write_at(b"work", 0).unwrap();
        overlay.freeze().unwrap();
        overlay.flush().unwrap();
        drop(overlay);
        match name {
            "missing" => fs::remove_file(dir.join("log.1")).unwrap(),
            "blank" => truncate(&dir.join("log.1"), 0),
            _ => _ = fs::copy(dir.join("log.2"), dir.join("log.1")).unwrap(),
        }
        assert!(matches!(Overlay::open(&dir, fixture.reader(base)), Err(Error::Damaged { .. })), "{name}");
        assert!(matches!(fixture.store.commit(&dir), Err(Error::Damaged { .. })), "{name}");
        assert!(matches!(Overlay::inspect(&dir), Err(Error::Damaged { .. })), "{name}");
    }
}

#[test]
fn a_branch_starts_from_the_freeze_and_outlives_its_parents_writes_rebase_and_removal() {
    let fixture = Fixture::new();
    let mut bytes = noise(1, MIB);
    let parent = fixture.overlay("vm", fixture.put(&bytes), MIB as u64);
    // The first round branches an overlay that is new, and the others one that was rebased.
    let branches = [0, 1, 2].map(|round: u8| {
        for (offset, value) in [(10, round), (5000, round + 10)] {
            parent.freeze().unwrap();
            parent.write_at(&[value; 100], offset as u64).unwrap();
            bytes[offset..][..100].fill(value);
        }
        let frozen = parent.freeze().unwrap();
        parent.write_at(b"later", 20).unwrap();
        let stored = commit(&fixture, &parent, &frozen);

        let name = format!("branch{round}");
        let base = Overlay::branch(&fixture.path("vm"), &frozen, &fixture.path(&name)).unwrap();
        let branch = Overlay::open(&fixture.path(&name), fixture.reader(base)).unwrap();
        branch.write_at(b"own", 30).unwrap();
        let mut expected = bytes.clone();
        expected[30..33].copy_from_slice(b"own");
        parent.rebase(&frozen, fixture.reader(stored)).unwrap();
        bytes[20..25].copy_from_slice(b"later");
        assert_same(&contents(&parent), &bytes);
        (name, branch, expected)
    });
    fs::remove_dir_all(fixture.path("vm")).unwrap();
    for (name, branch, expected) in branches {
        assert_same(&contents(&branch), &expected);
        fixture.assert_holds(fixture.commit(&name, &branch), &expected);
    }
}
