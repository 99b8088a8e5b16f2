//! Names at a remote. Each is a series of numbered records, so that creating an object if it is absent,
//! which a folder can do as well as S3, is enough to replace one conditionally.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::inventory::usable_packs;
use super::location::is_plain;
use super::sealed::{seal, unseal};
use super::session::{Part, Session};
use super::{Remote, closure};
use crate::error::{Error, Result};
use crate::format::Format;
use crate::{ManifestId, Meter};

pub(super) const FORMAT: Format = Format { name: "record", magic: *b"RWRMNAME", version: 1 };
const MAX_BYTES: u64 = 4 << 20;

/// What a name at a remote stood for when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Whatever its publisher wrote.
    pub body: serde_json::Value,
    /// The manifests that it needs.
    pub manifests: Vec<ManifestId>,
    revision: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    name: String,
    revision: u64,
    manifests: Vec<ManifestId>,
    body: serde_json::Value,
}

impl Remote {
    /// The latest record of a name.
    pub fn record(&self, name: &str) -> Result<Option<Record>> {
        if !is_plain(name) {
            return Err(self.location.error(format!("{name:?} is not a name: use letters, digits and ._-")));
        }
        let meter = Meter::default();
        let session = Session::new(self, &meter);
        if !session.has_marker()? {
            return Ok(None);
        }
        latest(&session, name)
    }

    /// Makes `name` stand for `body` and for `manifests`, which must have been pushed. Fails with
    /// [`Error::RemoteConflict`] unless the name is still as `seen`, where `None` means absent.
    ///
    /// It fails with [`Error::RemoteCollected`] if a collection of the remote has taken part of a manifest since it was
    /// pushed. The name may have changed even so: push again, and then publish unless it has.
    pub fn publish(
        &self,
        name: &str,
        body: &serde_json::Value,
        manifests: &[ManifestId],
        seen: Option<&Record>,
    ) -> Result<()> {
        let conflict = || Error::RemoteConflict { url: self.location.url.clone(), name: name.to_owned() };
        // Creating the next revision would not notice that the name was deleted, or its old revisions.
        if self.record(name)?.as_ref() != seen {
            return Err(conflict());
        }
        let revision = seen.map_or(1, |seen| seen.revision + 1);
        let stored = Stored { name: name.into(), revision, manifests: manifests.into(), body: body.clone() };
        let json = serde_json::to_vec(&stored).map_err(|error| self.location.error(error.to_string()))?;
        let (object, bytes) = (object(name, revision), seal(&FORMAT, &json));
        // A record that cannot be read back would make the name unusable.
        if bytes.len() as u64 > MAX_BYTES || decode(&bytes, name, revision, Path::new("")).is_err() {
            return Err(self
                .location
                .error(format!("the record of {name} is over 4 MiB, or nested too deeply")));
        }

        let meter = Meter::default();
        let session = Session::new(self, &meter);
        require_whole(&session, manifests)?;
        session.ensure_marker()?;
        // A request that was retried may find what its own first attempt wrote.
        let is_ours = session.create(&object, bytes.clone())?
            || session.get(&object, Part::Whole { max_bytes: MAX_BYTES })? == Some(bytes);
        // A collection that read the names before this one was written has left its marks by now.
        if is_ours { require_whole(&session, manifests) } else { Err(conflict()) }
    }
}

/// Fails unless the manifests' packs are all there, and none is set aside.
fn require_whole(session: &Session<'_>, manifests: &[ManifestId]) -> Result<()> {
    let closures: Vec<_> =
        manifests.iter().map(|&id| closure::require(session, id)).collect::<Result<_>>()?;
    let usable = usable_packs(session)?;
    match manifests.iter().zip(closures).find(|(_, closure)| !closure.is_within(&usable)) {
        Some((&id, _)) => Err(session.remote.collected(id)),
        None => Ok(()),
    }
}

/// Everything at the remote that may be a name.
pub(super) fn all(session: &Session<'_>) -> Result<Vec<String>> {
    Ok(session.children("names")?.into_iter().filter(|name| is_plain(name)).collect())
}

/// The highest revision of a name, if it has any.
pub(super) fn latest(session: &Session<'_>, name: &str) -> Result<Option<Record>> {
    let files = session.children(&format!("names/{name}"))?.into_iter();
    let Some(revision) = files.filter(|file| file.len() == 16).filter_map(|file| file.parse().ok()).max()
    else {
        return Ok(None);
    };
    let (remote, object) = (session.remote, object(name, revision));
    let bytes = session.get(&object, Part::Whole { max_bytes: MAX_BYTES })?;
    decode(&bytes.ok_or_else(|| remote.missing(&object))?, name, revision, &remote.path(&object)).map(Some)
}

fn object(name: &str, revision: u64) -> String {
    format!("names/{name}/{revision:016}")
}

pub(super) fn decode(bytes: &[u8], name: &str, revision: u64, path: &Path) -> Result<Record> {
    unseal(&FORMAT, bytes, path, |fields| {
        let Stored { name: found, revision: number, manifests, body } =
            serde_json::from_slice(fields.0).ok()?;
        (found == name && number == revision).then_some(Record { body, manifests, revision })
    })
}
