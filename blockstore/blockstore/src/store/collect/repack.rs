//! Moving what is live out of packs, a group at a time, so that little free space is needed.

use std::collections::{HashMap, HashSet};

use blake3::Hash;

use super::Sweep;
use crate::error::Result;
use crate::files::sync_dir;
use crate::pack::{
    Effort, EncodedFrame, FRAME_BLOCKS, FrameRef, MAX_PACK_BYTES, PackId, PackWriter, decode_frame,
};
use crate::store::Store;
use crate::store::index::{Entries, NodeEntry, Place, places_of, runs_of};
use crate::store::ingest::is_damage;
use crate::store::marks::Slots;
use crate::{BLOCK_SIZE, Meter};

/// A group ends once it has moved this much.
const GROUP_BYTES: usize = MAX_PACK_BYTES / 2;
const GROUP_PLACES: usize = 100_000;
/// Leaves room for any one frame.
const FULL_PACK_BYTES: usize = MAX_PACK_BYTES - 2 * FRAME_BLOCKS * BLOCK_SIZE;

/// Where a frame is, which of its blocks are live, and how it is stored.
type LiveFrame = (FrameRef, Slots, Vec<u8>);

impl Sweep<'_> {
    pub(super) fn repack(&mut self, packs: &[PackId], meter: &Meter) -> Result<()> {
        if packs.is_empty() {
            return Ok(());
        }
        // An entry that is written later and leads to one of these packs gets that pack spared.
        let mut referrers: HashMap<PackId, Vec<Hash>> =
            packs.iter().map(|&pack| (pack, Vec::new())).collect();
        self.store.index.for_each_node(|hash, entry| {
            entry
                .packs()
                .iter()
                .for_each(|pack| referrers.get_mut(pack).into_iter().for_each(|nodes| nodes.push(hash)));
        })?;
        meter.expect(
            packs
                .iter()
                .flat_map(|&pack| self.marks.within(pack))
                .map(|(frame, _)| u64::from(frame.len))
                .sum(),
        );

        let mut packs = packs.iter().copied().peekable();
        while packs.peek().is_some() {
            let (mut mover, mut group) = (Mover::new(self.store), Vec::new());
            while let Some(pack) = packs.next_if(|_| !mover.is_full()) {
                if let Some(frames) = self.live_frames(pack, meter)? {
                    frames
                        .into_iter()
                        .try_for_each(|(frame, slots, stored)| mover.add(frame, slots, stored))?;
                    group.push(pack);
                }
            }
            mover.finish()?;
            self.written_bytes += mover.written_bytes as u64;
            self.outcome.written_packs += mover.written_packs;
            let retired = self.collection.retire(&group, |packs| {
                let nodes: HashSet<_> = packs.iter().flat_map(|pack| &referrers[pack]).copied().collect();
                mover.forward(&Vec::from_iter(nodes))
            })?;
            self.delete(&retired)?;
        }
        Ok(())
    }

    /// `None` if the pack must stay: it has come into use, or has damage that is not yet repaired.
    fn live_frames(&self, pack: PackId, meter: &Meter) -> Result<Option<Vec<LiveFrame>>> {
        if self.collection.is_spared(pack) {
            return Ok(None);
        }
        let packs = self.store.packs();
        let read = |(frame, slots): (FrameRef, Slots)| {
            meter.advance(frame.len.into())?;
            Ok((frame, slots, packs.read_stored(frame)?))
        };
        match self.marks.within(pack).map(read).collect() {
            Err(error) if is_damage(&error) => {
                tracing::warn!(%error, "a pack is left as it is");
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

/// Copies live frames and blocks into new packs, and notes where each went.
struct Mover<'a> {
    store: &'a Store,
    /// For blocks, and for nodes.
    packs: [Option<PackWriter>; 2],
    /// The live blocks of frames that are partly dead, until they make a frame.
    loose: Vec<(FrameRef, u8)>,
    loose_bytes: Vec<u8>,
    /// A node has slot 0.
    moved: HashMap<(FrameRef, u8), Place>,
    blocks: HashMap<Hash, Place>,
    written_bytes: usize,
    written_packs: u64,
}

impl<'a> Mover<'a> {
    fn new(store: &'a Store) -> Self {
        let (packs, loose, loose_bytes, moved, blocks) = Default::default();
        Self { store, packs, loose, loose_bytes, moved, blocks, written_bytes: 0, written_packs: 0 }
    }

    fn is_full(&self) -> bool {
        self.written_bytes >= GROUP_BYTES || self.moved.len() >= GROUP_PLACES
    }

    fn add(&mut self, from: FrameRef, slots: Slots, stored: Vec<u8>) -> Result<()> {
        let undecodable = || self.store.packs().damaged(from, "the frame does not decode");
        let bytes = decode_frame(stored.clone()).ok_or_else(undecodable)?;
        let frame = EncodedFrame::of_stored(stored);
        if frame.blocks() == 0 {
            let frame = self.append(frame)?;
            self.moved.insert((from, 0), Place { frame, slot: 0 });
        } else if slots.count_ones() == u32::from(frame.blocks()) {
            let origins: Vec<_> = (0..frame.blocks()).map(|slot| (from, slot)).collect();
            self.add_blocks(frame, &origins, &bytes)?;
        } else {
            for (block, slot) in bytes.chunks(BLOCK_SIZE).zip(0..).filter(|(_, slot)| slots >> slot & 1 == 1)
            {
                self.loose.push((from, slot));
                self.loose_bytes.extend_from_slice(block);
                if self.loose.len() == FRAME_BLOCKS {
                    self.add_loose()?;
                }
            }
        }
        Ok(())
    }

    fn add_loose(&mut self) -> Result<()> {
        let (origins, bytes) = (std::mem::take(&mut self.loose), std::mem::take(&mut self.loose_bytes));
        if origins.is_empty() {
            Ok(())
        } else {
            self.add_blocks(EncodedFrame::of_blocks(&bytes, Effort::Thorough), &origins, &bytes)
        }
    }

    fn add_blocks(&mut self, frame: EncodedFrame, origins: &[(FrameRef, u8)], bytes: &[u8]) -> Result<()> {
        let frame = self.append(frame)?;
        for ((&origin, block), slot) in origins.iter().zip(bytes.chunks(BLOCK_SIZE)).zip(0..) {
            self.moved.insert(origin, Place { frame, slot });
            self.blocks.insert(blake3::hash(block), Place { frame, slot });
        }
        Ok(())
    }

    fn append(&mut self, frame: EncodedFrame) -> Result<FrameRef> {
        let kind = usize::from(frame.blocks() == 0);
        if self.packs[kind].as_ref().is_some_and(|pack| pack.len() > FULL_PACK_BYTES) {
            self.publish(kind)?;
        }
        let pack = match &mut self.packs[kind] {
            Some(pack) => pack,
            none => none.insert(PackWriter::create(&self.store.temp_dir)?),
        };
        let at = pack.append(frame)?;
        self.written_bytes += at.len as usize;
        Ok(at)
    }

    fn publish(&mut self, kind: usize) -> Result<()> {
        let Some(pack) = self.packs[kind].take() else { return Ok(()) };
        self.written_packs += 1;
        pack.publish(&self.store.pack_dir)
    }

    /// Makes the copies durable.
    fn finish(&mut self) -> Result<()> {
        self.add_loose()?;
        (0..self.packs.len()).try_for_each(|kind| self.publish(kind))?;
        sync_dir(&self.store.pack_dir)
    }

    /// Points the blocks, and `nodes`, at the copies, in one write.
    fn forward(self, nodes: &[Hash]) -> Result<()> {
        let moved = |place: Place| self.moved.get(&(place.frame, place.slot)).copied().unwrap_or(place);
        let forwarded = |NodeEntry { frame, hints }| NodeEntry {
            frame: moved(Place { frame, slot: 0 }).frame,
            hints: runs_of(&places_of(&hints).map(|place| place.map(moved))),
        };
        self.store.index.insert_alone(|| {
            let found = nodes.iter().zip(self.store.index.nodes(nodes)?);
            let nodes = found.filter_map(|(&hash, entry)| Some((hash, forwarded(entry?)))).collect();
            Ok(Entries { blocks: self.blocks, nodes })
        })
    }
}
