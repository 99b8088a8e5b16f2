//! Collecting, verifying and measuring the store, in terms of who owns what.

use std::time::SystemTime;

use rewarm_api::{Affected, Health, Owner, OwnerUsage, StoreFigures, StoreUsage};
use rewarm_blockstore::{self as blockstore, Collected, ManifestId, Meter, Pin};
use rewarm_machine::lock;

use crate::roots::Root;
use crate::{Error, Result, Slots, Storage, wire};

impl Storage {
    /// Deletes all that no root needs. Nothing is deleted unless the database is whole.
    ///
    /// A root whose record cannot be read might lead to anything that the store had when this was first seen. All of that
    /// is kept until the record is repaired or removed, and `spared` is told of each such root.
    pub fn collect(&self, meter: &Meter, spared: impl Fn(&Owner, &Error)) -> Result<Collected> {
        let _alone = lock(&self.collecting);
        // Taking the leftovers deletes the empty ones. On a full disk there may be no room to lock them.
        _ = Slots::lock(self.host.data_dir()).and_then(|slots| slots.leftovers(|_| true).map(drop));
        let read_roots = || {
            let roots = self.roots()?;
            self.fleet().wait(self.fleet().records().vouch_for_roots())?;
            self.resolve_unreadable(roots, &spared)
        };
        let mut roots = Ok(Vec::new());
        let manifests = || {
            roots = read_roots();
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

    fn resolve_unreadable(
        &self,
        roots: Vec<Root>,
        tell: &impl Fn(&Owner, &Error),
    ) -> Result<Vec<(Owner, Vec<ManifestId>)>> {
        let mut spared = lock(&self.spared);
        let earlier = std::mem::take(&mut *spared);
        let mut resolved = Vec::new();
        for root in roots {
            let owner = root.label();
            let manifests = match root.manifests {
                Ok(manifests) => manifests,
                Err(error) => {
                    tell(&owner, &error);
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

    /// Reads all that the roots hold.
    pub fn verify(&self, meter: &Meter) -> Result<Health> {
        let mut pinned = Vec::new();
        let mut damaged = Vec::new();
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
        Ok(self.measure_owners()?.0)
    }

    /// Measures the same owners apart and together, so that their ratio holds even while the store is being written to.
    /// What is damaged, or is only at a remote, is left out of both.
    pub fn figures(&self) -> Result<StoreFigures> {
        let measured = SystemTime::now();
        let (owners, pinned) = self.measure_owners()?;
        let mut unshared_bytes = 0;
        let mut all = Vec::new();
        for (owner, pins) in owners.iter().zip(pinned).filter(|(owner, _)| owner.error.is_none()) {
            unshared_bytes += owner.usage.unique_bytes - owner.usage.remote_bytes;
            all.extend(pins);
        }
        let together = self.store().usage(&[all]).pop().expect("each owner has a result")?;
        Ok(StoreFigures {
            measured,
            unshared_bytes,
            unique_bytes: together.unique_bytes - together.remote_bytes,
            used_bytes: together.stored_bytes,
            stored_bytes: self.store().stats()?.stored_bytes,
        })
    }

    /// Each owner's usage, and in the same order the pins that keep it so.
    fn measure_owners(&self) -> Result<(Vec<OwnerUsage>, Vec<Vec<Pin>>)> {
        let (mut owners, mut pinned): (Vec<OwnerUsage>, Vec<Vec<Pin>>) = Default::default();
        for Root { owner, generation, manifests } in self.roots()? {
            if generation.is_none() || owners.last().is_none_or(|last| last.owner != owner) {
                owners.push(OwnerUsage { owner, usage: StoreUsage::default(), error: None });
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
                Ok(usage) => owner.usage = wire::usage(usage),
                Err(error) => owner.error = Some(error.to_string()),
            }
        }
        Ok((owners, pinned))
    }

    pub(crate) fn pins(&self, manifests: Result<Vec<ManifestId>>) -> Result<Vec<Pin>> {
        manifests?.into_iter().map(|id| Ok(self.store().pin(id)?)).collect()
    }
}
