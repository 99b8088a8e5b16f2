//! The block store by name.
//!
//! [`Storage`] makes disks, sends disks and images to remotes and back, and keeps the store up: it knows
//! every root. A [`Slot`] is where `disk serve` keeps its overlay.
#![forbid(unsafe_code)]

mod disks;
mod error;
mod roots;
mod slot;
mod transfer;
mod upkeep;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rewarm_blockstore::{ManifestId, Store};
use rewarm_machine::Host;
use rewarm_records::Catalog;

pub use crate::disks::Naming;
pub use crate::error::{Error, Result};
pub use crate::roots::{Owner, OwnerKind};
pub use crate::slot::{Leftover, Slot, SlotId, Slots};
pub use crate::transfer::{PullTerms, Transfer};
pub use crate::upkeep::{Affected, Health, OwnerUsage};

/// The store and the names of one data directory. Methods that are not `async` block.
pub struct Storage {
    host: Arc<Host>,
    catalog: Arc<Catalog>,
    /// What collections keep for each root whose record cannot be read.
    spared: Mutex<HashMap<Owner, Vec<ManifestId>>>,
}

impl Storage {
    /// `catalog` is that of `host`'s data directory.
    pub fn new(host: Arc<Host>, catalog: Arc<Catalog>) -> Arc<Self> {
        Arc::new(Self { host, catalog, spared: Mutex::default() })
    }

    /// The block store.
    pub fn store(&self) -> &Store {
        self.host.store()
    }

    /// The names.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }
}
