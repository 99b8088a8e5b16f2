//! Building packs in memory, so that a full disk can still be pushed, and sending several at a time.

use std::collections::VecDeque;

use super::catalog::{Catalog, Sizes};
use super::frames::Named;
use super::listing::{Holds, Listed, Listing, listing_object, pack_object};
use super::session::{Request, Session};
use crate::BLOCK_BYTES;
use crate::error::Result;
use crate::files::random_id;
use crate::format::narrow;
use crate::pack::{PACK_HEADER_BYTES, PackId, pack_header};

/// Smaller than a local pack, since an interrupted push loses the ones that are under way.
const FULL_PACK_BYTES: usize = 16 << 20;
/// Keeps a listing near 1 MiB when blocks compress well.
const FULL_PACK_NAMES: usize = 1 << 15;
const WINDOW: usize = 4;

/// A pack that is at the remote, with its listing.
pub(super) type Sent = (PackId, Holds, Sizes);

pub(super) struct Uploader<'a> {
    session: &'a Session<'a>,
    catalog: &'a Catalog<'a>,
    open: Option<OpenPack>,
    /// Each with the bytes of progress that it stands for.
    started: VecDeque<(Request<()>, u64)>,
    sent: Vec<Sent>,
}

struct OpenPack {
    bytes: Vec<u8>,
    listing: Listing,
    names: usize,
}

impl<'a> Uploader<'a> {
    pub(super) fn new(session: &'a Session<'a>, catalog: &'a Catalog<'a>) -> Self {
        Self { session, catalog, open: None, started: VecDeque::new(), sent: Vec::new() }
    }

    pub(super) fn add(&mut self, frames: Vec<Named>, holds: Holds) -> Result<()> {
        for (frame, hashes) in frames {
            if self.open.as_ref().is_some_and(|open| {
                open.listing.holds != holds
                    || open.bytes.len() >= FULL_PACK_BYTES
                    || open.names >= FULL_PACK_NAMES
            }) {
                self.send()?;
            }
            let open = match &mut self.open {
                Some(open) => open,
                none => none.insert(OpenPack::new(holds)?),
            };
            let (at, stored) = frame.place(open.listing.pack, open.bytes.len());
            open.bytes.extend(stored);
            open.names += hashes.len();
            open.listing.frames.push(Listed { at, hashes });
        }
        self.wait_until(WINDOW)
    }

    pub(super) fn finish(mut self) -> Result<Vec<Sent>> {
        self.send()?;
        self.wait_until(0)?;
        Ok(self.sent)
    }

    fn send(&mut self) -> Result<()> {
        let Some(OpenPack { mut bytes, listing, names }) = self.open.take() else { return Ok(()) };
        let Listing { pack, holds, .. } = listing;
        let blocks = if holds == Holds::Blocks { names } else { 0 };
        let header = pack_header(pack, bytes.len(), narrow(listing.frames.len()), narrow(blocks));
        bytes[..header.len()].copy_from_slice(&header);
        let listing = listing.encode();
        self.catalog.keep(pack, &listing);
        self.sent.push((pack, holds, Sizes { pack: bytes.len() as u64, listing: listing.len() as u64 }));

        self.wait_until(WINDOW - 1)?;
        // The listing is what makes a pack count, so it goes second.
        let request =
            self.session.start_put(vec![(pack_object(pack), bytes), (listing_object(pack), listing)])?;
        self.started.push_back((request, blocks as u64 * BLOCK_BYTES));
        Ok(())
    }

    /// Waits until at most `left` uploads are under way.
    fn wait_until(&mut self, left: usize) -> Result<()> {
        while self.started.len() > left
            && let Some((request, progress)) = self.started.pop_front()
        {
            self.session.wait(&request)?;
            self.session.meter.advance(progress)?;
        }
        self.session.meter.advance(0)
    }
}

impl OpenPack {
    fn new(holds: Holds) -> Result<Self> {
        // With room for the frame that fills it.
        let mut bytes = Vec::with_capacity(FULL_PACK_BYTES + (128 << 10));
        bytes.resize(narrow(PACK_HEADER_BYTES), 0);
        Ok(Self {
            bytes,
            listing: Listing { pack: PackId(random_id()?), holds, frames: Vec::new() },
            names: 0,
        })
    }
}
