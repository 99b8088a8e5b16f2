//! Overlays and their commits.

use std::fs;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;

use rewarm_blockstore::{BLOCK_SIZE, Error, MAX_DISK_BYTES, Overlay};

use crate::fixture::{Fixture, MIB, assert_same, contents, flip_byte, noise, overwrite, truncate};

#[test]
fn zeroing_part_of_a_block_leaves_its_neighbours_after_a_commit_too() {
    let fixture = Fixture::new();
    let mut bytes = noise(1, 4 * BLOCK_SIZE);
    let overlay = fixture.overlay("vm", fixture.put(&bytes), bytes.len() as u64);
    for (start, len) in [(100, 50), (BLOCK_SIZE + 4000, BLOCK_SIZE + 200)] {
        overlay.write_zeroes(start as u64, len as u64).unwrap();
        bytes[start..][..len].fill(0);
    }
    assert_same(&contents(&overlay), &bytes);
    fixture.assert_holds(fixture.commit("vm", &overlay), &bytes);
}

#[test]
fn a_commit_stores_only_what_changed() {
    let fixture = Fixture::new();
    let base = fixture.put(&noise(2, 8 * MIB));
    let overlay = fixture.overlay("vm", base, 8 * MIB as u64);
    assert_eq!(fixture.commit("vm", &overlay), base);

    overlay.write_at(b"edit", 3 * MIB as u64).unwrap();
    overlay.flush().unwrap();
    let added_bytes = fixture.store.commit(&fixture.path("vm")).unwrap().added_bytes;
    assert!((4096..8192).contains(&added_bytes), "{added_bytes}");
}

#[test]
fn an_overlay_of_16_tib_is_written_at_its_far_ends_and_zeroed_whole() {
    let fixture = Fixture::new();
    let overlay = fixture.overlay("vm", fixture.put(&noise(3, MIB)), MAX_DISK_BYTES);
    let offsets = [(1 << 40) - 2, MAX_DISK_BYTES - 4];
    offsets.iter().for_each(|&offset| overlay.write_at(b"edge", offset).unwrap());
    overlay.write_at(&noise(4, MIB), 0).unwrap();
    let reader = fixture.reader(fixture.commit("vm", &overlay));
    for offset in offsets {
        let mut bytes = [0; 4];
        reader.read_at(&mut bytes, offset).unwrap();
        assert_eq!(&bytes, b"edge");
    }

    overlay.write_zeroes(0, MAX_DISK_BYTES).unwrap();
    let untouched = fixture.overlay("empty", fixture.put(b""), MAX_DISK_BYTES);
    assert_eq!(fixture.commit("vm", &overlay), fixture.commit("empty", &untouched));
    assert!(fixture.path("vm/data.0").metadata().unwrap().blocks() * 512 < 65_536);
}

#[test]
fn threads_that_write_parts_of_the_same_blocks_lose_nothing() {
    let fixture = Fixture::new();
    let overlay = &fixture.overlay("vm", fixture.put(&noise(5, MIB)), MIB as u64);
    let expected = &noise(6, MIB);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for offset in (thread * 1024..MIB).step_by(BLOCK_SIZE) {
                    overlay.write_at(&expected[offset..][..1024], offset as u64).unwrap();
                }
            });
        }
        overlay.flush().unwrap();
    });
    fixture.assert_holds(fixture.commit("vm", overlay), expected);
}

#[test]
fn unflushed_writes_never_resurface_after_reopening() {
    let fixture = Fixture::new();
    let mut bytes = noise(7, 4 * BLOCK_SIZE);
    let base = fixture.put(&bytes);
    let overlay = fixture.overlay("vm", base, bytes.len() as u64);
    overlay.write_at(b"flushed", 0).unwrap();
    overlay.flush().unwrap();
    overlay.write_at(&noise(8, 2 * BLOCK_SIZE), BLOCK_SIZE as u64).unwrap();
    drop(overlay);

    let overlay = Overlay::open(&fixture.path("vm"), fixture.reader(base)).unwrap();
    overlay.write_at(b"later", BLOCK_SIZE as u64).unwrap();
    bytes[..7].copy_from_slice(b"flushed");
    bytes[BLOCK_SIZE..][..5].copy_from_slice(b"later");
    assert_same(&contents(&overlay), &bytes);
    fixture.assert_holds(fixture.commit("vm", &overlay), &bytes);
}

#[test]
fn power_loss_during_a_flush_leaves_each_block_old_or_new() {
    let fixture = Fixture::new();
    let (old, new) = (noise(9, 8 * BLOCK_SIZE), noise(10, 8 * BLOCK_SIZE));
    let block = |number: usize| number * BLOCK_SIZE..(number + 1) * BLOCK_SIZE;
    let base = fixture.put(&old);
    for dropped in 0..8 {
        let name = format!("vm-{dropped}");
        let (overlay, log) =
            (fixture.overlay(&name, base, old.len() as u64), fixture.path(&name).join("log"));
        let write = |number| overlay.write_at(&new[block(number)], block(number).start as u64).unwrap();
        write(0);
        overlay.flush().unwrap();
        let acknowledged = log.metadata().unwrap().len();
        [2, 4, 6].into_iter().for_each(write);
        overlay.flush().unwrap();
        drop(overlay);

        let mut expected = [&new[block(0)], &old[BLOCK_SIZE..]].concat();
        for (record, number) in [(0, 2), (1, 4), (2, 6)] {
            if dropped >> record & 1 == 1 {
                overwrite(&log, acknowledged + 16 * record, &[0; 16]);
            } else {
                expected[block(number)].copy_from_slice(&new[block(number)]);
            }
        }
        overwrite(&log, acknowledged + 48, b"torn");
        assert_same(
            &contents(&Overlay::open(&fixture.path(&name), fixture.reader(base)).unwrap()),
            &expected,
        );
    }
}

#[test]
fn a_damaged_overlay_is_refused_rather_than_read_as_its_base() {
    let fixture = Fixture::new();
    let base = fixture.put(&noise(11, MIB));
    for name in ["header", "record", "data"] {
        let (overlay, dir) = (fixture.overlay(name, base, MIB as u64), fixture.path(name));
        overlay.write_at(b"work", 0).unwrap();
        overlay.flush().unwrap();
        drop(overlay);
        match name {
            "header" => flip_byte(&dir.join("log"), 50),
            "record" => flip_byte(&dir.join("log"), 68),
            _ => truncate(&dir.join("data.0"), 0),
        }
        assert!(matches!(Overlay::open(&dir, fixture.reader(base)), Err(Error::Damaged { .. })), "{name}");
        assert!(matches!(fixture.store.commit(&dir), Err(Error::Damaged { .. })), "{name}");
    }
}

#[test]
fn an_overlay_refuses_another_base_a_second_writer_and_being_created_again() {
    let fixture = Fixture::new();
    let (base, other, dir) = (fixture.put(b"one"), fixture.put(b"two"), fixture.path("vm"));
    let overlay = fixture.overlay("vm", base, 3);
    assert!(matches!(Overlay::open(&dir, fixture.reader(base)), Err(Error::InUse { .. })));
    drop(overlay);
    assert!(matches!(Overlay::open(&dir, fixture.reader(other)), Err(Error::WrongBase { .. })));
    assert!(matches!(Overlay::create(&dir, fixture.reader(base), 3), Err(Error::Io { .. })));
}

#[test]
fn lengths_and_ranges_outside_the_disk_are_refused() {
    let fixture = Fixture::new();
    let base = fixture.put(b"base");
    let create = |len| Overlay::create(&fixture.path("vm"), fixture.reader(base), len);
    assert!(matches!(create(3), Err(Error::SmallerThanBase { .. })));
    assert!(matches!(create(MAX_DISK_BYTES + 1), Err(Error::TooLarge { .. })));
    assert!(!fs::exists(fixture.path("vm")).unwrap());

    let overlay = create(10).unwrap();
    for offset in [9, 11, u64::MAX] {
        let results = [
            fixture.reader(base).read_at(&mut [0; 2], offset),
            overlay.read_at(&mut [0; 2], offset),
            overlay.write_at(&[1; 2], offset),
            overlay.write_zeroes(offset, 2),
        ];
        assert!(results.iter().all(|result| matches!(result, Err(Error::OutOfRange { .. }))), "{results:?}");
    }
    assert_eq!(contents(&overlay), b"base\0\0\0\0\0\0");
}

#[test]
fn data_is_listed_without_holes_or_zeroed_blocks_until_the_visitor_stops() {
    const BLOCK: u64 = BLOCK_SIZE as u64;
    let fixture = Fixture::new();
    let base = [noise(12, 4 * BLOCK_SIZE), vec![0; 4 * BLOCK_SIZE], noise(13, BLOCK_SIZE)].concat();
    let overlay = fixture.overlay("vm", fixture.put(&base), 20 * BLOCK + 7);
    overlay.write_at(&noise(14, 3 * BLOCK_SIZE), 4 * BLOCK).unwrap();
    overlay.freeze().unwrap();
    overlay.write_zeroes(BLOCK, BLOCK).unwrap();
    overlay.write_zeroes(6 * BLOCK, BLOCK).unwrap();
    overlay.write_at(b"end", 20 * BLOCK + 4).unwrap();
    let list = |bytes, limit| {
        let mut parts = Vec::new();
        let result = overlay.for_each_data(bytes, &mut |part| {
            parts.push(part);
            if parts.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        result.map(|()| parts)
    };
    let all = [0..BLOCK, 2 * BLOCK..6 * BLOCK, 8 * BLOCK..9 * BLOCK, 20 * BLOCK..overlay.len()];
    for limit in 1..=4 {
        assert_eq!(list(0..overlay.len(), limit).unwrap(), all[..limit]);
    }
    assert_eq!(list(5..5 * BLOCK + 1, 9).unwrap(), [5..BLOCK, 2 * BLOCK..5 * BLOCK + 1]);
    assert!(matches!(list(0..overlay.len() + 1, 9), Err(Error::OutOfRange { .. })));
}

#[test]
fn inspecting_tells_what_was_flushed_and_whether_a_writer_has_it() {
    let fixture = Fixture::new();
    let (base, dir) = (fixture.put(b"base"), fixture.path("vm"));
    let inspect =
        || Overlay::inspect(&dir).unwrap().map(|info| (info.base, info.len, info.changed_bytes, info.in_use));
    assert_eq!(inspect(), None);
    let overlay = fixture.overlay("vm", base, 100_000);
    overlay.write_at(b"two blocks", 4090).unwrap();
    assert_eq!(inspect(), Some((base, 100_000, 0, true)));
    overlay.flush().unwrap();
    drop(overlay);
    assert_eq!(inspect(), Some((base, 100_000, 8192, false)));
}

#[test]
fn inspecting_never_makes_an_opener_fail() {
    let fixture = Fixture::new();
    let (base, dir) = (fixture.put(b"base"), fixture.path("vm"));
    drop(fixture.overlay("vm", base, 4));
    std::thread::scope(|scope| {
        let opener =
            scope.spawn(|| (0..2000).for_each(|_| drop(Overlay::open(&dir, fixture.reader(base)).unwrap())));
        while !opener.is_finished() {
            assert_eq!(Overlay::inspect(&dir).unwrap().unwrap().base, base);
        }
    });
}

#[test]
fn what_a_crash_left_before_the_first_flush_is_no_overlay_and_is_replaced() {
    let fixture = Fixture::new();
    let base = fixture.put(b"base");
    for name in ["missing", "empty", "zeroed"] {
        let (overlay, dir) = (fixture.overlay(name, base, 4), fixture.path(name));
        overlay.write_at(b"lost", 0).unwrap();
        overlay.flush().unwrap();
        drop(overlay);
        match name {
            "missing" => fs::remove_file(dir.join("log")).unwrap(),
            "empty" => truncate(&dir.join("log"), 0),
            _ => overwrite(&dir.join("log"), 0, &[0; 64]),
        }
        assert_eq!(Overlay::inspect(&dir).unwrap(), None);
        assert_eq!(fixture.commit(name, &fixture.overlay(name, base, 4)), base);
    }
}
