//! Verification, the rebuilding of the index, usage, and the cache's budget.

use std::fs;

use rewarm_blockstore::{BLOCK_SIZE, ManifestId, Meter};

use crate::fixture::{Fixture, MIB, assert_same, flip_byte, list, memory, noise, overwrite, truncate};

impl Fixture {
    /// Those of `ids` that a verification finds damaged, with their lost bytes.
    pub(crate) fn damaged(&self, ids: &[ManifestId]) -> Vec<(ManifestId, usize)> {
        let pins: Vec<_> = ids.iter().map(|&id| self.store.pin(id).unwrap()).collect();
        let verified = self.store.verify(&pins, &Meter::default()).unwrap();
        verified.damage.iter().map(|damage| (damage.manifest, damage.lost_bytes as usize)).collect()
    }
}

#[test]
fn verify_names_exactly_the_manifests_that_hold_a_bad_frame_and_an_import_and_gc_remove_it() {
    let fixture = Fixture::new();
    let bytes = noise(1, 2 * MIB);
    let ids = [&bytes[..], &bytes[..MIB], &bytes[MIB..]].map(|bytes| fixture.put(bytes));
    assert_eq!(fixture.damaged(&ids), []);
    let pack = fixture.packs().pop().unwrap();
    flip_byte(&pack, 100_000);
    assert_eq!(fixture.damaged(&ids), [(ids[0], 16 * BLOCK_SIZE), (ids[1], 16 * BLOCK_SIZE)]);

    fixture.collect(&ids);
    assert!(pack.exists(), "what is intact in it must stay");
    fixture.put(&bytes[..MIB]);
    assert_eq!(fixture.damaged(&ids), []);
    fixture.collect(&ids);
    assert!(!pack.exists() && !pack.with_extension("damaged").exists());
    assert_eq!(fixture.damaged(&ids), []);
    fixture.assert_holds(ids[0], &bytes);
}

#[test]
fn verify_finds_a_truncated_pack_a_missing_pack_and_a_bad_node() {
    for case in 0..3 {
        let fixture = Fixture::new();
        let id = fixture.put(&noise(2, MIB));
        let [nodes, blocks] = <[_; 2]>::try_from(fixture.packs()).unwrap();
        match case {
            0 => truncate(&blocks, blocks.metadata().unwrap().len() - 1),
            1 => fs::remove_file(&blocks).unwrap(),
            _ => flip_byte(&nodes, 100),
        }
        assert_eq!(fixture.damaged(&[id]), [(id, [16 * BLOCK_SIZE, MIB, 0][case])]);
        fixture.put(&noise(2, MIB));
        assert_eq!(fixture.damaged(&[id]), []);
    }
}

#[test]
fn a_missing_index_is_rebuilt_on_first_use_with_its_deduplication() {
    let fixture = Fixture::new();
    let bytes = memory(3, 6 * MIB);
    let ids = [&bytes[..], &bytes[BLOCK_SIZE..]].map(|bytes| fixture.put(bytes));
    let fixture = fixture.reopen(|dir| fs::remove_dir_all(dir.join("store/index")).unwrap());
    fixture.collect(&ids);
    fixture.assert_holds(ids[0], &bytes);
    fixture.assert_holds(ids[1], &bytes[BLOCK_SIZE..]);
    assert_eq!(fixture.store.ingest_bytes(&bytes).unwrap().added_bytes, 0);
}

#[test]
fn a_corrupt_index_is_an_error_until_it_is_rebuilt() {
    let fixture = Fixture::new();
    let bytes = noise(4, 20 * MIB);
    let id = fixture.put(&bytes);
    let fixture = fixture.reopen(|dir| {
        let tables = list(&dir.join("store/index"))
            .into_iter()
            .filter(|file| file.extension() == Some("sst".as_ref()));
        tables.for_each(|table| truncate(&table, 100));
    });
    assert!(fixture.store.read_all(id).unwrap_err().to_string().contains("the index"));
    assert!(fixture.store.collect(|| Ok(vec![id]), &Meter::default()).is_err());
    fixture.store.rebuild_index().unwrap();
    fixture.assert_holds(id, &bytes);
}

#[test]
fn rebuilding_the_index_gets_past_a_frame_whose_header_is_gone() {
    let fixture = Fixture::new();
    let bytes = noise(5, MIB);
    let id = fixture.put(&bytes);
    overwrite(&fixture.packs().pop().unwrap(), 32, &[0xFF; 64]);
    fixture.store.rebuild_index().unwrap();
    assert_eq!(fixture.damaged(&[id]), [(id, 16 * BLOCK_SIZE)]);
    let mut rest = vec![0; MIB - 16 * BLOCK_SIZE];
    fixture.reader(id).read_at(&mut rest, 16 * BLOCK_SIZE as u64).unwrap();
    assert_same(&rest, &bytes[16 * BLOCK_SIZE..]);
}

#[test]
fn usage_tells_what_is_shared_from_what_removal_would_free() {
    let fixture = Fixture::new();
    let (shared, own) = (noise(6, 3 * MIB), noise(7, MIB));
    let first = [&shared[..], &shared, &[0; MIB]].concat();
    let owners =
        [first, [shared, own].concat()].map(|bytes| vec![fixture.store.ingest_bytes(&bytes).unwrap().pin]);
    let in_mib = |usage: rewarm_blockstore::Usage| {
        [usage.logical_bytes, usage.unique_bytes, usage.stored_bytes, usage.exclusive_bytes]
            .map(|bytes| bytes as usize / MIB)
    };
    let usage: Vec<_> = fixture.store.usage(&owners).into_iter().map(Result::unwrap).collect();
    assert_eq!([in_mib(usage[0]), in_mib(usage[1])], [[7, 3, 3, 0], [4, 4, 4, 1]]);

    let [first, second] = owners;
    drop(second);
    let freed = fixture.collect(&[first[0].manifest()]).freed_bytes;
    assert!(freed.abs_diff(usage[1].exclusive_bytes) < 1000, "{freed} and {usage:?}");
}

#[test]
fn the_cache_drops_what_was_used_longest_ago() {
    let fixture = Fixture::new();
    let ids = [8, 9, 10].map(|seed| fixture.put(&noise(seed, MIB)));
    let paths = ids.map(|id| fixture.store.materialize(id).unwrap());
    let long_ago = std::time::SystemTime::UNIX_EPOCH;
    for path in &paths {
        let times = fs::FileTimes::new().set_accessed(long_ago).set_modified(long_ago);
        fs::File::open(path).unwrap().set_times(times).unwrap();
    }
    fixture.store.materialize(ids[0]).unwrap();
    fixture.store.materialize(ids[2]).unwrap();
    assert_eq!(fixture.store.trim_cache(4 * MIB as u64).unwrap(), 0);
    assert_eq!(fixture.store.trim_cache(5 * MIB as u64 / 2).unwrap(), MIB as u64);
    assert_eq!(paths.map(|path| path.exists()), [true, false, true]);
    fixture.assert_holds(ids[1], &noise(9, MIB));
}
