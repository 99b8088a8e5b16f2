//! Disks whose blocks stay at the remote until they are read.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use rewarm_blockstore::{BLOCK_SIZE, ManifestId, Meter, Overlay, Reader};

use crate::fixture::{Far, MIB, Near, assert_about, assert_fails, flip_middle, mixed, noise};
use crate::seaweedfs::{ACCESS_KEY, SECRET_KEY};

contract![
    a_few_reads_fetch_little_and_only_once,
    reading_on_fetches_further_and_further_ahead,
    an_export_survives_the_deletion_of_the_cache,
    only_reads_of_what_the_remote_lost_fail,
    a_full_pull_ends_the_need_for_the_remote,
    a_commit_over_a_lazy_disk_can_be_pushed_anywhere,
    a_lazy_pull_leaves_local_blocks_local,
    a_truncated_pack_fails_a_lazy_pull,
    collection_keeps_a_lazy_disk_until_it_is_unused,
];

fn lazy(far: &Far, bytes: &[u8]) -> (Near, ManifestId) {
    let (near, id) = (Near::new(), far.seed(bytes));
    assert_about(near.fetch_lazily(far, id).unwrap(), 0, bytes.len());
    near.use_credentials(&far.credentials);
    (near, id)
}

/// As another process would open it.
fn reader(near: &Near, far: &Far, id: ManifestId) -> Reader {
    Reader::open(&near.resolve(id).unwrap()).unwrap().with_credentials(&far.credentials)
}

fn read(reader: &Reader, offset: usize) -> rewarm_blockstore::Result<Vec<u8>> {
    let mut block = vec![0; BLOCK_SIZE];
    reader.read_at(&mut block, offset as u64).map(|()| block)
}

fn fetched_bytes(near: &Near) -> usize {
    let blocks = near.files("cache", "fetched").into_iter().map(|path| path.metadata().unwrap().blocks());
    usize::try_from(blocks.sum::<u64>() * 512).unwrap()
}

fn empty(far: &Far) {
    far.list("packs", "").iter().for_each(|(object, _)| far.delete(object));
}

fn commit(near: &Near, far: &Far, base: ManifestId, bytes: &mut [u8]) -> ManifestId {
    let overlay =
        Overlay::create(&near.path("overlay"), reader(near, far, base), bytes.len() as u64).unwrap();
    overlay.write_at(b"changed", 70_000).unwrap();
    bytes[70_000..70_007].copy_from_slice(b"changed");
    overlay.flush().unwrap();
    near.commit(&near.path("overlay")).unwrap().manifest
}

fn a_few_reads_fetch_little_and_only_once(far: &Far) {
    let bytes = noise(1, 20 * MIB);
    let (near, id) = lazy(far, &bytes);
    for _ in 0..2 {
        let reader = reader(&near, far, id);
        for offset in [19, 3, 11, 7].map(|mib| mib * MIB + 8192) {
            assert!(read(&reader, offset).unwrap() == bytes[offset..][..BLOCK_SIZE]);
        }
        assert!((1..MIB).contains(&fetched_bytes(&near)));
        empty(far);
    }
}

fn reading_on_fetches_further_and_further_ahead(far: &Far) {
    let bytes = noise(1, 16 * MIB);
    let (near, id) = lazy(far, &bytes);
    let (reader, mut sizes) = (reader(&near, far, id), Vec::new());
    for offset in (0..bytes.len()).step_by(64 << 10) {
        assert!(read(&reader, offset).unwrap() == bytes[offset..][..BLOCK_SIZE]);
        sizes.push(fetched_bytes(&near));
    }
    sizes.dedup();
    assert!(sizes.len() <= 7, "{sizes:?}");
}

fn an_export_survives_the_deletion_of_the_cache(far: &Far) {
    let bytes = mixed(1, 12 * MIB + 5);
    let (near, id) = lazy(far, &bytes);
    let (file, reader, mut exported) =
        (near.temp_file().unwrap(), reader(&near, far, id), vec![1; bytes.len()]);
    near.export(id, &file).unwrap();
    file.read_exact_at(&mut exported, 0).unwrap();
    assert!(exported == bytes);

    for path in near.files("cache", "fetched") {
        let mut fetched = fs::read(&path).unwrap();
        flip_middle(&mut fetched);
        fs::write(path, fetched).unwrap();
    }
    near.assert_holds(id, &bytes);
    fs::remove_dir_all(near.path("cache")).unwrap();
    reader.read_at(&mut exported, 0).unwrap();
    assert!(exported == bytes);
}

fn only_reads_of_what_the_remote_lost_fail(far: &Far) {
    let bytes = noise(1, 2 * MIB);
    let (near, id) = lazy(far, &bytes);
    let (reader, pack, frame) = (reader(&near, far, id), far.largest(".pack"), 64 << 10);
    far.change(&pack, |bytes| bytes[frame + 1000] ^= 1);
    assert!(read(&reader, 0).unwrap() == bytes[..BLOCK_SIZE]);
    assert_fails(read(&reader, frame), &[&pack, "damaged"]);
    assert!(read(&reader, 2 * frame).unwrap() == bytes[2 * frame..][..BLOCK_SIZE]);
    far.delete(&pack);
    assert_fails(read(&reader, 2 * MIB - BLOCK_SIZE), &[&far.url, &pack, "missing"]);
    near.assert_holds(near.put(b"local").manifest(), b"local");
}

fn a_full_pull_ends_the_need_for_the_remote(far: &Far) {
    let original = noise(1, 4 * MIB);
    let ((near, id), mut changed) = (lazy(far, &original), original.clone());
    let child = commit(&near, far, id, &mut changed);
    near.resolve(child).unwrap();
    reader(&near, far, id).read_at(&mut vec![0; MIB / 2], 0).unwrap();
    let fetched = fetched_bytes(&near);
    assert!(near.fetch(far, id).unwrap().bytes < (4 * MIB - fetched + MIB / 16) as u64);

    empty(far);
    near.files("cache", "fetched").into_iter().for_each(|path| fs::remove_file(path).unwrap());
    near.assert_holds(id, &original);
    near.assert_holds(child, &changed);
    near.collect(|| Ok(vec![id, child]), &Meter::default()).unwrap();
    assert!(near.files("store/packs", "remote").is_empty());
    near.assert_holds(child, &changed);
}

fn a_commit_over_a_lazy_disk_can_be_pushed_anywhere(far: &Far) {
    let mut bytes = noise(1, 4 * MIB);
    let (near, base) = lazy(far, &bytes);
    let pin = near.pin(commit(&near, far, base, &mut bytes)).unwrap();
    assert_about(near.send(far, &pin), BLOCK_SIZE, MIB / 8);
    assert!(fetched_bytes(&near) < MIB / 2);

    let elsewhere = Far::folder();
    assert_about(near.send(&elsewhere, &pin), 4 * MIB, 4 * MIB);
    for far in [far, &elsewhere] {
        let to = Near::new();
        to.fetch(far, pin.manifest()).unwrap();
        to.assert_holds(pin.manifest(), &bytes);
    }
}

fn a_lazy_pull_leaves_local_blocks_local(far: &Far) {
    let (near, bytes) = (Near::new(), noise(1, MIB));
    let (id, part) = (far.seed(&bytes), &bytes[..MIB / 2 + BLOCK_SIZE]);
    let pin = near.put(part);
    near.fetch_lazily(far, id).unwrap();
    empty(far);
    near.assert_holds(pin.manifest(), part);
    assert!(read(&reader(&near, far, id), MIB / 2).unwrap() == part[MIB / 2..]);
    // An import never counts on the remote.
    near.put(&bytes);
    near.evict(id).unwrap();
    near.assert_holds(id, &bytes);
}

fn a_truncated_pack_fails_a_lazy_pull(far: &Far) {
    let (id, pack) = (far.seed(&noise(1, MIB)), far.largest(".pack"));
    far.change(&pack, |bytes| bytes.truncate(MIB));
    assert_fails(Near::new().fetch_lazily(far, id), &[&pack, "truncated"]);
}

fn collection_keeps_a_lazy_disk_until_it_is_unused(far: &Far) {
    let bytes = mixed(1, 2 * MIB);
    let (near, id) = lazy(far, &bytes);
    near.collect(|| Ok(vec![id]), &Meter::default()).unwrap();
    assert!(near.verify(&[near.pin(id).unwrap()], &Meter::default()).unwrap().damage.is_empty());
    assert_eq!(fetched_bytes(&near), 0);
    near.assert_holds(id, &bytes);
    near.collect(|| Ok(Vec::new()), &Meter::default()).unwrap();
    assert!(near.files("store/packs", "remote").is_empty());
}

#[test]
fn keys_are_needed_for_lazy_reads_and_never_stored() {
    let (far, bytes) = (Far::s3(), noise(1, MIB));
    let (near, id) = lazy(&far, &bytes);
    let near = near.reopen(|_| {});
    assert_fails(near.read_all(id), &[&far.url, "AWS_ACCESS_KEY_ID"]);
    // The note has the endpoint. This one is for some other remote, where nothing listens.
    let endpoint = ("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
    let keys = [("AWS_ACCESS_KEY_ID", ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY), endpoint];
    near.use_credentials(&keys.into_iter().collect());
    near.use_credentials(&[endpoint].into_iter().collect());
    near.assert_holds(id, &bytes);

    let note = fs::read(&near.files("store/packs", "remote")[0]).unwrap();
    let note = String::from_utf8_lossy(&note);
    assert!(note.contains(&far.url) && !note.contains(ACCESS_KEY) && !note.contains(SECRET_KEY));
}

#[test]
fn a_lazy_disk_survives_the_loss_of_the_index() {
    let (far, bytes) = (Far::folder(), mixed(1, MIB));
    let (near, id) = lazy(&far, &bytes);
    let near = near.reopen(|dir| {
        ["store/index", "cache"].into_iter().for_each(|lost| fs::remove_dir_all(dir.join(lost)).unwrap())
    });
    near.assert_holds(id, &bytes);
}

#[test]
fn readers_in_many_threads_fetch_the_right_bytes() {
    let (far, bytes) = (Far::s3(), noise(1, 4 * MIB));
    let (near, id) = lazy(&far, &bytes);
    let readers = [reader(&near, &far, id), reader(&near, &far, id)];
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (reader, bytes) = (&readers[thread % 2], &bytes);
            scope.spawn(move || {
                for offset in (0..200).map(|turn| (turn * (2 * thread + 37) % 1024) * BLOCK_SIZE) {
                    assert!(read(reader, offset).unwrap() == bytes[offset..][..BLOCK_SIZE]);
                }
            });
        }
    });
}

#[test]
fn another_lazy_pull_follows_a_remote_that_moved() {
    let (old, new, bytes) = (Far::folder(), Far::folder(), noise(1, MIB));
    let (near, id) = lazy(&old, &bytes);
    let reader = reader(&near, &old, id);
    fs::rename(&old.url["file://".len()..], &new.url["file://".len()..]).unwrap();
    assert_fails(read(&reader, 0), &[&old.url, "missing"]);
    near.fetch_lazily(&new, id).unwrap();
    assert!(read(&reader, 0).unwrap() == bytes[..BLOCK_SIZE]);
}
