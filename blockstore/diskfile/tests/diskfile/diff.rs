//! What holds for diffs of both formats, and what only our own promises.

use std::fs;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_blockstore::Meter;
use rewarm_diskfile::{DiffFormat, Error, Input};

use crate::fixture::{Fixture, KIB, MIB, TIB, almost_zeros, mixture, noise, scribble};

const FORMATS: [DiffFormat; 2] = [DiffFormat::Rewarm, DiffFormat::Bdiff];

/// Sends diffs to a store that never saw the target, and checks their counts against the plain bytes.
#[track_caller]
fn assert_round_trip(sender: &Fixture, receiver: &Fixture, base: &[u8], target: &[u8]) {
    let mut padded = base.to_vec();
    padded.resize(target.len().next_multiple_of(4 * KIB), 0);
    let (mut changed, mut zeroed) = (0, 0);
    for (new, old) in target.chunks(4 * KIB).zip(padded.chunks(4 * KIB)) {
        let is_zeros = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
        if !old.starts_with(new) || !is_zeros(&old[new.len()..]) {
            *if is_zeros(new) { &mut zeroed } else { &mut changed } += new.len() as u64;
        }
    }
    let (from, to, received) = (sender.put(base), sender.put(target), receiver.put(base));
    for format in FORMATS {
        let (file, diffed) = sender.diff(&from, &to, format);
        assert_eq!((diffed.changed_bytes, diffed.zeroed_bytes), (changed, zeroed));
        let made = receiver.apply(&file, Some(&received)).unwrap();
        receiver.assert_holds(&made, target);
        assert_eq!(made.manifest, to.manifest());
    }
}

#[test]
fn random_changes_round_trip() {
    let (sender, receiver) = (Fixture::new(), Fixture::new());
    for seed in 0..40 {
        let mut random = StdRng::seed_from_u64(seed);
        let scale = [20 * KIB, 600 * KIB, 3 * MIB][random.random_range(0..3)];
        let base = mixture(seed, random.random_range(0..scale));
        let mut target = base.clone();
        if random.random() {
            target.resize(random.random_range(0..scale), 0);
        }
        for _ in 0..random.random_range(0..12) {
            let start = random.random_range(0..=target.len());
            let end = target.len().min(start + random.random_range(0..scale / 4));
            scribble(&mut random, &mut target[start..end]);
        }
        assert_round_trip(&sender, &receiver, &base, &target);
    }
}

#[test]
fn growing_and_shrinking_between_odd_lengths_is_exact() {
    let (sender, receiver) = (Fixture::new(), Fixture::new());
    let (bytes, lengths) = (noise(1, 4097), [0, 1, 511, 513, 4096, 4097]);
    for base_len in lengths {
        for len in lengths {
            assert_round_trip(&sender, &receiver, &bytes[..base_len], &bytes[..len]);
        }
        assert_round_trip(&sender, &receiver, &bytes[..base_len], &[0; 513]);
    }
    // The last block keeps its name although the cut passes through it.
    assert_round_trip(&sender, &receiver, &almost_zeros(), &almost_zeros()[..100]);
}

#[test]
fn almost_zero_blocks_survive_and_zeroed_data_does_not() {
    let (sender, receiver) = (Fixture::new(), Fixture::new());
    for base in [vec![0; 24 * KIB], vec![0xFF; 24 * KIB]] {
        assert_round_trip(&sender, &receiver, &base, &almost_zeros());
        assert_round_trip(&sender, &receiver, &almost_zeros(), &base);
    }
}

#[test]
fn a_change_of_many_batches_round_trips() {
    assert_round_trip(&Fixture::new(), &Fixture::new(), &mixture(1, 20 * MIB), &mixture(2, 36 * MIB + 1));
}

#[test]
fn our_diff_compresses_data_and_spends_one_record_on_zeros() {
    let fixture = Fixture::new();
    let (text, zeros) = (fixture.put(&b"some text ".repeat(2 * MIB)), fixture.put(&vec![0; 20 * MIB]));
    assert!(fixture.diff(&zeros, &text, DiffFormat::Rewarm).0.len() < 20 * KIB);
    let (file, diffed) = fixture.diff(&text, &zeros, DiffFormat::Rewarm);
    assert_eq!((file.len(), diffed.zeroed_bytes), (128 + 9 + 32, 20 * MIB as u64));
    assert_eq!(fixture.apply(&file, None).unwrap().manifest, zeros.manifest());
}

#[test]
fn diff_and_apply_touch_nothing_that_did_not_change() {
    let fixture = Fixture::new();
    // Most of the disk is lost, its tree too, so any walk or read of the whole would fail.
    let shared = noise(1, 16 * MIB);
    fixture.put(&shared);
    let lost = fixture.list("store/packs");
    fixture.write("shared", &shared);
    fixture.sh("qemu-img create -f qcow2 -b shared -F raw disk 16T");
    let change = |pattern: u8| {
        fixture.sh(&format!("qemu-io -f qcow2 disk -c 'write -P {pattern} {} 4k'", 16 * TIB - 4096));
        fixture.import("disk").unwrap().pin
    };
    let (base, target) = (change(1), change(2));
    lost.iter().for_each(|pack| fs::write(pack, b"").unwrap());
    assert!(fixture.store.reader(&base).and_then(|reader| reader.read_at(&mut [0], 0)).is_err());

    for format in FORMATS {
        let (file, diffed) = fixture.diff(&base, &target, format);
        assert_eq!((diffed.changed_bytes, diffed.zeroed_bytes), (4096, 0));
        assert_eq!(fixture.apply(&file, Some(&base)).unwrap().manifest, target.manifest());
    }
}

#[test]
fn our_diff_finds_its_base_and_needs_none_for_zeros() {
    let (sender, receiver) = (Fixture::new(), Fixture::new());
    let (first, second) = (mixture(1, MIB), mixture(2, MIB));
    let disks = [&vec![0; 5000], &first, &second].map(|bytes| sender.put(bytes));
    let mut made = Vec::new();
    for (pair, expected) in disks.windows(2).zip([&first, &second]) {
        receiver.write("diff", &sender.diff(&pair[0], &pair[1], DiffFormat::Rewarm).0);
        let input = Input::Path(&receiver.path("diff"));
        made.push(rewarm_diskfile::apply(&receiver.store, input, None, &Meter::default()).unwrap());
        receiver.assert_holds(made.last().unwrap(), expected);
    }
}

#[test]
fn a_wrong_or_absent_base_is_refused_by_name() {
    let (sender, receiver) = (Fixture::new(), Fixture::new());
    let base = sender.put(&noise(1, 8 * KIB));
    let (file, _) = sender.diff(&base, &sender.put(&noise(2, 8 * KIB)), DiffFormat::Rewarm);
    let other = receiver.put(&noise(3, 8 * KIB));
    let (needed, given) = (base.manifest().to_string(), other.manifest().to_string());
    for error in [
        receiver.assert_refused(&[&needed, &given], || receiver.apply(&file, Some(&other))),
        receiver.assert_refused(&[&needed, "not in the store"], || receiver.apply(&file, None)),
    ] {
        assert!(matches!(error, Error::WrongBase { .. }), "{error:?}");
    }
}

/// A small diff with zeros and data, and a store that has its base but not its target.
fn small_diff() -> (Fixture, Vec<u8>) {
    let (sender, receiver) = (Fixture::new(), Fixture::new());
    let (base, target) = ([1; 12 * KIB], [[0; 4 * KIB], [1; 4 * KIB], [2; 4 * KIB]].concat());
    receiver.put(&base);
    (receiver, sender.diff(&sender.put(&base), &sender.put(&target), DiffFormat::Rewarm).0)
}

#[test]
fn every_cut_and_flipped_byte_and_any_trailing_one_is_found_before_anything_is_stored() {
    let (fixture, sound) = small_diff();
    for at in 0..sound.len() {
        let words = if at < 8 { "is not a rewarm diff" } else { "is truncated" };
        fixture.assert_refused(&[words], || fixture.apply(&sound[..at], None));
        for bit in [1, 0x80] {
            let mut flipped = sound.clone();
            flipped[at] ^= bit;
            let error = fixture.assert_refused(&["the input"], || fixture.apply(&flipped, None));
            assert!(!matches!(error, Error::WrongBase { .. } | Error::WrongResult { .. }), "{error}");
        }
    }
    fixture.assert_refused(&["bytes follow"], || fixture.apply(&[&sound[..], &[0]].concat(), None));
    assert!(fixture.apply(&sound, None).unwrap().added_bytes > 0);
}

#[test]
fn a_newer_version_is_refused_before_anything_else_is_judged() {
    let fixture = Fixture::new();
    fixture.assert_refused(&["newer rewarm", "version 2"], || fixture.apply(b"RWRMDIFF\x02\0\0\0", None));
}

#[test]
fn a_forged_diff_with_good_checksums_is_refused() {
    let (fixture, sound) = small_diff();
    let forge = |at: usize, byte: u8| {
        let mut forged = sound.clone();
        forged[at] = byte;
        for end in [96, sound.len() - 32] {
            let checksum = blake3::hash(&forged[..end]);
            forged[end..][..32].copy_from_slice(checksum.as_bytes());
        }
        fixture.apply(&forged, None)
    };
    for (at, byte, words) in [
        (90, 1, "limit of 16 TiB"),
        (95, 1, "over the limit"),
        (128, 2, "a range is malformed"),
        (133, 2, "a range is malformed"),
        (142, 3, "a range is malformed"),
        (149, 1, "a chunk's length"),
        (150, 0, "does not decode"),
    ] {
        fixture.assert_refused(&[words], || forge(at, byte));
    }
    assert!(matches!(forge(133, 1), Err(Error::WrongResult { .. })));
}

#[test]
fn a_diff_stops_when_its_output_fails_or_it_is_cancelled() {
    let fixture = Fixture::new();
    let (base, target) = (fixture.put(b""), fixture.put(&noise(1, MIB)));
    for format in FORMATS {
        let meter = Meter::default();
        let attempt = || {
            let mut output = &mut [0; 8 * KIB][..];
            rewarm_diskfile::diff(&fixture.store, &base, &target, format, &mut output, &meter)
        };
        assert!(matches!(attempt(), Err(Error::Write { .. })));
        meter.cancel();
        assert!(matches!(attempt(), Err(Error::Store(rewarm_blockstore::Error::Cancelled))));
    }
}
