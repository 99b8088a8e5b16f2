//! Freeing what no name at a remote needs, beside all else that uses the remote.

use std::fs::{self, File};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_blockstore::remote::Swept;
use rewarm_blockstore::{BLOCK_SIZE, Error, ManifestId, Meter, Pin, Result};
use serde_json::json;

use crate::fixture::{Far, MIB, Near, assert_about, assert_fails, flip_middle, noise};

contract![
    what_no_name_needs_goes_and_the_rest_stays,
    a_pack_can_be_read_but_not_built_on_until_its_grace_is_over,
    a_push_whose_packs_were_taken_publishes_nothing_until_it_is_repeated,
    a_name_that_the_first_release_published_late_gets_its_packs_back,
    the_next_run_finishes_after_a_crash_at_any_step,
    nothing_goes_while_a_name_cannot_be_read,
    a_lazy_disk_of_the_collecting_store_keeps_its_packs,
    a_few_lasting_blocks_do_not_keep_a_pack_for_ever,
];

const NO_GRACE: Duration = Duration::ZERO;
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

fn collect(far: &Far, grace: Duration) -> Result<Swept> {
    Near::new().collect_remote(&far.remote, grace, &Meter::default())
}

/// Freed, waiting and live, in whole MiB.
fn sweep(far: &Far, grace: Duration) -> [u64; 3] {
    let swept = collect(far, grace).unwrap();
    [swept.freed_bytes, swept.waiting_bytes, swept.live_bytes].map(|bytes| bytes / MIB as u64)
}

/// S3 gives its time in whole seconds.
fn outwait_a_second() {
    sleep(2 * SECOND + Duration::from_millis(100));
}

fn publish(far: &Far, name: &str, id: ManifestId) -> Result<()> {
    far.remote.publish(name, &json!(0), &[id], far.remote.record(name)?.as_ref())
}

fn name(far: &Far, name: &str, bytes: &[u8]) -> ManifestId {
    let id = far.seed(bytes);
    publish(far, name, id).unwrap();
    id
}

#[track_caller]
fn assert_whole(far: &Far, name: &str, bytes: &[u8]) {
    let (near, id) = (Near::new(), far.remote.record(name).unwrap().unwrap().manifests[0]);
    near.fetch(far, id).unwrap();
    near.assert_holds(id, bytes);
}

fn what_no_name_needs_goes_and_the_rest_stays(far: &Far) {
    let (shared, current) = (noise(1, 2 * MIB), noise(2, MIB));
    name(far, "a", &shared);
    name(far, "b", &shared);
    name(far, "a", &noise(3, 4 * MIB));
    name(far, "a", &current);
    far.seed(&noise(4, MIB));
    for stranger in ["packs/notes.txt", "packs/+000000000000001.pack", "names/.hidden", "fleet/objects/1"] {
        far.put(stranger, vec![1]);
    }

    assert_eq!(
        [sweep(far, HOUR), sweep(far, NO_GRACE), sweep(far, NO_GRACE)],
        [[0, 5, 3], [5, 0, 3], [0, 0, 3]]
    );
    // Two names with a pack of blocks and one of nodes, each with its listing.
    assert_eq!(
        ["packs", "unneeded", "fleet/objects"].map(|folder| far.list(folder, "").len()),
        [8 + 2, 0, 1]
    );
    assert_whole(far, "a", &current);
    assert_whole(far, "b", &shared);
}

fn a_pack_can_be_read_but_not_built_on_until_its_grace_is_over(far: &Far) {
    let bytes = noise(1, MIB);
    let old = name(far, "a", &bytes);
    name(far, "a", b"new");
    outwait_a_second();
    assert_eq!([sweep(far, SECOND), sweep(far, HOUR)], [[0, 1, 0]; 2]);
    // The first release builds on every pack that has a listing.
    assert_eq!([far.list("packs", ".pack").len(), far.list("packs", ".listing").len()], [4, 2]);

    let (whole, lazy) = (Near::new(), Near::new());
    lazy.use_credentials(&far.credentials);
    whole.fetch(far, old).unwrap();
    lazy.fetch_lazily(far, old).unwrap();
    [&whole, &lazy].into_iter().for_each(|near| near.assert_holds(old, &bytes));
    assert_about(whole.send(far, &whole.put(&bytes)), MIB, MIB);
    publish(far, "b", old).unwrap();

    outwait_a_second();
    assert_eq!(sweep(far, SECOND), [1, 0, 1]);
    assert_whole(far, "b", &bytes);
}

fn a_push_whose_packs_were_taken_publishes_nothing_until_it_is_repeated(far: &Far) {
    let (near, bytes) = (Near::new(), noise(1, MIB));
    name(far, "other", b"other");
    let pin = near.put(&bytes);
    near.send(far, &pin);
    assert_eq!(sweep(far, HOUR), [0, 1, 0]);
    assert_eq!(near.send(far, &pin).bytes, 0, "a young pack is left alone");

    assert_eq!(sweep(far, NO_GRACE), [1, 0, 0]);
    assert!(matches!(publish(far, "a", pin.manifest()), Err(Error::RemoteCollected { .. })));
    assert_eq!(far.remote.record("a").unwrap(), None);
    near.send(far, &pin);
    publish(far, "a", pin.manifest()).unwrap();
    assert_whole(far, "a", &bytes);
}

fn a_name_that_the_first_release_published_late_gets_its_packs_back(far: &Far) {
    let (bytes, revision) = (noise(1, MIB), "names/a/0000000000000001");
    name(far, "other", b"other");
    name(far, "a", &bytes);
    // That release writes its revision with no look at the packs, however long ago it chose them.
    let (record, listings) = (far.get(revision), far.list("packs", ".listing").len());
    far.delete(revision);
    outwait_a_second();
    assert_eq!(sweep(far, SECOND), [0, 1, 0]);
    far.put(revision, record);
    assert_whole(far, "a", &bytes);

    assert_eq!(sweep(far, NO_GRACE), [0, 0, 1]);
    assert_eq!(far.list("packs", ".listing").len(), listings);
    assert_whole(far, "a", &bytes);
    // It gets a whole grace period again.
    name(far, "a", b"new");
    outwait_a_second();
    assert_eq!([sweep(far, SECOND), sweep(far, NO_GRACE)], [[0, 1, 0], [1, 0, 0]]);
}

fn the_next_run_finishes_after_a_crash_at_any_step(far: &Far) {
    name(far, "kept", b"kept");
    for deletions in 0..=2 {
        let id = far.seed(&noise(1, MIB));
        let pack = far.largest(".pack");
        let listing = pack.replace(".pack", ".listing");
        far.put(&pack.replace("packs", "unneeded").replace(".pack", ""), far.get(&listing));
        [listing, pack].iter().take(deletions).for_each(|object| far.delete(object));

        assert!(matches!(publish(far, "a", id), Err(Error::RemoteCollected { .. })));
        collect(far, NO_GRACE).unwrap();
        assert_eq!([far.list("packs", "").len(), far.list("unneeded", "").len()], [4, 0]);
    }
    // A push may crash too, between a pack and its listing.
    far.put("packs/0000000000000001.pack", noise(9, MIB));
    assert_eq!([sweep(far, HOUR), sweep(far, NO_GRACE)], [[0, 1, 0], [1, 0, 0]]);
    assert_whole(far, "kept", b"kept");
}

fn nothing_goes_while_a_name_cannot_be_read(far: &Far) {
    assert_fails(collect(far, NO_GRACE), &["nothing has been pushed there"]);
    far.seed(&noise(1, MIB));
    assert_fails(collect(far, NO_GRACE), &["no names"]);
    name(far, "b", b"b");
    let (id, packs) = (name(far, "a", b"a"), far.list("packs", ""));
    let manifest = format!("manifests/{id}");
    for object in ["names/a/0000000000000001", &manifest] {
        let original = far.change(object, |bytes| flip_middle(bytes));
        assert_fails(collect(far, NO_GRACE), &["while a cannot be read", object, "damaged"]);
        far.put(object, original.clone());
        far.change(object, |bytes| bytes[8] += 1);
        assert_fails(collect(far, NO_GRACE), &["newer rewarm"]);
        far.put(object, original);
    }
    far.delete(&manifest);
    assert_fails(collect(far, NO_GRACE), &["while a cannot be read", "missing"]);
    assert_eq!(far.list("packs", ""), packs);
}

fn a_lazy_disk_of_the_collecting_store_keeps_its_packs(far: &Far) {
    let (near, bytes, meter) = (Near::new(), noise(1, MIB), Meter::default());
    let id = name(far, "a", &bytes);
    near.use_credentials(&far.credentials);
    near.fetch_lazily(far, id).unwrap();
    name(far, "a", b"new");
    assert!(near.collect_remote(&far.remote, NO_GRACE, &meter).unwrap().live_bytes > MIB as u64);
    near.assert_holds(id, &bytes);

    near.collect(|| Ok(Vec::new()), &meter).unwrap();
    assert!(near.collect_remote(&far.remote, NO_GRACE, &meter).unwrap().freed_bytes > MIB as u64);
}

fn a_few_lasting_blocks_do_not_keep_a_pack_for_ever(far: &Far) {
    // Each generation keeps one more block of each one before it, and replaces the rest.
    let (near, mut bytes) = (Near::new(), Vec::new());
    for generation in 0..8 {
        bytes.truncate(generation * BLOCK_SIZE);
        bytes.extend(noise(generation as u64, MIB));
        let pin = near.put(&bytes);
        assert!(near.send(far, &pin).bytes < (MIB + MIB / 8) as u64);
        publish(far, "a", pin.manifest()).unwrap();
        let swept = collect(far, NO_GRACE).unwrap();
        assert!(swept.live_bytes < 3 * MIB as u64, "{swept:?}");
        assert_eq!(swept.sparse_bytes / MIB as u64, u64::from(generation > 0), "{swept:?}");
        assert_eq!(near.send(far, &pin).bytes, 0, "a manifest that is there stays in its packs");
    }
    assert_whole(far, "a", &bytes);
}

#[test]
fn every_push_that_succeeds_beside_two_collections_is_whole() {
    let far = &Far::folder();
    let push = |near: &Near, name: &str, pin: &Pin| {
        near.push(&far.remote, std::slice::from_ref(pin), &Meter::default())?;
        match far.remote.record(name)? {
            Some(record) if record.manifests == [pin.manifest()] => Ok(()),
            _ => publish(far, name, pin.manifest()),
        }
    };
    // Going back to earlier contents makes each push build on the very packs that are being freed.
    let keep_pushing = |name: &str, seed: u64| {
        let near = Near::new();
        let contents = [seed, seed + 1].map(|seed| noise(seed, 4 * BLOCK_SIZE));
        for bytes in contents.iter().cycle().take(12) {
            let pin = near.put(bytes);
            while let Err(error) = push(&near, name, &pin) {
                assert!(matches!(error, Error::RemoteCollected { .. }), "{error}");
            }
            assert_whole(far, name, bytes);
        }
    };
    name(far, "first", b"first");
    let is_done = AtomicBool::new(false);
    let keep_collecting = |seed| {
        let (near, mut random, mut deleted_packs) = (Near::new(), StdRng::seed_from_u64(seed), 0);
        while !is_done.load(Relaxed) {
            let started = Instant::now();
            deleted_packs +=
                near.collect_remote(&far.remote, NO_GRACE, &Meter::default()).unwrap().deleted_packs;
            // A push gets through only if no collection falls between its packs and its name.
            sleep(started.elapsed() * random.random_range(0..8));
        }
        deleted_packs
    };
    thread::scope(|scope| {
        let collections = [1, 2].map(|seed| scope.spawn(move || keep_collecting(seed)));
        let pushes = [scope.spawn(|| keep_pushing("a", 10)), scope.spawn(|| keep_pushing("b", 20))];
        let pushed = pushes.map(|pushes| pushes.join());
        is_done.store(true, Relaxed);
        assert!(pushed.iter().all(std::result::Result::is_ok));
        assert!(collections.map(|collection| collection.join().unwrap()).iter().sum::<u64>() > 0);
    });
}

#[test]
fn a_name_behind_a_dangling_link_is_not_taken_for_absent() {
    let far = Far::folder();
    let names = format!("{}/names", far.url.strip_prefix("file://").unwrap());
    name(&far, "a", b"a");
    for link in ["b", "a/0000000000000002"] {
        std::os::unix::fs::symlink("unmounted", format!("{names}/{link}")).unwrap();
        assert_fails(collect(&far, NO_GRACE), &["cannot be read", link]);
        fs::remove_file(format!("{names}/{link}")).unwrap();
    }
}

#[test]
fn a_killed_pushs_temporary_file_goes_once_it_is_old() {
    let far = Far::folder();
    name(&far, "a", b"a");
    let path = format!("{}/packs/0000000000000001.pack#1", far.url.strip_prefix("file://").unwrap());
    fs::write(&path, noise(1, MIB)).unwrap();
    assert_eq!(sweep(&far, NO_GRACE), [0; 3]);
    File::open(&path).unwrap().set_modified(SystemTime::now() - 2 * HOUR).unwrap();
    assert_eq!(sweep(&far, NO_GRACE), [1, 0, 0]);
    assert!(!fs::exists(path).unwrap());
}
