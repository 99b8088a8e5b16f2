//! Finding blocks and nodes at a remote, and fetching their frames in merged ranges.

use std::collections::HashSet;
use std::path::Path;

use blake3::Hash;
use rayon::prelude::*;

use super::catalog::Catalog;
use super::closure::Closure;
use super::fetcher::read_fetched;
use super::frames::{Opened, Piece};
use super::listing::{Holds, Listing, end_of, pack_object};
use super::session::{Part, Session, cut};
use crate::error::Result;
use crate::pack::PackId;

/// A gap this small costs less to fetch than another request does.
const MAX_GAP_BYTES: u64 = 16 << 10;
const MAX_RANGE_BYTES: u64 = 4 << 20;
/// Bounds what one range decodes to.
const MAX_RANGE_FRAMES: usize = 512;

pub(super) struct Downloader<'a> {
    pub session: &'a Session<'a>,
    pub catalog: &'a Catalog<'a>,
    pub cache_dir: &'a Path,
    /// The packs that it has read from.
    pub packs: HashSet<PackId>,
}

impl Downloader<'_> {
    /// Finds the frames that hold `missing`, and tells `found` of each listing that has some.
    pub(super) fn locate(
        &self,
        closure: &Closure,
        holds: Holds,
        mut missing: HashSet<Hash>,
        mut found: impl FnMut(Listing) -> Result<()>,
    ) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        if missing.is_empty() {
            return Ok(pieces);
        }
        let mut failure = None;
        self.catalog.scan(closure.packs_of(holds), |listing| {
            // It does no harm unless something is wanted from that pack.
            let Ok(listing) = listing.map_err(|error| failure = Some(error)) else { return Ok(()) };
            let before = pieces.len();
            for listed in listing.frames.iter().filter(|_| listing.holds == holds) {
                let named = (0..).zip(listed.hashes.iter().copied());
                let wanted: Vec<_> = named.filter(|(_, hash)| missing.remove(hash)).collect();
                if !wanted.is_empty() {
                    pieces.push(Piece { at: listed.at, wanted });
                }
            }
            if pieces.len() > before { found(listing) } else { Ok(()) }
        })?;
        if missing.is_empty() {
            return Ok(pieces);
        }
        Err(failure.unwrap_or_else(|| closure.damaged(self.session.remote, "its packs lack part of it")))
    }

    /// Hands over the verified contents of the pieces, some at a time.
    pub(super) fn fetch(
        &mut self,
        pieces: &[Piece],
        holds: Holds,
        mut take: impl FnMut(Vec<Opened>) -> Result<()>,
    ) -> Result<()> {
        let Session { remote, meter, .. } = self.session;
        meter.expect(stored_bytes(pieces.iter()));
        let mut unfetched = Vec::new();
        // What a lazy disk has read already need not travel again.
        for batch in pieces.chunks(MAX_RANGE_FRAMES) {
            let kept = |piece: &Piece| piece.open(&read_fetched(self.cache_dir, piece.at)?, holds).ok();
            let opened: Vec<_> = batch.par_iter().map(kept).collect();
            let (there, rest): (Vec<_>, Vec<_>) =
                batch.iter().zip(&opened).partition(|(_, kept)| kept.is_some());
            unfetched.extend(rest.into_iter().map(|(piece, _)| piece));
            let bytes = stored_bytes(there.into_iter().map(|(piece, _)| piece));
            take(opened.into_iter().flatten().collect())?;
            meter.advance(bytes)?;
        }

        let parts = ranges(&unfetched).map(|range| {
            let (first, last) = (range[0].at, range[range.len() - 1].at);
            (range, pack_object(first.pack), Part::Range(first.offset.into()..end_of(last)))
        });
        self.session.get_each(parts, |range, bytes| {
            let (object, start) = (pack_object(range[0].at.pack), range[0].at.offset.into());
            let bytes = bytes.ok_or_else(|| remote.missing(&object))?;
            let opened = range.par_iter().map(|piece| {
                let opened = cut(&bytes, start, piece.at).and_then(|stored| piece.open(stored, holds));
                opened.map_err(|cause| remote.damaged(&object, piece.at.offset.into(), cause))
            });
            take(opened.collect::<Result<_>>()?)?;
            self.packs.insert(range[0].at.pack);
            meter.advance(stored_bytes(range.iter().copied()))
        })
    }
}

fn stored_bytes<'a>(pieces: impl Iterator<Item = &'a Piece>) -> u64 {
    pieces.map(|piece| u64::from(piece.at.len)).sum()
}

/// Splits pieces, of which each pack's are together and in order, into those that one request fetches.
fn ranges<'a>(mut pieces: &'a [&'a Piece]) -> impl Iterator<Item = &'a [&'a Piece]> {
    std::iter::from_fn(move || {
        let first = pieces.first()?.at;
        let joined = pieces.windows(2).take(MAX_RANGE_FRAMES - 1).take_while(|pair| {
            let (last, next) = (pair[0].at, pair[1].at);
            next.pack == first.pack
                && u64::from(next.offset) <= end_of(last) + MAX_GAP_BYTES
                && end_of(next) <= u64::from(first.offset) + MAX_RANGE_BYTES
        });
        pieces.split_off(..1 + joined.count())
    })
}
