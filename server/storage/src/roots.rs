//! Everything that keeps data in the store. A new kind of root is added here, and to the test in which a
//! running VM survives a collection.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use rewarm_api::{Owner, OwnerKind};
use rewarm_blockstore::{ManifestId, Overlay};
use rewarm_records::{Listing, Record};
use rewarm_types::{Reference, VmId};

use crate::slot::{list_slots, overlay_of};
use crate::{Error, Result, Storage};

pub(crate) struct Root {
    pub owner: Owner,
    /// For an image, which of its generations this is.
    pub generation: Option<u32>,
    pub manifests: Result<Vec<ManifestId>>,
}

impl Root {
    /// Its owner, down to the generation.
    pub(crate) fn label(&self) -> Owner {
        let Owner { kind, name } = self.owner.clone();
        Owner { kind, name: self.generation.map_or(name.clone(), |number| format!("{name}@{number}")) }
    }
}

impl Storage {
    /// An image's generations follow each other.
    pub(crate) fn roots(&self) -> Result<Vec<Root>> {
        let root = |kind, name: &dyn fmt::Display, generation, manifests| Root {
            owner: Owner { kind, name: name.to_string() },
            generation,
            manifests,
        };
        let mut roots = Vec::new();
        for (name, record) in self.catalog.list() {
            match record {
                Ok(Record::Disk(disk)) => {
                    roots.push(root(OwnerKind::Disk, &name, None, Ok(vec![disk.manifest])))
                }
                Ok(Record::Image(image)) => roots.extend(image.generations.iter().map(|each| {
                    root(OwnerKind::Image, &name, Some(each.number), Ok(each.snapshot.manifests().collect()))
                })),
                Err(error) => roots.push(root(OwnerKind::Name, &name, None, Err(error.into()))),
            }
        }
        for (name, record) in self.catalog.upkeeps() {
            // A stage is pinned before it is used, so one that is lost with its record is only made again.
            let disks = record.map_or(Vec::new(), |record| record.manifests());
            if !disks.is_empty() {
                roots.push(root(OwnerKind::BuildCache, &name, None, Ok(disks)));
            }
        }
        // A member's store is a cache. It keeps what its own VMs need, and the bucket has the rest.
        let is_cache = self.fleet().membership().is_some();
        let records = self.fleet().records();
        let all = Listing::default();
        let overlays = self.host.overlays()?;
        let mut vms: BTreeMap<VmId, Vec<Result<Vec<ManifestId>>>> =
            overlays.iter().map(|(id, _)| (*id, Vec::new())).collect();
        let here: Vec<_> = vms.keys().copied().collect();
        let rows = if is_cache {
            self.fleet().wait(records.vms_among(&here))
        } else {
            self.fleet().wait(records.vms(&all))
        };
        for row in rows? {
            let origin = row.record.map(|record| record.origin.manifests().collect());
            vms.entry(row.id).or_default().push(origin.map_err(Error::from));
        }
        for (id, overlay) in overlays {
            vms.entry(id).or_default().extend(base_of(overlay));
        }
        for (id, parts) in vms.into_iter().filter(|(_, parts)| !parts.is_empty()) {
            let manifests = parts.into_iter().collect::<Result<Vec<_>>>().map(|parts| parts.concat());
            roots.push(root(OwnerKind::Vm, &id, None, manifests));
        }
        // After the VMs, since a paused VM's origin becomes a snapshot without being pinned.
        for row in if is_cache { Vec::new() } else { self.fleet().wait(records.snapshots(&all))? } {
            let manifests = row.record.map(|record| record.snapshot.manifests().collect());
            roots.push(root(OwnerKind::Snapshot, &row.id, None, manifests.map_err(Error::from)));
        }
        for slot in list_slots(self.host.data_dir())? {
            let (disk, overlay): (&Reference, _) = (&slot.disk, overlay_of(&slot, self.host.data_dir()));
            roots.extend(base_of(overlay).map(|base| root(OwnerKind::Overlay, disk, None, base)));
        }
        if is_cache {
            let is_here = |id: &ManifestId| self.store().has_manifest(*id);
            roots
                .iter_mut()
                .flat_map(|root| &mut root.manifests)
                .for_each(|manifests| manifests.retain(is_here));
        }
        Ok(roots)
    }
}

/// `None` if there is no overlay, or it is deleted meanwhile.
fn base_of(overlay: PathBuf) -> Option<Result<Vec<ManifestId>>> {
    let inspected = Overlay::inspect(&overlay).or_else(|_| Overlay::inspect(&overlay));
    inspected.map(|found| found.map(|overlay| vec![overlay.base])).map_err(Error::from).transpose()
}
