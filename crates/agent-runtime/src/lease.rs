//! The record that lets the next daemon find a leased VM again. It lies in the VM's directory.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rewarm_catalog::{Plan, Reference, versioned};
use rewarm_network::HostPattern;
use rewarm_vmm::Engine;
use serde::{Deserialize, Serialize};

use crate::Result;

pub(crate) const MAX_TTL: Duration = Duration::from_secs(3650 * 86_400);

const VERSION: u32 = 1;
const FILE_NAME: &str = "lease.json";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) image: Reference,
    pub(crate) engine: Engine,
    #[serde(with = "humantime_serde")]
    pub(crate) created: SystemTime,
    #[serde(with = "humantime_serde")]
    pub(crate) deadline: SystemTime,
    #[serde(with = "humantime_serde")]
    pub(crate) ttl: Duration,
    pub(crate) allow_private: Vec<HostPattern>,
    pub(crate) plan: Plan,
}

impl Lease {
    pub(crate) fn new(
        image: Reference,
        engine: Engine,
        ttl: Duration,
        allow_private: Vec<HostPattern>,
        plan: Plan,
    ) -> Self {
        let created = SystemTime::now();
        Self { image, engine, created, deadline: created + ttl, ttl, allow_private, plan }
    }

    /// `None` if the VM was never leased.
    pub(crate) fn read(directory: &Path) -> io::Result<Option<Self>> {
        let bytes = match std::fs::read(directory.join(FILE_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        versioned::decode(VERSION, &bytes).map(Some).map_err(io::Error::other)
    }

    pub(crate) async fn write(&self, directory: PathBuf) -> Result<()> {
        let bytes = versioned::encode(VERSION, self);
        let write = move || rewarm_blockstore::publish_file(&directory.join(FILE_NAME), &bytes);
        Ok(rewarm_machine::blocking(write).await.map_err(rewarm_machine::Error::from)?)
    }
}
