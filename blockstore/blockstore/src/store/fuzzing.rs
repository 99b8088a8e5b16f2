//! The entry point for fuzzing the store's own formats. Checksums are all zeros in such a build.

use std::fs::{self, File};
use std::path::Path;

use super::index::{NodeEntry, Place, places_of, runs_of};
use super::manifest::Manifest;
use super::node::Node;
use crate::format::{Fields, PREAMBLE_BYTES};
use crate::map::Map;
use crate::pack::{self, Effort, EncodedFrame, FRAME_BLOCKS, PackId};
use crate::{BLOCK_SIZE, Error, ManifestId, pack_list};

/// Feeds `bytes` to the parser that their first byte picks. Files go in the directory `scratch`.
pub fn fuzz(bytes: &[u8], scratch: &Path) {
    let Some((&parser, bytes)) = bytes.split_first() else { return };
    match parser % 8 {
        0 => pack(bytes),
        1 => map(bytes, &scratch.join("map")),
        2 => manifest(bytes, scratch),
        3 => crate::overlay::fuzzing::log(bytes, &scratch.join("log")),
        4 => assert!(pack_list::decode(bytes).is_none_or(|packs| packs.len() <= bytes.len() / 8)),
        5 => frame(bytes),
        6 => node(bytes),
        _ => index_entry(bytes),
    }
}

fn pack(bytes: &[u8]) {
    let id = PackId(bytes.get(16..).and_then(|id| Fields(id).u64()).unwrap_or(0));
    let mut end = PREAMBLE_BYTES;
    let scanned = pack::scan::scan(bytes, id, &mut |at, blocks, decoded| {
        assert!(at.offset as usize >= end && usize::from(blocks) <= FRAME_BLOCKS);
        end = at.offset as usize + at.len as usize;
        assert!(end <= bytes.len() && decoded.len() <= FRAME_BLOCKS * BLOCK_SIZE);
        Ok(())
    });
    scanned.expect("a scan passes over damage");
}

/// Takes `bytes` as a stored frame, and then as a block to be stored.
fn frame(bytes: &[u8]) {
    let limit = bytes.len().max(FRAME_BLOCKS * BLOCK_SIZE);
    assert!(pack::decode_frame(bytes.to_vec()).is_none_or(|decoded| decoded.len() <= limit));
    let mut block = bytes.to_vec();
    block.resize(BLOCK_SIZE, 0);
    let (_, stored) = EncodedFrame::of_blocks(&block, Effort::Quick).place(PackId(1), 32);
    assert_eq!(pack::decode_frame(stored), Some(block));
}

fn map(bytes: &[u8], path: &Path) {
    let Some(id) = bytes.get(PREAMBLE_BYTES..).and_then(|id| Fields(id).array()) else { return };
    fs::write(path, bytes).expect("room for a file");
    let file = File::open(path).expect("the file was just written");
    let Ok(map) = Map::open(file, path, ManifestId(id)) else { return };
    let end = map.disk_len().div_ceil(BLOCK_SIZE as u64);
    for blocks in [0..end, end / 2..end / 2 + 1, end..end + 1] {
        let _ = map.for_each_run(blocks.clone(), |run| {
            assert!(run.range().start < blocks.end && run.range().end > blocks.start);
            assert!(run.blocks > 0 && usize::from(run.slot + run.blocks) <= FRAME_BLOCKS);
            Ok::<_, Error>(())
        });
    }
}

fn manifest(bytes: &[u8], dir: &Path) {
    let id = ManifestId(blake3::hash(bytes).into());
    let path = dir.join(id.to_string());
    fs::write(&path, bytes).expect("room for a file");
    if let Ok(manifest) = Manifest::load(dir, id) {
        assert_eq!(manifest.encode(), (id, bytes.to_vec()));
    }
    fs::remove_file(path).expect("the file was just written");
    assert_eq!(id.to_string().parse().ok(), Some(id));
    drop(String::from_utf8_lossy(bytes).parse::<ManifestId>());
}

fn node(bytes: &[u8]) {
    let Some((hash, node)) = Node::parse(bytes) else { return };
    match node.encode() {
        Some(encoded) => assert!(encoded.hash == hash && encoded.bytes == bytes),
        None => assert_eq!(bytes[1..], [0; 8]),
    }
}

fn index_entry(bytes: &[u8]) {
    assert!(Place::decode(bytes).is_none_or(|place| usize::from(place.slot) < FRAME_BLOCKS));
    if let Some(entry) = NodeEntry::decode(bytes) {
        let places = places_of(&entry.hints);
        assert!(places_of(&runs_of(&places)) == places);
    }
}
