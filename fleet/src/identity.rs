//! The file that says which fleet a data directory belongs to, and as which host.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use rewarm_blockstore::publish_file;
use rewarm_types::HostId;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const IDENTITY_FILE: &str = "state/host.json";
pub(crate) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) version: u32,
    pub(crate) fleet: String,
    pub(crate) host: HostId,
    pub(crate) remote: String,
    /// False until all that it had as a single host is in the fleet.
    pub(crate) has_joined: bool,
}

/// What a data directory is to a fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Nothing.
    Single,
    /// Its data has been moved in part.
    Joining,
    /// A member's.
    Member,
}

impl Identity {
    pub(crate) fn read(data_dir: &Path) -> Result<Option<Self>> {
        let path = data_dir.join(IDENTITY_FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(Error::file(&path))?,
        };
        let json: serde_json::Value =
            serde_json::from_slice(&bytes).map_err(|error| Error::file(&path)(error.into()))?;
        if json["version"] != VERSION {
            return Err(Error::Mismatch(format!(
                "a newer rewarm wrote {}; upgrade this one",
                path.display()
            )));
        }
        serde_json::from_value(json).map_err(|error| Error::file(&path)(error.into()))
    }

    pub(crate) fn write(&self, data_dir: &Path) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(self).expect("it is plain data");
        Ok(publish_file(&data_dir.join(IDENTITY_FILE), &bytes)?)
    }
}

impl Standing {
    /// The standing of `data_dir`.
    pub fn of(data_dir: &Path) -> Result<Self> {
        Ok(Identity::read(data_dir)?
            .map_or(Self::Single, |own| if own.has_joined { Self::Member } else { Self::Joining }))
    }
}
