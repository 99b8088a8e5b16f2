//! The `base:allocation` context: which parts of the disk are holes.

use std::ops::{ControlFlow, Range};

use rewarm_blockstore::{Overlay, Result};

pub(super) const CONTEXT_NAME: &[u8] = b"base:allocation";
pub(super) const CONTEXT_ID: u32 = 1;

const DATA: u32 = 0;
/// A hole, which reads as zeros.
const HOLE: u32 = 0b11;

/// Describes the start of `bytes`, which is shorter than 4 GiB, in at most `limit` pairs of length and state.
pub(super) fn extents(overlay: &Overlay, bytes: Range<u64>, limit: usize) -> Result<Vec<[u32; 2]>> {
    let mut extents = Extents { list: Vec::new(), end: bytes.start, limit, is_full: false };
    overlay.for_each_data(bytes.clone(), &mut |data| {
        extents.extend_to(data.start.min(bytes.end), HOLE);
        extents.extend_to(data.end.min(bytes.end), DATA);
        if extents.is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    extents.extend_to(bytes.end, HOLE);
    Ok(extents.list)
}

struct Extents {
    list: Vec<[u32; 2]>,
    end: u64,
    limit: usize,
    is_full: bool,
}

impl Extents {
    fn extend_to(&mut self, end: u64, state: u32) {
        if self.is_full || end <= self.end {
            return;
        }
        let len = u32::try_from(end - self.end).unwrap_or(u32::MAX);
        self.end = end;
        let has_room = self.list.len() < self.limit;
        match self.list.last_mut() {
            Some([last_len, last_state]) if *last_state == state => *last_len += len,
            _ if has_room => self.list.push([len, state]),
            _ => self.is_full = true,
        }
    }
}
