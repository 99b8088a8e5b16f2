//! What a remote holds. Listings are visited one at a time, so memory does not grow with the remote, and are
//! kept under `cache/`, so each travels once.

use std::fs;
use std::path::PathBuf;

use super::inventory::mark_object;
use super::listing::{self, Listing, listing_object};
use super::session::{Part, Session};
use crate::error::{Context, Result};
use crate::format::checksum;
use crate::pack::PackId;
use crate::store::{Store, create_private_dir};

/// The sizes of a pack and of its listing.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub pack: u64,
    pub listing: u64,
}

impl Sizes {
    pub(super) fn fit(self, listing: &Listing) -> bool {
        self.pack == listing.pack_len() && self.listing == listing.encode().len() as u64
    }
}

pub(super) struct Catalog<'a> {
    session: &'a Session<'a>,
    cache_dir: PathBuf,
    /// Keeps one remote's listings from being taken for another's.
    remote_tag: u32,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(store: &Store, session: &'a Session<'a>) -> Self {
        let remote_tag = u32::from_le_bytes(checksum(&[session.remote.location.url.as_bytes()]));
        Self { session, cache_dir: store.cache.dir().to_owned(), remote_tag }
    }

    /// Visits the listing of each pack, or the reason why the remote has no good one, in no fixed order.
    pub(super) fn scan(
        &self,
        packs: impl IntoIterator<Item = PackId>,
        mut visit: impl FnMut(Result<Listing>) -> Result<()>,
    ) -> Result<()> {
        let mut uncached = Vec::new();
        for pack in packs {
            let path = self.cached(pack);
            match fs::read(&path).ok().and_then(|bytes| Listing::decode(&bytes, pack, &path).ok()) {
                Some(listing) => self.session.meter.advance(0).and_then(|()| visit(Ok(listing)))?,
                None => {
                    uncached.push((pack, listing_object(pack), Part::Whole { max_bytes: listing::MAX_BYTES }))
                }
            }
        }
        self.session.get_each(uncached, |pack, bytes| {
            let (remote, object) = (self.session.remote, listing_object(pack));
            // A pack that a collection has set aside can be read until it is deleted.
            let bytes = match bytes {
                None => {
                    self.session.get(&mark_object(pack), Part::Whole { max_bytes: listing::MAX_BYTES })?
                }
                found => found,
            };
            visit(bytes.ok_or_else(|| remote.missing(&object)).and_then(|bytes| {
                Listing::decode(&bytes, pack, &remote.path(&object)).inspect(|_| self.keep(pack, &bytes))
            }))
        })
    }

    /// A listing that is not kept, or only in part, is downloaded again.
    pub(super) fn keep(&self, pack: PackId, listing: &[u8]) {
        let path = self.cached(pack);
        let written = create_private_dir(&self.cache_dir)
            .and_then(|()| fs::write(&path, listing).context("write", &path));
        if let Err(error) = written {
            tracing::debug!(%error, "a listing is not cached");
        }
    }

    fn cached(&self, pack: PackId) -> PathBuf {
        self.cache_dir.join(format!("{:016x}-{:08x}.listing", pack.0, self.remote_tag))
    }
}
