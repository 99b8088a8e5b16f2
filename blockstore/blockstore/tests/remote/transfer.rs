//! What a push and a pull move.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rewarm_blockstore::{BLOCK_SIZE, Error, Meter};

use crate::fixture::{Far, MIB, Near, assert_about, assert_fails, mixed, noise};

contract![
    manifests_of_any_length_come_back_the_same,
    what_is_there_does_not_travel_again,
    bytes_that_another_store_pushed_are_not_sent,
    blocks_that_the_puller_has_from_elsewhere_are_not_fetched,
    blocks_that_only_share_a_frame_stay_at_home,
    an_interrupted_transfer_goes_on_where_it_stopped,
    a_cancelled_transfer_publishes_nothing,
    pulls_beside_collections_stay_whole,
];

fn manifests_of_any_length_come_back_the_same(far: &Far) {
    let disks = [vec![], vec![7], vec![0; MIB], noise(1, 4097), mixed(2, 5 * MIB + 513), vec![9; 20 * MIB]];
    let (from, to, meters) = (Near::new(), Near::new(), [Meter::default(), Meter::default()]);
    let pins: Vec<_> = disks.iter().map(|bytes| from.put(bytes)).collect();
    let ids: Vec<_> = pins.iter().map(|pin| pin.manifest()).collect();
    from.push(&far.remote, &pins, &meters[0]).unwrap();
    let (pulled, _) = to.pull(&far.remote, &ids, false, &meters[1]).unwrap();

    assert_eq!(pulled.iter().map(|pin| pin.manifest()).collect::<Vec<_>>(), ids);
    for (done, expected) in meters.iter().map(Meter::read) {
        assert!(done == expected && done > MIB as u64, "{done} of {expected}");
    }
    assert!(to.verify(&pulled, &Meter::default()).unwrap().damage.is_empty());
    let to = to.reopen(|dir| fs::remove_dir_all(dir.join("cache")).unwrap());
    ids.iter().zip(&disks).for_each(|(&id, bytes)| to.assert_holds(id, bytes));
}

fn what_is_there_does_not_travel_again(far: &Far) {
    let (from, to, mut bytes) = (Near::new(), Near::new(), noise(1, 20 * MIB));
    let first = from.put(&bytes);
    let (sent, received) = (from.send(far, &first), to.fetch(far, first.manifest()).unwrap());
    for moved in [sent, received] {
        assert_about(moved, 20 * MIB, 20 * MIB);
        assert!(moved.packs == 3 && moved.requests < 25, "{moved:?}");
    }
    assert_eq!(from.send(far, &first).bytes, 0);
    assert_about(to.fetch(far, first.manifest()).unwrap(), 0, 0);

    bytes[3 * MIB..][..10 * BLOCK_SIZE].copy_from_slice(&noise(2, 10 * BLOCK_SIZE));
    let second = from.put(&bytes);
    assert_about(from.send(far, &second), 10 * BLOCK_SIZE, MIB / 8);
    assert_about(to.fetch(far, second.manifest()).unwrap(), 10 * BLOCK_SIZE, MIB / 8);
    to.assert_holds(second.manifest(), &bytes);
}

fn bytes_that_another_store_pushed_are_not_sent(far: &Far) {
    let shared = noise(1, 4 * MIB);
    far.seed(&shared);
    // Shifted, so that no frame and no leaf is the same.
    let (from, to, bytes) = (Near::new(), Near::new(), [noise(2, 3 * BLOCK_SIZE), shared].concat());
    let pin = from.put(&bytes);
    assert_about(from.send(far, &pin), 3 * BLOCK_SIZE, 2 * MIB);
    to.fetch(far, pin.manifest()).unwrap();
    to.assert_holds(pin.manifest(), &bytes);
}

fn blocks_that_the_puller_has_from_elsewhere_are_not_fetched(far: &Far) {
    let (to, bytes) = (Near::new(), noise(1, 4 * MIB));
    let id = far.seed(&bytes);
    to.put(&bytes[MIB - 3 * BLOCK_SIZE..]);
    assert_about(to.fetch(far, id).unwrap(), MIB, 4 * MIB);
    to.assert_holds(id, &bytes);
}

fn blocks_that_only_share_a_frame_stay_at_home(far: &Far) {
    let (from, to, all) = (Near::new(), Near::new(), noise(1, MIB));
    from.put(&all);
    let public = all.chunks(BLOCK_SIZE).step_by(2).collect::<Vec<_>>().concat();
    let pin = from.put(&public);
    assert_about(from.send(far, &pin), MIB / 2, MIB);

    // Noise is stored raw.
    let pack = far.get(&far.largest(".pack"));
    let holds = |block: usize| pack.windows(32).any(|bytes| bytes == &all[block * BLOCK_SIZE..][..32]);
    assert_eq!([0, 1, 254, 255].map(holds), [true, false, true, false]);
    to.fetch(far, pin.manifest()).unwrap();
    to.assert_holds(pin.manifest(), &public);
}

fn an_interrupted_transfer_goes_on_where_it_stopped(far: &Far) {
    let (from, to, bytes) = (Near::new(), Near::new(), noise(1, 104 * MIB));
    let pin = from.put(&bytes);
    let mut packs = from.files("store/packs", "pack");
    packs.retain(|path| path.metadata().unwrap().len() > MIB as u64);
    let holds_end =
        |path: &&std::path::PathBuf| fs::read(path).unwrap().ends_with(&bytes[bytes.len() - 64..]);
    let last = File::options().write(true).open(packs.iter().find(holds_end).unwrap()).unwrap();
    let (end, byte) = (last.metadata().unwrap().len() - 1, bytes[bytes.len() - 1]);
    last.write_all_at(&[!byte], end).unwrap();
    assert_fails(from.push(&far.remote, std::slice::from_ref(&pin), &Meter::default()), &["damaged"]);
    assert_fails(to.fetch(far, pin.manifest()), &["manifests/", "missing"]);
    last.write_all_at(&[byte], end).unwrap();
    assert!(from.send(far, &pin).bytes < 90 * MIB as u64);

    // A pull goes through the packs in no fixed order, so each pack of blocks takes its turn to fail.
    let packs = far.list("packs", ".pack");
    let (mut failures, meter) = (0, Meter::default());
    for (pack, _) in packs.iter().filter(|(_, size)| *size > 2 * MIB as u64) {
        let original = far.change(pack, |bytes| bytes.truncate(bytes.len() - 1));
        failures += usize::from(to.pull(&far.remote, &[pin.manifest()], false, &meter).is_err());
        far.put(pack, original);
    }
    to.pull(&far.remote, &[pin.manifest()], false, &meter).unwrap();
    let (done, expected) = meter.read();
    assert!(failures > 0 && expected > done && done < 112 * MIB as u64, "{failures}, {done} of {expected}");
    to.assert_holds(pin.manifest(), &bytes);
}

fn a_cancelled_transfer_publishes_nothing(far: &Far) {
    let (near, meter, id) = (Near::new(), Meter::default(), far.seed(&noise(1, MIB)));
    meter.cancel();
    assert!(matches!(near.push(&far.remote, &[near.put(&[1])], &meter), Err(Error::Cancelled)));
    assert!(matches!(near.pull(&far.remote, &[id], false, &meter), Err(Error::Cancelled)));
    assert_eq!(far.list("manifests", "").len(), 1);
    assert!(matches!(near.pin(id), Err(Error::UnknownManifest { .. })));
}

fn pulls_beside_collections_stay_whole(far: &Far) {
    let shared = mixed(0, MIB);
    let disks = [1, 2].map(|seed| [mixed(seed, MIB / 2), shared.clone()].concat());
    let (ids, near, done) =
        (disks.each_ref().map(|bytes| far.seed(bytes)), Near::new(), AtomicBool::new(false));
    near.use_credentials(&far.credentials);
    std::thread::scope(|scope| {
        let pulls = scope.spawn(|| {
            for turn in 0..18 {
                let (id, lazy) = (ids[turn % 2], turn % 3 != 0);
                let (_pins, _) = near.pull(&far.remote, &[id], lazy, &Meter::default()).unwrap();
                near.assert_holds(id, &disks[turn % 2]);
            }
        });
        scope.spawn(|| {
            while !done.load(Relaxed) {
                near.collect(|| Ok(Vec::new()), &Meter::default()).unwrap();
            }
        });
        let pulled = pulls.join();
        done.store(true, Relaxed);
        pulled.unwrap();
    });
}

#[test]
fn a_disk_of_several_rounds_sends_each_block_once() {
    // One block in each of 7,000 leaves. The last thousand repeat the first, in another position.
    let (far, from, to, blocks) = (Far::folder(), Near::new(), Near::new(), noise(1, 6000 * BLOCK_SIZE));
    let (file, exported) = (from.temp_file().unwrap(), to.temp_file().unwrap());
    let placed = || {
        let blocks = blocks.chunks(BLOCK_SIZE).cycle().take(7000).enumerate();
        blocks.map(|(leaf, block)| (((leaf * 64 + leaf / 6000) * BLOCK_SIZE) as u64, block))
    };
    placed().for_each(|(offset, block)| file.write_all_at(block, offset).unwrap());
    let pin = from.ingest_file(&file).unwrap().pin;
    assert_about(from.send(&far, &pin), blocks.len(), 3 * blocks.len());
    assert_about(to.fetch(&far, pin.manifest()).unwrap(), blocks.len(), 3 * blocks.len());
    to.export(pin.manifest(), &exported).unwrap();
    for (offset, block) in placed() {
        let mut read = [0; BLOCK_SIZE];
        exported.read_exact_at(&mut read, offset).unwrap();
        assert!(read == block, "the block at {offset} differs");
    }
}
