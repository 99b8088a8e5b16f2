//! Freezing an overlay's contents while writes go on, and dropping the frozen layers once they are stored.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::directory::{log_path, remove_layers};
use super::layer::Layer;
use super::log::Header;
use super::{MAX_LAYERS, Overlay, Stack};
use crate::error::{Error, Result};
use crate::format::checksum;
use crate::sync::{lock, write};
use crate::{Reader, publish_file};

/// Names the contents that an overlay had at one [`Overlay::freeze`], for any process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frozen {
    /// The layer that the freeze began.
    layer: u32,
    /// Random, since other overlays use the same layer numbers, as does this one if a crash loses the freeze.
    nonce: u64,
}

impl Frozen {
    pub(super) fn began(&self, layer: Header) -> bool {
        (self.layer, self.mark()) == (layer.layer, layer.beneath)
    }

    fn mark(&self) -> [u8; 32] {
        checksum(&[&self.nonce.to_le_bytes()])
    }
}

impl Overlay {
    /// Fixes the present contents for ever, and sends later writes to a new layer. It does no I/O and waits
    /// for none. A write that is under way falls wholly before the freeze or wholly after it.
    ///
    /// After the next [`Self::flush`] the freeze is durable, and `Store::commit_frozen` can store it. An
    /// overlay holds at most 64 layers, so [`Self::rebase`] should follow.
    pub fn freeze(&self) -> Result<Frozen> {
        let mut stack = write(&self.stack);
        let top = stack.top();
        let layer = top.header.layer.checked_add(1).filter(|_| stack.layers.len() < MAX_LAYERS);
        let layer =
            layer.ok_or_else(|| Error::TooManyLayers { path: self.dir.clone(), limit: MAX_LAYERS })?;
        let frozen = Frozen { layer, nonce: RandomState::new().hash_one(layer) };
        let above = Layer::empty(&self.dir, Header { layer, beneath: frozen.mark(), len: self.len }, None);
        // Under the stack's lock, so that a write that the old layer refuses finds the new one.
        top.freeze();
        let layers = stack.layers.iter().cloned().chain([above]).collect();
        *stack = Arc::new(Stack { base: Arc::clone(&stack.base), layers });
        Ok(frozen)
    }

    /// Replaces the base and the layers that `frozen` covers with `new_base`, which must be what
    /// `Store::commit_frozen` made of them. Earlier freezes can no longer be committed. Reads and writes go
    /// on meanwhile.
    ///
    /// After a crash the overlay has the same contents over either base, and [`Self::inspect`] says which.
    pub fn rebase(&self, frozen: &Frozen, new_base: Reader) -> Result<()> {
        let mut flusher = lock(&self.flusher);
        let dropped = self.stack().layers.iter().position(|layer| frozen.began(layer.header));
        let dropped = dropped.ok_or_else(|| Error::UnknownFreeze { path: self.dir.clone() })?;
        if new_base.len() != self.len {
            return Err(Error::NotItsCommit { path: self.dir.clone(), given: new_base.id() });
        }
        // The root is about to name this layer's log.
        if flusher.top_layer.is_none_or(|flushed| flushed < frozen.layer) {
            self.flush_with(&mut flusher)?;
        }
        let root = Header { layer: frozen.layer, beneath: new_base.id().0, len: self.len };
        publish_file(&log_path(&self.dir, 0), &root.encode())?;

        let mut stack = write(&self.stack);
        let rebased = Stack { base: Arc::new(new_base), layers: stack.layers[dropped..].to_vec() };
        let old = std::mem::replace(&mut *stack, Arc::new(rebased));
        drop(stack);
        // Freeing a large layer takes a while, so neither a request nor a flush waits for it.
        drop(flusher);
        drop(old);
        remove_layers(&self.dir, |layer| layer < frozen.layer)
    }
}
