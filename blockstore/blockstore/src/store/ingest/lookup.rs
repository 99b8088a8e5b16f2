//! Finding what the store already holds.
//!
//! A hit counts only once its frame has been read and found intact. So an ingest never builds on damage,
//! and importing the data again repairs it.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use blake3::Hash;
use nix::errno::Errno;

use crate::error::{Error, Result};
use crate::pack::{FrameRef, PackId};
use crate::store::index::Place;
use crate::store::tree::{PackState, Trees};
use crate::sync::lock;

const MAX_REMEMBERED_FRAMES: usize = 1 << 16;

pub(in crate::store) struct Lookup<'a> {
    pub trees: Trees<'a>,
    intact_frames: Mutex<HashMap<FrameRef, bool>>,
    damaged_packs: Mutex<HashSet<PackId>>,
}

impl<'a> Lookup<'a> {
    pub(in crate::store) fn new(trees: Trees<'a>) -> Self {
        Self { trees, intact_frames: Mutex::default(), damaged_packs: Mutex::default() }
    }

    /// Whether a node is stored, and for a leaf, all of its blocks too.
    pub(in crate::store) fn has_node(&self, hash: Hash, level: u8) -> Result<bool> {
        let Some(entry) = self.trees.entries(&[hash])?.pop().flatten() else { return Ok(false) };
        let mut is_intact = self.is_intact(entry.frame)? && (level > 0 || !entry.hints.is_empty());
        for run in &entry.hints {
            is_intact &= self.is_intact(run.frame)?;
        }
        Ok(is_intact)
    }

    pub(in crate::store) fn blocks(&self, hashes: &[Hash]) -> Result<Vec<Option<Place>>> {
        let mut places = self.trees.places(hashes)?;
        for place in &mut places {
            if let Some(Place { frame, .. }) = *place
                && !self.is_intact(frame)?
            {
                *place = None;
            }
        }
        Ok(places)
    }

    pub(in crate::store) fn damaged_packs(&self) -> HashSet<PackId> {
        lock(&self.damaged_packs).clone()
    }

    fn is_intact(&self, frame: FrameRef) -> Result<bool> {
        if let Some(&is_intact) = lock(&self.intact_frames).get(&frame) {
            return Ok(is_intact);
        }
        match self.trees.state(frame.pack) {
            PackState::Sound | PackState::Damaged => {}
            PackState::Remote => return Ok(false),
            // It may have been lost rather than collected, and then cached maps still lead to it.
            PackState::Gone => {
                lock(&self.damaged_packs).insert(frame.pack);
                return Ok(false);
            }
        }
        let is_intact = match self.trees.packs.read_stored(frame) {
            Ok(_) => true,
            Err(error) if is_damage(&error) => {
                if lock(&self.damaged_packs).insert(frame.pack) {
                    tracing::warn!(%error, "storing damaged data again");
                }
                false
            }
            Err(error) => return Err(error),
        };
        let mut intact_frames = lock(&self.intact_frames);
        if intact_frames.len() == MAX_REMEMBERED_FRAMES {
            intact_frames.clear();
        }
        intact_frames.insert(frame, is_intact);
        Ok(is_intact)
    }
}

/// Tells lost data from failures that say nothing about the pack, such as running out of descriptors.
pub(in crate::store) fn is_damage(error: &Error) -> bool {
    match error {
        Error::Damaged { .. } | Error::WrongFormat { .. } => true,
        Error::Io { cause, .. } => {
            matches!(cause.raw_os_error().map(Errno::from_raw), Some(Errno::ENOENT | Errno::EIO))
        }
        _ => false,
    }
}
