//! A manifest as a remote keeps it: with the packs that hold all of it, so that a pull reads no other listing.

use std::collections::BTreeMap;
use std::path::Path;

use super::Remote;
use super::listing::Holds;
use super::sealed::{seal, unseal};
use super::session::{Part, Session};
use crate::error::{Error, Result};
use crate::format::Format;
use crate::pack::PackId;
use crate::store::manifest::Manifest;
use crate::{MAX_DISK_BYTES, ManifestId};

pub(super) const FORMAT: Format = Format { name: "remote manifest", magic: *b"RWRMCLOS", version: 1 };
const MAX_BYTES: u64 = 32 << 20;

pub(super) struct Closure {
    pub manifest: Manifest,
    pub packs: BTreeMap<PackId, Holds>,
}

impl Closure {
    pub(super) fn packs_of(&self, holds: Holds) -> Vec<PackId> {
        self.packs.iter().filter(|&(_, &found)| found == holds).map(|(&pack, _)| pack).collect()
    }

    /// Whether all of its packs are among `packs`.
    pub(super) fn is_within<T>(&self, packs: &BTreeMap<PackId, T>) -> bool {
        self.packs.keys().all(|pack| packs.contains_key(pack))
    }

    pub(super) fn damaged(&self, remote: &Remote, cause: &'static str) -> Error {
        remote.damaged(&object(self.manifest.encode().0), 0, cause)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = self.manifest.len.to_le_bytes().to_vec();
        bytes.extend(self.manifest.root.map_or([0; 32], Into::into));
        for (pack, &holds) in &self.packs {
            bytes.extend(pack.0.to_le_bytes());
            bytes.push(holds as u8);
        }
        seal(&FORMAT, &bytes)
    }

    pub(super) fn decode(bytes: &[u8], path: &Path) -> Result<Self> {
        unseal(&FORMAT, bytes, path, |mut fields| {
            let len = fields.u64().filter(|&len| len <= MAX_DISK_BYTES)?;
            let root = Some(fields.array()?).filter(|root| *root != [0; 32]).map(Into::into);
            let mut packs = BTreeMap::new();
            while !fields.0.is_empty() {
                packs.insert(PackId(fields.u64()?), Holds::decode(fields.u8()?)?);
            }
            Some(Self { manifest: Manifest { len, root }, packs })
        })
    }
}

pub(super) fn object(id: ManifestId) -> String {
    format!("manifests/{id}")
}

pub(super) fn find(session: &Session<'_>, id: ManifestId) -> Result<Option<Closure>> {
    let object = object(id);
    let Some(bytes) = session.get(&object, Part::Whole { max_bytes: MAX_BYTES })? else { return Ok(None) };
    let closure = Closure::decode(&bytes, &session.remote.path(&object))?;
    if closure.manifest.encode().0 != id {
        return Err(session.remote.damaged(&object, 0, "its contents do not match its name"));
    }
    Ok(Some(closure))
}

pub(super) fn require(session: &Session<'_>, id: ManifestId) -> Result<Closure> {
    find(session, id)?.ok_or_else(|| session.remote.missing(&object(id)))
}
