//! The .bdiff format, against a plain model of it.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_diskfile::{DiffFormat, Error};

use crate::fixture::{Fixture, KIB, TIB, mixture, noise};

fn encode(target_len: usize, base_len: usize, ranges: &[(usize, Vec<u8>)]) -> Vec<u8> {
    let table = ranges.iter().flat_map(|(start, data)| [*start, data.len()]);
    let numbers = [target_len, base_len, ranges.len()].into_iter().chain(table);
    let mut file = b"BDIFFv1\0".to_vec();
    file.extend(numbers.flat_map(|number| (number as u64).to_le_bytes()));
    file.resize(file.len().next_multiple_of(4096), 0);
    file.extend(ranges.iter().flat_map(|(_, data)| data));
    file
}

#[test]
fn what_is_written_has_the_exact_layout_with_zeros_as_data() {
    let fixture = Fixture::new();
    let base = noise(1, 32 * KIB);
    let (middle, end) = ([noise(2, 4 * KIB), vec![0; 8 * KIB]].concat(), noise(3, 4 * KIB + 5));
    let target = [&base[..4 * KIB], &middle, &base[16 * KIB..], &[0; 8 * KIB], &end].concat();
    let (file, _) = fixture.diff(&fixture.put(&base), &fixture.put(&target), DiffFormat::Bdiff);
    assert!(file == encode(target.len(), base.len(), &[(4 * KIB, middle), (40 * KIB, end)]));
}

#[test]
fn unaligned_unsorted_and_overlapping_ranges_apply_in_their_order() {
    let fixture = Fixture::new();
    for seed in 0..60 {
        let mut random = StdRng::seed_from_u64(seed);
        let scale = [10 * KIB, 600 * KIB][random.random_range(0..2)];
        let (base, len) = (mixture(seed, random.random_range(0..scale)), random.random_range(0..scale));
        let mut target = base.clone();
        target.resize(len, 0);
        // 254 ranges fill the header's first page exactly.
        let count = [0, 1, 2, 5, 254, 300][random.random_range(0..6)];
        let ranges = Vec::from_iter((0..count).map(|_| {
            let start = random.random_range(0..=len);
            let data = noise(random.random(), random.random_range(0..=(len - start).min(9 * KIB)));
            target[start..][..data.len()].copy_from_slice(&data);
            (start, data)
        }));
        let made = fixture.apply(&encode(len, base.len(), &ranges), Some(&fixture.put(&base))).unwrap();
        fixture.assert_holds(&made, &target);
    }
}

#[test]
fn with_no_base_it_applies_over_zeros_if_its_sizes_are_equal() {
    let fixture = Fixture::new();
    let ranges = [(2, vec![7; 2])];
    fixture.assert_holds(&fixture.apply(&encode(5, 5, &ranges), None).unwrap(), &[0, 0, 7, 7, 0]);
    let attempt = || fixture.apply(&encode(5, 4, &ranges), None);
    let error = fixture.assert_refused(&["a base of 4 bytes", "none was given"], attempt);
    assert!(matches!(error, Error::WrongBase { .. }), "{error:?}");
}

#[test]
fn a_base_of_another_size_is_a_wrong_base() {
    let fixture = Fixture::new();
    let base = fixture.put(b"abc");
    let attempt = || fixture.apply(&encode(3, 4, &[(0, vec![1])]), Some(&base));
    let error = fixture.assert_refused(&["a base of 4 bytes", "of 3 bytes"], attempt);
    assert!(matches!(error, Error::WrongBase { .. }), "{error:?}");
}

#[test]
fn a_file_that_does_not_add_up_is_refused() {
    let fixture = Fixture::new();
    let sound = encode(8 * KIB, 8 * KIB, &[(4 * KIB, noise(1, 4 * KIB))]);
    let with = |at: usize, number: u64| [&sound[..at], &number.to_le_bytes(), &sound[at + 8..]].concat();
    for (file, words) in [
        (sound[..20].to_vec(), "before the end of its header"),
        (sound[..40].to_vec(), "before the end of its table"),
        (sound[..100].to_vec(), "padding"),
        (sound[..sound.len() - 1].to_vec(), "before the end of its data"),
        ([&sound[..], &[0]].concat(), "bytes follow"),
        (with(8, 16 * TIB + 1), "limit of 16 TiB"),
        (with(24, u64::MAX), "before the end of its table"),
        (with(32, 4097), "passes the end"),
        (with(32, u64::MAX), "passes the end"),
        (with(40, u64::MAX), "passes the end"),
    ] {
        fixture.assert_refused(&[words], || fixture.apply(&file, None));
    }
}
