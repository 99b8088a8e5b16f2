//! Which packs a remote has, and which of them a collection has set aside.

use std::collections::BTreeMap;

use super::catalog::Sizes;
use super::session::{Entry, Session};
use crate::error::Result;
use crate::pack::PackId;

/// The objects that exist of one pack.
#[derive(Default)]
pub(super) struct PackObjects {
    pub pack: Option<Entry>,
    pub listing: Option<Entry>,
    /// Says that a collection may delete the pack. It holds a copy of the listing, and outlasts the pack.
    pub mark: Option<Entry>,
}

pub(super) fn mark_object(pack: PackId) -> String {
    format!("unneeded/{:016x}", pack.0)
}

/// Every pack of which the remote has any object.
pub(super) fn all_packs(session: &Session<'_>) -> Result<BTreeMap<PackId, PackObjects>> {
    let mut packs = BTreeMap::<PackId, PackObjects>::new();
    // A mark is deleted after its pack. So with the marks listed first, a pack that shows none really had none.
    for entry in session.list("unneeded")? {
        if let Some(pack) = parse_id(&entry.name, "") {
            packs.entry(pack).or_default().mark = Some(entry);
        }
    }
    for entry in session.list("packs")? {
        if let Some(pack) = parse_id(&entry.name, ".pack") {
            packs.entry(pack).or_default().pack = Some(entry);
        } else if let Some(pack) = parse_id(&entry.name, ".listing") {
            packs.entry(pack).or_default().listing = Some(entry);
        }
    }
    Ok(packs)
}

/// The packs that a push may count on: those with a listing and no mark.
pub(super) fn usable_packs(session: &Session<'_>) -> Result<BTreeMap<PackId, Sizes>> {
    let usable = all_packs(session)?.into_iter().filter_map(|(id, objects)| match objects {
        PackObjects { pack: Some(pack), listing: Some(listing), mark: None } => {
            Some((id, Sizes { pack: pack.size, listing: listing.size }))
        }
        _ => None,
    });
    Ok(usable.collect())
}

/// The size of each pack that can be read, be it set aside or not.
pub(super) fn readable_packs(session: &Session<'_>) -> Result<BTreeMap<PackId, u64>> {
    let entries = session.list("packs")?.into_iter();
    Ok(entries.filter_map(|entry| Some((parse_id(&entry.name, ".pack")?, entry.size))).collect())
}

/// The pack whose id, followed by `suffix`, is exactly `name`.
pub(super) fn parse_id(name: &str, suffix: &str) -> Option<PackId> {
    let digits = name.strip_suffix(suffix)?;
    let id = u64::from_str_radix(digits, 16).ok()?;
    (digits == format!("{id:016x}")).then_some(PackId(id))
}
