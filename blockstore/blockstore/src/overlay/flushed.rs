//! The flushed layers of an overlay, as a commit reads them. Another process may have the overlay open.

use std::path::Path;
use std::sync::Arc;

use super::Frozen;
use super::layer::{Layer, for_each_owner, read_through};
use super::logged::{Logged, between_rebases};
use crate::error::{Error, Result};
use crate::ranges::BlockSet;
use crate::{BLOCK_BYTES, ManifestId, blocks_touching};

pub(crate) struct Flushed {
    pub base: ManifestId,
    pub len: u64,
    /// The blocks of the base that are replaced.
    pub claimed: BlockSet,
    layers: Vec<Arc<Layer>>,
}

impl Flushed {
    /// Every layer.
    pub(crate) fn load(dir: &Path) -> Result<Self> {
        between_rebases(dir, || Self::open(dir, Logged::require(dir, false)?))
    }

    /// The layers that `frozen` covers.
    pub(crate) fn load_frozen(dir: &Path, frozen: &Frozen) -> Result<Self> {
        between_rebases(dir, || {
            let mut logged = Logged::require(dir, false)?;
            // The layer that the freeze began gets its log only when those beneath it are complete.
            let above = logged.layers.iter().position(|layer| frozen.began(layer.header));
            logged.layers.truncate(above.ok_or_else(|| Error::UnknownFreeze { path: dir.to_owned() })?);
            Self::open(dir, logged)
        })
    }

    fn open(dir: &Path, logged: Logged) -> Result<Self> {
        let (base, len, claimed) = (logged.base, logged.len, logged.claimed());
        Ok(Self { base, len, claimed, layers: logged.open_layers(dir, false)? })
    }

    /// Those of the claimed blocks that are not holes.
    pub(crate) fn allocated(&self) -> Result<BlockSet> {
        let mut allocated = BlockSet::default();
        for (position, layer) in self.layers.iter().enumerate() {
            layer.data.for_each_extent(0..self.len.next_multiple_of(BLOCK_BYTES), |extent| {
                for_each_owner(&self.layers[position..], extent, &mut |owner, bytes| {
                    if owner.is_some_and(|owner| owner.header.layer == layer.header.layer) {
                        allocated.insert(blocks_touching(bytes));
                    }
                    Ok::<_, Error>(())
                })
            })?;
        }
        Ok(allocated)
    }

    /// Blocks that are not claimed read as zeros.
    pub(crate) fn read_at(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        read_through(&self.layers, buf, offset, |part, _| {
            part.fill(0);
            Ok(())
        })
    }
}
