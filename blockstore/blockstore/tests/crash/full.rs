//! A store on a real, small file system that fills up.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statvfs::statvfs;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use rewarm_blockstore::{BLOCK_SIZE, Collected, Error, ManifestId, Meter, Overlay, Store};
use tempfile::TempDir;

const MOUNT_VARIABLE: &str = "REWARM_TEST_MOUNT";
const MIB: usize = 1 << 20;
const PAGE: u64 = 4096;

/// Runs the named test again in a mount namespace, where it gives `body` a tmpfs.
fn on_small_disk(test: &str, body: impl FnOnce(&SmallDisk)) {
    if let Some(dir) = env::var_os(MOUNT_VARIABLE).map(PathBuf::from) {
        let disk = SmallDisk { dir };
        disk.mount();
        return body(&disk);
    }
    let dir = TempDir::new().unwrap();
    let output = Command::new("unshare")
        .args(["--user", "--map-root-user", "--mount"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", &format!("full::{test}"), "--nocapture"])
        .env(MOUNT_VARIABLE, dir.path())
        .output()
        .expect("unshare must be installed");
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{printed}");
    assert!(output.status.success() && printed.contains(" 1 passed"));
}

struct SmallDisk {
    dir: PathBuf,
}

impl SmallDisk {
    fn mount(&self) {
        mount(Some("tmpfs"), &self.dir, Some("tmpfs"), MsFlags::empty(), Some("size=24m")).unwrap();
    }

    fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }

    fn open(&self) -> Store {
        Store::open(&self.data_dir()).unwrap()
    }

    fn free_bytes(&self) -> u64 {
        let status = statvfs(&self.dir).unwrap();
        status.blocks_available() * status.fragment_size()
    }

    /// Takes all the space that is left but `spare_bytes`.
    fn fill(&self, spare_bytes: u64) {
        let mut filler = File::options().append(true).create(true).open(self.dir.join("filler")).unwrap();
        let zeros = vec![0; MIB];
        let error = iter::repeat_with(|| filler.write_all(&zeros)).find_map(Result::err).unwrap();
        assert_eq!((error.kind(), self.free_bytes()), (ErrorKind::StorageFull, 0));
        filler.set_len(filler.metadata().unwrap().len() - spare_bytes).unwrap();
    }

    fn make_room(&self) {
        fs::remove_file(self.dir.join("filler")).unwrap();
    }

    /// Deleting would not do: a closed store's threads free the space of its block maps seconds later.
    fn wipe(&self) {
        umount2(&self.dir, MntFlags::MNT_DETACH).unwrap();
        self.mount();
    }
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

fn put(store: &Store, bytes: &[u8]) -> ManifestId {
    store.ingest_bytes(bytes).unwrap().manifest
}

#[track_caller]
fn assert_holds(store: &Store, id: ManifestId, bytes: &[u8]) {
    assert!(store.read_all(id).unwrap() == bytes, "the contents differ");
    assert_verifies(store, id);
}

#[track_caller]
fn assert_verifies(store: &Store, id: ManifestId) {
    let verified = store.verify(&[store.pin(id).unwrap()], &Meter::default()).unwrap();
    assert!(verified.damage.is_empty(), "{verified:?}");
}

/// Checks that `error` names a file and the cause. Returns the part of the store that had no room.
#[track_caller]
fn full_part(error: Error, data_dir: &Path) -> String {
    let message = error.to_string();
    assert!(message.contains("No space left on device"), "{message}");
    assert_eq!(io::Error::from(error).kind(), ErrorKind::StorageFull, "{message}");
    let (_, path) = message.split_once(&format!("{}/store/", data_dir.display())).expect(&message);
    path.split(['/', ':']).next().unwrap().to_owned()
}

/// Gives an import a page more each time until it succeeds. Returns the parts of the store where it failed.
fn fail_at_each_page(disk: &SmallDisk, reopens: bool) -> BTreeSet<String> {
    // The blocks compress well, so that there are few steps, and the index entries still fill several pages.
    let new: Vec<_> = (0..160).flat_map(|seed| noise(seed, 256).repeat(BLOCK_SIZE / 256)).collect();
    let old = noise(1000, 4 * BLOCK_SIZE);
    let mut parts = BTreeSet::new();
    for spare_pages in 0..1000 {
        let mut store = disk.open();
        let kept = put(&store, &old);
        if reopens {
            drop(store);
            store = disk.open();
        }
        disk.fill(spare_pages * PAGE);
        let result = store.ingest_bytes(&new).map(drop);
        assert_verifies(&store, kept);
        disk.make_room();
        assert_holds(&store, kept, &old);
        let added = put(&store, &new);
        drop(store);
        let store = disk.open();
        assert_holds(&store, added, &new);
        drop(store);
        disk.wipe();
        match result {
            Ok(()) => return parts,
            Err(error) => parts.insert(full_part(error, &disk.data_dir())),
        };
    }
    panic!("the import never had enough room");
}

#[test]
fn an_import_that_runs_out_of_room_at_any_write_says_so_and_leaves_a_valid_store() {
    on_small_disk("an_import_that_runs_out_of_room_at_any_write_says_so_and_leaves_a_valid_store", |disk| {
        for reopens in [false, true] {
            assert_eq!(Vec::from_iter(fail_at_each_page(disk, reopens)), ["index", "manifests", "tmp"]);
        }
    });
}

/// Stores `dead` and `kept`, fails an import of `new`, and opens the store again with no space left at all.
fn full_store(disk: &SmallDisk, dead: &[u8], kept: &[u8], new: &[u8]) -> (Store, ManifestId) {
    let store = disk.open();
    put(&store, dead);
    let root = put(&store, kept);
    disk.fill(0);
    full_part(store.ingest_bytes(new).unwrap_err(), &disk.data_dir());
    drop(store);
    disk.fill(0);
    let store = disk.open();
    disk.fill(0);
    (store, root)
}

fn collect(store: &Store, root: ManifestId) -> Collected {
    store.collect(|| Ok(vec![root]), &Meter::default()).unwrap()
}

/// The first leaf of `bytes`, which keeps their pack of nodes alive, and the first of every `step` blocks.
fn part_of(bytes: &[u8], step: usize) -> Vec<u8> {
    iter::once(&bytes[..64 * BLOCK_SIZE])
        .chain(bytes.chunks(BLOCK_SIZE).step_by(step))
        .collect::<Vec<_>>()
        .concat()
}

fn collection_makes_room(disk: &SmallDisk, dead: &[u8], kept: &[u8]) {
    let new = noise(9, dead.len() / 3);
    let (store, root) = full_store(disk, dead, kept, &new);
    collect(&store, root);
    assert!(disk.free_bytes() > dead.len() as u64 / 2, "only {} bytes are free", disk.free_bytes());
    assert_holds(&store, root, kept);
    assert_holds(&store, put(&store, &new), &new);
    disk.make_room();
    assert_holds(&store, put(&store, dead), dead);
}

#[test]
fn collection_on_a_full_disk_frees_packs_that_are_wholly_dead() {
    on_small_disk("collection_on_a_full_disk_frees_packs_that_are_wholly_dead", |disk| {
        collection_makes_room(disk, &noise(3, 6 * MIB), &noise(4, 2 * MIB));
    });
}

#[test]
fn collection_on_a_full_disk_frees_the_dead_frames_of_packs_that_are_partly_dead() {
    on_small_disk("collection_on_a_full_disk_frees_the_dead_frames_of_packs_that_are_partly_dead", |disk| {
        let dead = noise(5, 8 * MIB);
        collection_makes_room(disk, &dead, &part_of(&dead, 64));
    });
}

#[test]
fn collection_says_that_it_lacks_space_when_every_frame_has_a_live_block() {
    on_small_disk("collection_says_that_it_lacks_space_when_every_frame_has_a_live_block", |disk| {
        let dead = noise(6, 8 * MIB);
        let kept = part_of(&dead, 16);
        let (store, root) = full_store(disk, &dead, &kept, &noise(7, MIB));
        assert!(collect(&store, root).lacked_space);
        assert_verifies(&store, root);

        disk.make_room();
        disk.fill((kept.len() + MIB / 2) as u64);
        assert!(!collect(&store, root).lacked_space);
        assert!(disk.free_bytes() > 7 * MIB as u64, "only {} bytes are free", disk.free_bytes());
        assert_holds(&store, root, &kept);
    });
}

#[test]
fn an_overlay_that_runs_out_of_room_loses_nothing_and_goes_on_once_there_is_room() {
    on_small_disk("an_overlay_that_runs_out_of_room_loses_nothing_and_goes_on_once_there_is_room", |disk| {
        let (store, dir) = (disk.open(), disk.dir.join("vm"));
        let reader = |id| store.reader(&store.pin(id).unwrap()).unwrap();
        let is_full =
            |result: Result<(), Error>| io::Error::from(result.unwrap_err()).kind() == ErrorKind::StorageFull;
        let overlay = Overlay::create(&dir, reader(put(&store, b"....")), 4).unwrap();
        overlay.write_at(b"a", 0).unwrap();
        let frozen = overlay.freeze().unwrap();
        disk.fill(0);
        assert!(is_full(overlay.write_at(b"x", 1)) && is_full(overlay.flush()));
        disk.make_room();

        overlay.write_at(b"b", 2).unwrap();
        overlay.flush().unwrap();
        let base = store.commit_frozen(&dir, &frozen).unwrap().manifest;
        assert_holds(&store, base, b"a...");
        let new_base = reader(base);
        disk.fill(0);
        assert!(is_full(overlay.rebase(&frozen, new_base)));
        disk.make_room();
        overlay.rebase(&frozen, reader(base)).unwrap();
        assert_holds(&store, store.commit(&dir).unwrap().manifest, b"a.b.");
    });
}
