//! The record of a leased VM. It lies in the VM's directory, since it changes in step with the overlay there.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use rewarm_machine::Snapshot;
use rewarm_network::Policy;
use rewarm_vmm::Limits;
use serde::{Deserialize, Serialize};

use crate::catalog::{failed, read_record, unreadable};
use crate::{Lineage, Result, versioned};

const VERSION: u32 = 1;
const FILE_NAME: &str = "vm.json";

/// A VM that outlives its request and the daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VmRecord {
    /// When the VM was first started.
    #[serde(with = "humantime_serde")]
    pub created: SystemTime,
    /// When it was paused, if it is. `origin` is then all of it.
    #[serde(with = "humantime_serde")]
    pub paused: Option<SystemTime>,
    /// Where it came from.
    pub lineage: Lineage,
    /// The snapshot that its next capture is relative to.
    pub origin: Snapshot,
    /// What it may reach.
    pub policy: Policy,
    /// What it may take of the host.
    pub limits: Limits,
}

impl VmRecord {
    /// `None` if the VM in `directory` was never leased.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        read_record(directory.join(FILE_NAME), |bytes| versioned::decode(VERSION, bytes))
    }

    /// The record as its file has it.
    pub fn encode(&self) -> String {
        String::from_utf8(versioned::encode(VERSION, self)).expect("JSON is UTF-8")
    }

    /// The reverse of [`Self::encode`], for the VM `id`.
    pub fn decode(text: &str, id: &str) -> Result<Self> {
        versioned::decode(VERSION, text.as_bytes()).map_err(unreadable(id))
    }

    /// Replaces the record durably. Both the old origin and the new must be pinned until this returns.
    pub fn write(&self, directory: &Path) -> Result<()> {
        rewarm_blockstore::publish_file(&directory.join(FILE_NAME), self.encode().as_bytes())?;
        let parent = directory.join("..");
        File::open(&parent).and_then(|parent| parent.sync_all()).map_err(failed(&parent))
    }
}
