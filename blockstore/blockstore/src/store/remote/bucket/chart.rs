//! Charts: the place of every node and block of some manifests.
//!
//! Each tree is written from its root down, and a subtree that came before is left out. A branch comes whole, so a
//! chart is checked against its manifests' ids, and resolving them needs no other request.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use blake3::Hash;

use super::super::sealed::{seal, unseal};
use crate::error::Result;
use crate::format::{Fields, Format, narrow};
use crate::pack::{FrameRef, PackId, decode_foreign};
use crate::store::index::NodeEntry;
use crate::store::manifest::Manifest;
use crate::store::node::{Node, ROOT_LEVEL};
use crate::store::tree::Trees;
use crate::{MAX_DISK_BYTES, Pin};

const FORMAT: Format = Format { name: "chart", magic: *b"RWRMCHRT", version: 1 };
/// Enough for about 2 TiB of data.
pub(super) const MAX_BYTES: u64 = 1 << 30;
const LEVEL: i32 = 6;

/// An object with copies of scattered frames, end to end, so that few requests fetch them.
#[derive(Clone)]
pub(super) struct Bundle {
    pub id: PackId,
    pub frames: Vec<FrameRef>,
}

#[derive(Default)]
pub(in crate::store::remote) struct Chart {
    pub(super) manifests: Vec<Manifest>,
    /// In the order of the walk.
    pub(super) nodes: Vec<Placed>,
    /// The oldest first.
    pub(super) bundles: Vec<Bundle>,
}

pub(super) struct Placed {
    pub hash: Hash,
    pub entry: NodeEntry,
    /// A branch's frame, as it is stored.
    pub branch: Option<Vec<u8>>,
}

impl Chart {
    /// It has no bundles yet.
    pub(super) fn of(trees: &Trees<'_>, pins: &[Pin]) -> Result<Self> {
        let (mut chart, mut seen) = (Self::default(), HashSet::new());
        for pin in pins {
            chart.manifests.push(pin.contents);
            pin.contents.root.map(|root| chart.add(trees, &mut seen, root, ROOT_LEVEL)).transpose()?;
        }
        Ok(chart)
    }

    fn add(&mut self, trees: &Trees<'_>, seen: &mut HashSet<Hash>, hash: Hash, level: u8) -> Result<()> {
        if !seen.insert(hash) {
            return Ok(());
        }
        let entry = trees.entry(hash)?;
        let frame = entry.frame;
        if level == 0 {
            self.nodes.push(Placed {
                hash,
                entry: NodeEntry { frame, hints: trees.follow(hash, entry)? },
                branch: None,
            });
            return Ok(());
        }
        self.nodes.push(Placed { hash, entry, branch: Some(trees.packs.read_stored(frame)?) });
        trees
            .node_at(frame, hash, level)?
            .present()
            .try_for_each(|(_, child)| self.add(trees, seen, child, level - 1))
    }

    /// Every frame that it leads to.
    pub(super) fn frames(&self) -> BTreeSet<FrameRef> {
        let entries = self.nodes.iter().map(|node| &node.entry);
        entries.flat_map(|entry| entry.hints.iter().map(|run| run.frame).chain([entry.frame])).collect()
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let (mut bytes, mut previous) = (narrow::<u32, _>(self.bundles.len()).to_le_bytes().to_vec(), START);
        for Bundle { id, frames } in &self.bundles {
            bytes.extend(id.0.to_le_bytes());
            bytes.extend(narrow::<u32, _>(frames.len()).to_le_bytes());
            frames.iter().for_each(|&frame| bytes.extend(relative(frame, &mut previous)));
        }
        bytes.push(narrow(self.manifests.len()));
        for manifest in &self.manifests {
            bytes.extend(manifest.len.to_le_bytes());
            bytes.extend(manifest.root.map_or([0; 32], Into::into));
        }
        let (mut node_before, mut run_before) = (START, START);
        for Placed { entry, branch, .. } in &self.nodes {
            bytes.extend(relative(entry.frame, &mut node_before));
            match branch {
                Some(stored) => bytes.extend_from_slice(stored),
                None => bytes.push(narrow(entry.hints.len())),
            }
            for run in entry.hints.iter().filter(|_| branch.is_none()) {
                bytes.extend([narrow(run.first_block), run.blocks, run.slot]);
                bytes.extend(relative(run.frame, &mut run_before));
            }
        }
        seal(&FORMAT, &zstd::bulk::compress(&bytes, LEVEL).expect("compressing into memory cannot fail"))
    }

    pub(super) fn decode(bytes: &[u8], path: &Path) -> Result<Self> {
        unseal(&FORMAT, bytes, path, |fields| {
            let mut plain = Vec::new();
            let decoder = zstd::Decoder::with_buffer(fields.0).ok()?;
            std::io::copy(&mut std::io::Read::take(decoder, MAX_BYTES), &mut plain).ok()?;
            Self::from_contents(&plain)
        })
    }

    pub(in crate::store::remote) fn from_contents(bytes: &[u8]) -> Option<Self> {
        let (mut fields, mut chart, mut previous) = (Fields(bytes), Self::default(), START);
        for _ in 0..fields.u32()? {
            let id = PackId(fields.u64()?);
            let frames =
                (0..fields.u32()?).map(|_| absolute(&mut fields, &mut previous)).collect::<Option<_>>()?;
            chart.bundles.push(Bundle { id, frames });
        }
        for _ in 0..fields.u8()? {
            let len = fields.u64().filter(|&len| len <= MAX_DISK_BYTES)?;
            let root = Some(fields.array()?).filter(|root| *root != [0; 32]).map(Into::into);
            chart.manifests.push(Manifest { len, root });
        }
        let mut reader = Reader { fields, seen: HashSet::new(), node_before: START, run_before: START };
        for root in chart.manifests.iter().filter_map(|manifest| manifest.root) {
            reader.read(&mut chart.nodes, root, ROOT_LEVEL)?;
        }
        reader.fields.0.is_empty().then_some(chart)
    }
}

struct Reader<'a> {
    fields: Fields<'a>,
    seen: HashSet<Hash>,
    node_before: FrameRef,
    run_before: FrameRef,
}

impl Reader<'_> {
    fn read(&mut self, nodes: &mut Vec<Placed>, hash: Hash, level: u8) -> Option<()> {
        if !self.seen.insert(hash) {
            return Some(());
        }
        let frame = absolute(&mut self.fields, &mut self.node_before)?;
        if level == 0 {
            // The index's own decoder judges the runs.
            let mut value = frame.encode().to_vec();
            for _ in 0..self.fields.u8()? {
                value.extend(self.fields.array::<3>()?);
                value.extend(absolute(&mut self.fields, &mut self.run_before)?.encode());
            }
            nodes.push(Placed { hash, entry: NodeEntry::decode(&value)?, branch: None });
            return Some(());
        }
        let stored = self.fields.0.split_off(..frame.len as usize)?;
        let node = Node::decode(&decode_foreign(stored, frame).ok()?.1, hash, level)?;
        nodes.push(Placed {
            hash,
            entry: NodeEntry { frame, hints: Vec::new() },
            branch: Some(stored.to_vec()),
        });
        node.present().try_for_each(|(_, child)| self.read(nodes, child, level - 1))
    }
}

const START: FrameRef = FrameRef { pack: PackId(0), offset: 0, len: 0 };

/// A frame mostly follows the one before it, so within a pack its offset counts from that one's end.
fn relative(frame: FrameRef, previous: &mut FrameRef) -> [u8; 16] {
    let offset = frame.offset.wrapping_sub(origin(frame.pack, std::mem::replace(previous, frame)));
    FrameRef { offset, ..frame }.encode()
}

fn absolute(fields: &mut Fields<'_>, previous: &mut FrameRef) -> Option<FrameRef> {
    let frame = FrameRef::decode(fields)?;
    *previous = FrameRef { offset: frame.offset.wrapping_add(origin(frame.pack, *previous)), ..frame };
    Some(*previous)
}

fn origin(pack: PackId, previous: FrameRef) -> u32 {
    if pack == previous.pack { previous.offset.wrapping_add(previous.len) } else { 0 }
}
