//! Going through a tree in rounds, so that memory does not grow with the disk.

use std::collections::HashSet;

use blake3::Hash;

use crate::error::Result;
use crate::store::node::{Node, ROOT_LEVEL};

/// Up to 1.5 GiB of a disk, for which a round holds up to about 100 MiB of names and places.
const ROUND_LEAVES: usize = 6144;
const BATCH_BRANCHES: usize = 1024;

pub(super) trait Visitor {
    /// Returns the nodes of these names, which are above the leaves.
    fn branches(&mut self, hashes: &[Hash], level: u8) -> Result<Vec<Node>>;

    /// Deals with these leaves, and with the branches since the last round.
    fn round(&mut self, leaves: &[Hash]) -> Result<()>;
}

/// Visits each branch once, and the leaves in address order.
pub(super) fn walk(root: Option<Hash>, visitor: &mut dyn Visitor) -> Result<()> {
    let Some(root) = root else { return Ok(()) };
    let mut walk = Walk { visitor, branches: HashSet::new(), leaves: Vec::new(), queued: HashSet::new() };
    walk.descend(&[root], ROOT_LEVEL)?;
    walk.visitor.round(&walk.leaves)
}

struct Walk<'a> {
    visitor: &'a mut dyn Visitor,
    branches: HashSet<(u8, Hash)>,
    leaves: Vec<Hash>,
    queued: HashSet<Hash>,
}

impl Walk<'_> {
    fn descend(&mut self, hashes: &[Hash], level: u8) -> Result<()> {
        for batch in hashes.chunks(BATCH_BRANCHES) {
            let nodes = self.visitor.branches(batch, level)?;
            let mut children = nodes.iter().flat_map(Node::present).map(|(_, child)| child);
            if level == 1 {
                children.try_for_each(|leaf| self.queue(leaf))?;
            } else {
                let unseen: Vec<_> = children.filter(|&child| self.branches.insert((level, child))).collect();
                self.descend(&unseen, level - 1)?;
            }
        }
        Ok(())
    }

    fn queue(&mut self, leaf: Hash) -> Result<()> {
        if self.leaves.len() == ROUND_LEAVES {
            self.visitor.round(&std::mem::take(&mut self.leaves))?;
            self.queued.clear();
        }
        if self.queued.insert(leaf) {
            self.leaves.push(leaf);
        }
        Ok(())
    }
}
