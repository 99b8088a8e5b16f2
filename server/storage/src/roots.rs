//! Everything that keeps data in the store. A new kind of root is added here, and to the test in which a
//! running VM survives a collection.

use std::fmt;
use std::path::PathBuf;

use rewarm_blockstore::{ManifestId, Overlay};
use rewarm_records::{Record, Reference, VmRecord};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, SlotId, Storage};

/// Something that keeps data in the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    /// What it is.
    pub kind: OwnerKind,
    /// Its name or id. For an overlay, that of the disk that was served.
    pub name: String,
}

/// The kinds of root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OwnerKind {
    /// A disk.
    Disk,
    /// An image.
    Image,
    /// An image's base and its disk after `setup`, which its next builds may start from.
    BuildCache,
    /// A snapshot.
    Snapshot,
    /// The disk under a VM's overlay, and the snapshot that a leased VM is relative to or paused in.
    Vm,
    /// The disk under an overlay of `disk serve`.
    Overlay,
    /// A name whose record cannot be read.
    Name,
}

impl fmt::Display for OwnerKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Disk => "disk",
            Self::Image => "image",
            Self::BuildCache => "build cache",
            Self::Snapshot => "snapshot",
            Self::Vm => "VM",
            Self::Overlay => "overlay",
            Self::Name => "name",
        })
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} `{}`", self.kind, self.name)
    }
}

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
        for (name, record) in self.catalog.list()? {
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
        for (name, record) in self.catalog.upkeeps()? {
            // A stage is pinned before it is used, so one that is lost with its record is only made again.
            let disks = record.map_or(Vec::new(), |record| record.stages().map(|stage| stage.disk).collect());
            if !disks.is_empty() {
                roots.push(root(OwnerKind::BuildCache, &name, None, Ok(disks)));
            }
        }
        for (id, overlay) in self.host.overlays()? {
            let record = VmRecord::read(&self.host.directory(id)).map_err(Error::from).transpose();
            let origin = record.map(|record| Ok(record?.origin.manifests().collect()));
            let parts: Vec<_> = origin.into_iter().chain(base_of(overlay)).collect();
            if !parts.is_empty() {
                let manifests = parts.into_iter().collect::<Result<Vec<_>>>().map(|parts| parts.concat());
                roots.push(root(OwnerKind::Vm, &id, None, manifests));
            }
        }
        // After the VMs, since a paused VM's origin becomes a snapshot without being pinned.
        let is_member = self.host.fleet().is_some();
        for (id, record) in if is_member { Vec::new() } else { self.catalog.snapshots()? } {
            let manifests = record.map(|record| record.snapshot.manifests().collect());
            roots.push(root(OwnerKind::Snapshot, &id, None, manifests.map_err(Error::from)));
        }
        for slot in SlotId::list(self.host.data_dir())? {
            let (disk, overlay): (&Reference, _) = (slot.disk(), slot.overlay_dir(self.host.data_dir()));
            roots.extend(base_of(overlay).map(|base| root(OwnerKind::Overlay, disk, None, base)));
        }
        if is_member {
            // Its store is a cache, and has only what it has come to need.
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
