//! The values in the index.

use std::collections::HashMap;

use blake3::Hash;

use crate::format::{Fields, narrow};
use crate::map::Run;
use crate::pack::{FRAME_BLOCKS, FrameRef, PackId};
use crate::store::node::FANOUT;

/// Where a block is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::store) struct Place {
    pub frame: FrameRef,
    pub slot: u8,
}

/// The places of a leaf's blocks, by position.
pub(in crate::store) type Places = [Option<Place>; FANOUT];

impl Place {
    /// Stands for a block that no pack holds any more. Reading it fails.
    pub(in crate::store) const LOST: Self =
        Self { frame: FrameRef { pack: PackId(0), offset: 0, len: 4096 }, slot: 0 };

    pub(super) fn encode(self) -> Vec<u8> {
        [&self.frame.encode()[..], &[self.slot]].concat()
    }

    pub(in crate::store) fn decode(value: &[u8]) -> Option<Self> {
        let mut fields = Fields(value);
        let place = Self { frame: FrameRef::decode(&mut fields)?, slot: fields.u8()? };
        (usize::from(place.slot) < FRAME_BLOCKS).then_some(place)
    }
}

/// Joins the places of a leaf's blocks into runs, numbered from the start of the leaf.
pub(in crate::store) fn runs_of(places: &Places) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (place, first_block) in places.iter().zip(0..) {
        let Some(Place { frame, slot }) = *place else { continue };
        let run = Run { first_block, blocks: 1, slot, frame };
        if !runs.last_mut().is_some_and(|last| last.extend(run)) {
            runs.push(run);
        }
    }
    runs
}

/// The reverse of [`runs_of`].
pub(in crate::store) fn places_of(runs: &[Run]) -> Places {
    let mut places = [None; FANOUT];
    for run in runs {
        for (position, slot) in run.range().zip(run.slot..) {
            places[narrow::<usize, _>(position)] = Some(Place { frame: run.frame, slot });
        }
    }
    places
}

/// Where a node is.
#[derive(PartialEq, Eq)]
pub(in crate::store) struct NodeEntry {
    pub frame: FrameRef,
    /// For a leaf, where its blocks were when the entry was written, which saves a lookup for each.
    pub hints: Vec<Run>,
}

impl NodeEntry {
    /// The packs that it leads to.
    pub(in crate::store) fn packs(&self) -> Vec<PackId> {
        let mut packs = vec![self.frame.pack];
        packs.extend(self.hints.iter().map(|run| run.frame.pack));
        packs.dedup();
        packs
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut value = self.frame.encode().to_vec();
        for run in &self.hints {
            value.extend([narrow(run.first_block), run.blocks, run.slot]);
            value.extend(run.frame.encode());
        }
        value
    }

    pub(in crate::store) fn decode(value: &[u8]) -> Option<Self> {
        let mut fields = Fields(value);
        let mut entry = Self { frame: FrameRef::decode(&mut fields)?, hints: Vec::new() };
        while let Some(first) = fields.u8() {
            let (blocks, slot, frame) = (fields.u8()?, fields.u8()?, FrameRef::decode(&mut fields)?);
            let end = |start: u8| usize::from(start) + usize::from(blocks);
            if end(first) > FANOUT || end(slot) > FRAME_BLOCKS {
                return None;
            }
            entry.hints.push(Run { first_block: first.into(), blocks, slot, frame });
        }
        Some(entry)
    }
}

/// Entries to be written together.
#[derive(Default)]
pub(in crate::store) struct Entries {
    pub blocks: HashMap<Hash, Place>,
    pub nodes: HashMap<Hash, NodeEntry>,
}
