//! Collecting, verifying and measuring the store, in terms of who owns what.

use std::sync::PoisonError;

use rewarm_blockstore::{self as blockstore, Collected, ManifestId, Meter, Pin, Usage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::roots::Root;
use crate::{Error, Owner, Result, Slots, Storage};

/// What a verification found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    /// The data that was read and found right.
    pub checked_bytes: u64,
    /// The data that lazy pulls left at their remotes, which was not checked.
    pub remote_bytes: u64,
    /// What cannot be read in full.
    pub damaged: Vec<Affected>,
}

/// An owner of damaged data. An image's name comes with its generation.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Affected {
    /// Who it is.
    #[serde(flatten)]
    pub owner: Owner,
    /// How much is known to be unreadable.
    pub lost_bytes: u64,
    /// The first error.
    pub cause: String,
}

/// What one owner takes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OwnerUsage {
    /// Who it is.
    #[serde(flatten)]
    pub owner: Owner,
    /// Zeros if it cannot be measured.
    #[serde(flatten)]
    pub usage: Usage,
    /// Why it cannot be measured.
    pub error: Option<String>,
}

impl Storage {
    /// Deletes all that no root needs. A root whose record cannot be read might lead to anything that the store had when
    /// this was first seen, so all of that is kept until the record is repaired or removed.
    pub fn collect(&self, meter: &Meter) -> Result<Collected> {
        let data_dir = self.host.data_dir();
        // Taking the leftovers deletes the empty ones. On a full disk there may be no room to lock them.
        _ = Slots::lock(data_dir).and_then(|slots| slots.leftovers(|_| true).map(drop));
        let mut roots = Ok(Vec::new());
        let manifests = || {
            roots = self.roots().and_then(|roots| self.resolve_unreadable(roots));
            let roots: &Vec<_> = roots.as_ref().map_err(|_| blockstore::Error::Cancelled)?;
            Ok(roots.iter().flat_map(|(_, manifests): &(_, Vec<_>)| manifests.clone()).collect())
        };
        let collected = self.store().collect(manifests, meter);
        let roots = roots?;
        collected.map_err(|error| match error {
            blockstore::Error::Unmarkable { id, cause } if roots.iter().any(|(_, ids)| ids.contains(&id)) => {
                let owners =
                    roots.iter().filter(|(_, ids)| ids.contains(&id)).map(|(owner, _)| owner.to_string());
                Error::Unmarkable { owners: owners.collect::<Vec<_>>().join(", "), cause: cause.to_string() }
            }
            error => error.into(),
        })
    }

    fn resolve_unreadable(&self, roots: Vec<Root>) -> Result<Vec<(Owner, Vec<ManifestId>)>> {
        let mut spared = self.spared.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = std::mem::take(&mut *spared);
        let mut resolved = Vec::new();
        for root in roots {
            let owner = root.label();
            let manifests = match root.manifests {
                Ok(manifests) => manifests,
                Err(_) => {
                    let manifests =
                        earlier.get(&owner).cloned().map_or_else(|| self.store().manifests(), Ok)?;
                    spared.insert(owner.clone(), manifests.clone());
                    manifests
                }
            };
            resolved.push((owner, manifests));
        }
        Ok(resolved)
    }

    /// The roots whose records cannot be read, each with the reason.
    pub fn unreadable(&self) -> Result<Vec<(Owner, Error)>> {
        Ok(self.roots()?.into_iter().filter_map(|root| Some((root.owner, root.manifests.err()?))).collect())
    }

    /// Reads all that the roots hold.
    pub fn verify(&self, meter: &Meter) -> Result<Health> {
        let (mut pinned, mut damaged) = (Vec::new(), Vec::new());
        for root in self.roots()? {
            let owner = root.label();
            match self.pins(root.manifests) {
                Ok(pins) => pinned.push((owner, pins)),
                Err(error) => damaged.push(Affected { owner, lost_bytes: 0, cause: error.to_string() }),
            }
        }
        if !damaged.is_empty() {
            // One that was removed and collected since it was listed is not damaged.
            let present: Vec<_> = self.roots()?.iter().map(Root::label).collect();
            damaged.retain(|affected| present.contains(&affected.owner));
        }
        let pins: Vec<_> = pinned.iter().flat_map(|(_, pins)| pins.clone()).collect();
        let verified = self.store().verify(&pins, meter)?;
        for (owner, pins) in pinned {
            let is_ours =
                |damage: &&blockstore::Damage| pins.iter().any(|pin| pin.manifest() == damage.manifest);
            let found: Vec<_> = verified.damage.iter().filter(is_ours).collect();
            let lost_bytes = found.iter().map(|damage| damage.lost_bytes).sum();
            damaged.extend(found.first().map(|first| Affected {
                owner,
                lost_bytes,
                cause: first.cause.clone(),
            }));
        }
        Ok(Health { checked_bytes: verified.checked_bytes, remote_bytes: verified.remote_bytes, damaged })
    }

    /// Measures each disk, each image with all its generations, and each overlay's base.
    pub fn usage(&self) -> Result<Vec<OwnerUsage>> {
        let (mut owners, mut pinned): (Vec<OwnerUsage>, Vec<Vec<Pin>>) = Default::default();
        for Root { owner, generation, manifests } in self.roots()? {
            if generation.is_none() || owners.last().is_none_or(|last| last.owner != owner) {
                owners.push(OwnerUsage { owner, usage: Usage::default(), error: None });
                pinned.push(Vec::new());
            }
            let last = owners.len() - 1;
            match self.pins(manifests) {
                Ok(pins) => pinned[last].extend(pins),
                Err(error) => owners[last].error = Some(error.to_string()),
            }
        }
        for (owner, usage) in owners.iter_mut().zip(self.store().usage(&pinned)) {
            match usage {
                Ok(usage) => owner.usage = usage,
                Err(error) => owner.error = Some(error.to_string()),
            }
        }
        Ok(owners)
    }

    pub(crate) fn pins(&self, manifests: Result<Vec<ManifestId>>) -> Result<Vec<Pin>> {
        manifests?.into_iter().map(|id| Ok(self.store().pin(id)?)).collect()
    }
}
