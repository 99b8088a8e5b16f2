//! Remotes that are damaged, forged or too new.

use std::fs;

use rewarm_blockstore::{Error, Meter};
use serde_json::json;

use crate::fixture::{Far, MIB, Near, assert_about, assert_fails, flip_middle, noise};

contract![
    damage_to_any_object_is_named_and_publishes_nothing,
    a_frame_with_a_good_checksum_and_other_bytes_is_refused,
    a_tree_that_is_longer_than_its_manifest_is_refused,
    pushing_again_replaces_what_the_remote_lost,
    pulling_again_replaces_what_the_store_lost,
    a_newer_remote_is_refused,
];

fn damage_to_any_object_is_named_and_publishes_nothing(far: &Far) {
    let bytes = noise(1, MIB);
    let id = far.seed(&bytes);
    let objects = [far.list("packs", ""), far.list("manifests", "")].concat();
    assert_eq!(objects.len(), 5);
    let damages: [fn(&mut Vec<u8>); 3] =
        [|bytes| flip_middle(bytes), |bytes| bytes.truncate(bytes.len() - 1), |bytes| bytes.truncate(20)];
    for (object, _) in &objects {
        let (near, original) = (Near::new(), far.get(object));
        for damage in damages {
            far.change(object, damage);
            assert_fails(near.fetch(far, id), &[object, "damaged"]);
            far.put(object, original.clone());
        }
        far.delete(object);
        assert_fails(near.fetch(far, id), &[object, "missing"]);
        assert!(matches!(near.pin(id), Err(Error::UnknownManifest { .. })));
        far.put(object, original);
        near.fetch(far, id).unwrap();
        near.assert_holds(id, &bytes);
    }
}

fn a_frame_with_a_good_checksum_and_other_bytes_is_refused(far: &Far) {
    let id = far.seed(&noise(1, 4096));
    for (pack, _) in far.list("packs", ".pack") {
        let original = far.change(&pack, |bytes| {
            let len = u32::from_le_bytes(bytes[48..52].try_into().unwrap()) as usize;
            let (checksum, rest) = bytes[32..54 + len].split_at_mut(16);
            let before = blake3::hash(rest);
            *rest.last_mut().unwrap() ^= 1;
            let change = before.as_bytes().iter().zip(*blake3::hash(rest).as_bytes());
            checksum.iter_mut().zip(change).for_each(|(byte, (old, new))| *byte ^= old ^ new);
        });
        let near = Near::new();
        near.use_credentials(&far.credentials);
        assert_fails(near.fetch(far, id), &[&pack, "does not match its hashes"]);
        let lazily = near.fetch_lazily(far, id).and_then(|_| near.read_all(id));
        assert_fails(lazily, &[&pack, "does not match its hashes"]);
        far.put(&pack, original);
    }
}

fn a_tree_that_is_longer_than_its_manifest_is_refused(far: &Far) {
    let mut object = far.get(&format!("manifests/{}", far.seed(&noise(1, 8192))));
    object[12..20].copy_from_slice(&4096u64.to_le_bytes());
    let end = object.len() - 16;
    let checksum = blake3::hash(&object[..end]);
    object[end..].copy_from_slice(&checksum.as_bytes()[..16]);
    let id = blake3::hash(&[b"RWRMMANI", &object[8..52]].concat()).to_string();
    far.put(&format!("manifests/{id}"), object);
    assert_fails(Near::new().fetch(far, id.parse().unwrap()), &[&id, "malformed"]);
}

fn pushing_again_replaces_what_the_remote_lost(far: &Far) {
    let (from, bytes) = (Near::new(), noise(1, MIB));
    let pin = from.put(&bytes);
    let losses: [&dyn Fn(&str); 3] =
        [&|pack| drop(far.change(pack, |bytes| bytes.truncate(1000))), &|pack| far.delete(pack), &|pack| {
            drop(far.change(&pack.replace(".pack", ".listing"), |bytes| bytes.truncate(100)))
        }];
    from.send(far, &pin);
    for lose in losses {
        lose(&far.largest(".pack"));
        assert_about(from.send(far, &pin), MIB, MIB);
        let to = Near::new();
        to.fetch(far, pin.manifest()).unwrap();
        to.assert_holds(pin.manifest(), &bytes);
    }
}

fn pulling_again_replaces_what_the_store_lost(far: &Far) {
    let (near, bytes) = (Near::new(), noise(1, MIB));
    let id = far.seed(&bytes);
    near.fetch(far, id).unwrap();
    near.assert_holds(id, &bytes);
    for pack in near.files("store/packs", "pack") {
        let mut stored = fs::read(&pack).unwrap();
        flip_middle(&mut stored);
        fs::write(pack, stored).unwrap();
    }
    assert_fails(near.read_all(id), &["damaged"]);
    assert_about(near.fetch(far, id).unwrap(), 64 << 10, MIB);
    near.assert_holds(id, &bytes);
}

fn a_newer_remote_is_refused(far: &Far) {
    let (near, id, newer) = (Near::new(), far.seed(b"one"), ["newer rewarm", &far.url]);
    far.change("version", |bytes| bytes[8] += 1);
    let before = far.list("packs", "");
    assert_fails(near.push(&far.remote, &[near.put(b"two")], &Meter::default()), &newer);
    assert_fails(near.fetch(far, id), &newer);
    assert_fails(far.remote.record("a"), &newer);
    assert_fails(far.remote.publish("a", &json!(1), &[], None), &newer);
    assert_eq!(far.list("packs", ""), before);
}
