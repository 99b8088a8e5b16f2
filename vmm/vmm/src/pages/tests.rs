//! Captures of a private mapping, against a plain copy of it. None of this needs a guest.

use std::fs::File;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_blockstore::{Pin, Store};
use vm_memory::{FileOffset, MmapRegion};

use super::*;

const PAGES: usize = 4096;
const HALF_BYTES: usize = PAGES / 2 * PAGE_BYTES;

/// Two regions of one file, as above and below the device hole.
struct Guest {
    mappings: [MmapRegion; 2],
    discarded: Discarded,
    pages: Pages,
}

impl Guest {
    fn restore(owner: Owner, file: &File, changes: &Changes) -> Self {
        let mappings = [0, HALF_BYTES as u64].map(|start| {
            let source = FileOffset::new(file.try_clone().unwrap(), start);
            MmapRegion::build(Some(source), HALF_BYTES, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE)
                .unwrap()
        });
        let regions = mappings.iter().map(|mapping: &MmapRegion| {
            let start = mapping.file_offset().unwrap().start();
            Region { bytes: start..start + HALF_BYTES as u64, address: mapping.as_ptr() as u64 }
        });
        let discarded = Discarded::default();
        let mut pages = Pages::new(owner, regions.collect(), Arc::clone(&discarded));
        pages.apply(changes).unwrap();
        Self { mappings, discarded, pages }
    }

    fn page(&self, number: usize) -> *mut u8 {
        self.mappings[number / (PAGES / 2)].as_ptr().wrapping_add(number % (PAGES / 2) * PAGE_BYTES)
    }

    fn write(&self, numbers: Range<usize>, value: u8) {
        // SAFETY: the pages are mapped.
        numbers.for_each(|number| unsafe { self.page(number).write_bytes(value, PAGE_BYTES) });
    }

    fn discard(&self, number: usize) {
        // SAFETY: the page is mapped.
        unsafe { clear(self.page(number), PAGE_BYTES) }.unwrap();
        let start = (number * PAGE_BYTES) as u64;
        self.discarded.lock().unwrap().insert(start..start + PAGE_BYTES as u64);
    }

    fn dump(&self) -> Vec<u8> {
        // SAFETY: each is mapped, and nothing writes to it meanwhile.
        self.mappings
            .each_ref()
            .map(|half| unsafe { std::slice::from_raw_parts(half.as_ptr(), HALF_BYTES) })
            .concat()
    }

    fn capture(&mut self) -> Delta {
        self.capture_within(MAX_CAPTURE_IN_MEMORY_BYTES, |_| {}).0
    }

    /// Also says whether the capture is in memory. `meanwhile` runs once it is prepared.
    fn capture_within(&mut self, max_in_memory_bytes: u64, meanwhile: impl FnOnce(&Self)) -> (Delta, bool) {
        let both = [crate::memory_file("delta").unwrap(), tempfile::tempfile().unwrap()];
        let [in_memory, on_disk] = both.each_ref().map(|file| file.try_clone().unwrap());
        let mut buffer =
            self.pages.prepare(CaptureFiles { in_memory, on_disk, max_in_memory_bytes }).unwrap();
        meanwhile(self);
        self.pages.capture(&mut buffer).unwrap();
        buffer.finish().unwrap();
        let [in_memory, on_disk] = both;
        let is_in_memory = in_memory.metadata().unwrap().len() > 0;
        let filled = if is_in_memory { in_memory } else { on_disk };
        (Delta::open(filled, 2 * HALF_BYTES as u64).unwrap(), is_in_memory)
    }
}

fn image() -> (tempfile::TempDir, Store, Pin, File) {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let image = store.ingest_bytes(&vec![1; 2 * HALF_BYTES]).unwrap().pin;
    let file = File::open(store.materialize(image.manifest()).unwrap()).unwrap();
    (directory, store, image, file)
}

#[test]
fn a_snapshot_equals_a_full_dump_through_any_mix_of_lost_captures_forks_and_restores() {
    let (_directory, store, image, file) = image();
    // A process may reach itself as it would its child.
    for (seed, owner) in [Owner::Own, Owner::Child(rustix::process::getpid())].into_iter().enumerate() {
        let mut random = StdRng::seed_from_u64(seed as u64);
        let (mut guest, mut origin) = (Guest::restore(owner, &file, &Changes::default()), image.clone());
        for step in 0..40 {
            for _ in 0..20 {
                let first = random.random_range(0..PAGES);
                guest.write(first..PAGES.min(first + random.random_range(1..30)), random.random_range(0..4));
                guest.discard(random.random_range(0..PAGES));
            }
            guest.write(PAGES / 2 - 10..PAGES / 2 + 10, step);
            let (delta, dump) = (guest.capture(), guest.dump());
            let stored = store.ingest_delta(&origin, &delta).unwrap().pin;
            assert!(store.read_all(stored.manifest()).unwrap() == dump, "seed {seed}, step {step}");
            let restore = |origin, captured| {
                let stored = store.delta(&image, origin, u64::MAX).unwrap();
                Guest::restore(owner, &file, &Changes { stored, captured })
            };
            match random.random_range(0..4) {
                0 => {}
                1 => guest = restore(&origin, Some(delta)),
                2 => (guest, origin) = (restore(&stored, None), stored.clone()),
                _ => {
                    guest.pages.settle();
                    origin = stored.clone();
                }
            }
            assert!(guest.dump() == dump, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn with_write_protection_a_capture_holds_only_what_changed_since_the_last_was_settled() {
    let (_directory, _store, _image, file) = image();
    let mut guest = Guest::restore(Owner::Own, &file, &Changes::default());
    let pages = |delta: Delta| -> Vec<_> {
        delta.written().iter().map(|(range, _)| (range.start / 4096, range.end / 4096)).collect()
    };
    guest.write(10..20, 2);
    assert_eq!(pages(guest.capture()), [(10, 20)]);
    guest.pages.settle();
    guest.write(15..16, 3);
    guest.write(3000..3001, 3);
    let first = if Protection::new().is_ok() { (15, 16) } else { (10, 20) };
    assert_eq!(pages(guest.capture()), [first, (3000, 3001)]);
}

#[test]
fn captures_stay_exact_in_huge_pages() {
    let (_directory, store, mut origin, file) = image();
    let mut guest = Guest::restore(Owner::Own, &file, &Changes::default());
    // SAFETY: the second region is mapped.
    unsafe { clear(guest.page(PAGES / 2), HALF_BYTES) }.unwrap();
    guest.discarded.lock().unwrap().insert(HALF_BYTES as u64..2 * HALF_BYTES as u64);
    let mut random = StdRng::seed_from_u64(5);
    for step in 0..12 {
        let first = random.random_range(PAGES / 2..PAGES - 3);
        guest.write(first..first + 3, step % 3);
        origin = store.ingest_delta(&origin, &guest.capture()).unwrap().pin;
        assert!(store.read_all(origin.manifest()).unwrap() == guest.dump(), "step {step}");
        guest.pages.settle();
    }
}

#[test]
fn reading_pagemap_finds_the_written_pages_and_not_those_only_read() {
    let (_directory, _store, _image, file) = image();
    let guest = Guest::restore(Owner::Own, &file, &Changes::default());
    guest.dump();
    guest.write(PAGES / 2 - 1..PAGES / 2 + 2, 2);
    let (scanner, mut found) = (Scanner::open(Owner::Own).unwrap(), RangeSet::new());
    for region in &guest.pages.regions {
        scanner.by_reading(region, &mut |range| found.insert(range)).unwrap();
    }
    let middle = HALF_BYTES as u64;
    assert_eq!(found, RangeSet::from_iter(std::iter::once(middle - 4096..middle + 2 * 4096)));
}

#[test]
fn a_capture_past_its_bound_is_on_disk_and_as_exact_even_if_it_grew_after_it_was_prepared() {
    const BOUND: u64 = 4 << 20;
    let (_directory, store, image, file) = image();
    for owner in [Owner::Own, Owner::Child(rustix::process::getpid())] {
        for (before, meanwhile, is_small) in [(100, 100, true), (3000, 0, false), (10, 3000, false)] {
            let mut guest = Guest::restore(owner, &file, &Changes::default());
            let write = |guest: &Guest, count| {
                (0..count)
                    .filter(|page| page % 300 != 7)
                    .for_each(|page| guest.write(page..page + 1, u8::try_from(page % 251).unwrap()));
            };
            write(&guest, before);
            let (delta, is_in_memory) = guest.capture_within(BOUND, |guest| write(guest, meanwhile));
            assert_eq!(is_in_memory, is_small, "{before} and {meanwhile} pages");
            let stored = store.ingest_delta(&image, &delta).unwrap().pin;
            assert!(
                store.read_all(stored.manifest()).unwrap() == guest.dump(),
                "{before} and {meanwhile} pages"
            );
        }
    }
}

#[test]
fn lazy_memory_equals_the_stored_one_and_keeps_what_is_written_while_its_file_is_mapped() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let mut expected = vec![0; 2 * HALF_BYTES];
    let mut random = StdRng::seed_from_u64(7);
    random.fill(&mut expected[..3 << 20]);
    random.fill(&mut expected[HALF_BYTES - 9000..HALF_BYTES + (1 << 20)]);
    let image = store.ingest_bytes(&expected).unwrap().pin;
    let file = File::open(store.materialize(image.manifest()).unwrap()).unwrap();

    let mut guest = Guest::restore(Owner::Own, &file, &Changes::default());
    for first in [0, PAGES / 2] {
        // SAFETY: the region is mapped.
        unsafe { clear(guest.page(first), HALF_BYTES) }.unwrap();
    }
    let userfault = Userfault::unprivileged(0).unwrap();
    let regions = guest.pages.regions.clone();
    let source = Source::new(userfault, store.reader(&image).unwrap(), regions, Missing::default()).unwrap();
    let lazy = Lazy::start(Arc::new(source)).unwrap();

    let mut write = |guest: &Guest, expected: &mut [u8], count| {
        for _ in 0..count {
            let (page, value) = (random.random_range(0..PAGES), random.random());
            // SAFETY: the page is mapped.
            unsafe { guest.page(page).add(5).write_volatile(value) };
            expected[page * PAGE_BYTES + 5] = value;
        }
    };
    let assert_captured = |guest: &mut Guest, expected: &[u8]| {
        let stored = store.ingest_delta(&image, &guest.capture()).unwrap().pin;
        assert!(store.read_all(stored.manifest()).unwrap() == expected);
    };
    write(&guest, &mut expected, 20);
    assert_captured(&mut guest, &expected);
    std::thread::scope(|scope| {
        scope.spawn(|| lazy.map(&file).unwrap());
        write(&guest, &mut expected, 60);
    });
    lazy.stop();
    write(&guest, &mut expected, 20);
    assert_captured(&mut guest, &expected);
    assert!(guest.dump() == expected);
}
