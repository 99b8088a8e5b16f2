//! Building the levels above the leaves, from subtrees that arrive in address order.

use blake3::Hash;

use super::sink::Sink;
use crate::error::Result;
use crate::format::narrow;
use crate::store::node::{Node, ROOT_LEVEL, span};

/// The nodes on the path from the root to the latest subtree, each with the first block that it spans.
pub(super) struct Branches {
    open: Vec<(u64, Node)>,
    root: Option<Hash>,
}

impl Branches {
    pub(super) fn new() -> Self {
        Self { open: Vec::new(), root: None }
    }

    /// Adds the node `hash`, which is at `level` and starts at block `first`.
    pub(super) fn add(&mut self, sink: &mut Sink<'_, '_>, level: u8, first: u64, hash: Hash) -> Result<()> {
        while self.open.last().is_some_and(|(start, node)| first >= start + span(node.level)) {
            self.close(sink)?;
        }
        let lowest_open = self.open.last().map_or(ROOT_LEVEL + 1, |(_, node)| node.level);
        for level in (level + 1..lowest_open).rev() {
            self.open.push((first - first % span(level), Node::empty(level)));
        }
        self.attach(level, first, hash);
        Ok(())
    }

    /// Returns the root, or `None` if nothing was added.
    pub(super) fn finish(mut self, sink: &mut Sink<'_, '_>) -> Result<Option<Hash>> {
        while !self.open.is_empty() {
            self.close(sink)?;
        }
        Ok(self.root)
    }

    fn close(&mut self, sink: &mut Sink<'_, '_>) -> Result<()> {
        if let Some((first, node)) = self.open.pop()
            && let Some(encoded) = node.encode()
        {
            sink.add_branch(&encoded, node.level)?;
            self.attach(node.level, first, encoded.hash);
        }
        Ok(())
    }

    fn attach(&mut self, level: u8, first: u64, hash: Hash) {
        match self.open.last_mut() {
            Some((start, parent)) => {
                parent.children[narrow::<usize, _>((first - *start) / span(level))] = Some(hash)
            }
            None => self.root = Some(hash),
        }
    }
}
