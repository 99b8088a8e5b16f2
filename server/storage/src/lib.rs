//! The block store by name.
//!
//! [`Storage`] makes disks, sends disks and images to remotes and back, and keeps the store up: it knows
//! every root. A [`Slot`] is where `disk serve` keeps its overlay.
#![forbid(unsafe_code)]

mod backup;
mod disks;
mod error;
mod restore;
mod roots;
mod slot;
mod transfer;
mod upkeep;
pub mod wire;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rewarm_api::Owner;
use rewarm_blockstore::{ManifestId, Store};
use rewarm_fleet::{Catalog, Fleet};
use rewarm_machine::Host;

pub use crate::backup::Backup;
pub use crate::error::{Error, Result};
pub use crate::restore::restore;
pub use crate::slot::{Leftover, Slot, Slots};

/// The store and the names of one data directory. Methods that are not `async` block.
pub struct Storage {
    host: Arc<Host>,
    catalog: Arc<Catalog>,
    /// What collections keep for each root whose record cannot be read.
    spared: Mutex<HashMap<Owner, Vec<ManifestId>>>,
    /// Locked during a collection, and while a backup finds out what to copy.
    collecting: Mutex<()>,
}

impl Storage {
    /// `catalog` is that of `host`'s data directory.
    pub fn new(host: Arc<Host>, catalog: Arc<Catalog>) -> Arc<Self> {
        Arc::new(Self { host, catalog, spared: Mutex::default(), collecting: Mutex::default() })
    }

    /// The block store.
    pub fn store(&self) -> &Store {
        self.host.store()
    }

    fn fleet(&self) -> &Fleet {
        self.catalog.fleet()
    }
}
