//! JSON records whose field `version` is judged before the rest is decoded.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Why a record cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// It is not the JSON that its version calls for.
    #[error("the record is damaged: {0}")]
    Damaged(String),
    /// Its version is another.
    #[error("the record has format {0}, from a newer rewarm; upgrade to read it")]
    Newer(u32),
}

#[derive(Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    body: T,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

/// `body` as a JSON object whose first field is `version`.
pub fn encode(version: u32, body: &impl Serialize) -> String {
    serde_json::to_string(&Versioned { version, body }).expect("records are plain data with UTF-8 paths")
}

/// The reverse of [`encode`].
pub fn decode<T: DeserializeOwned>(version: u32, bytes: &[u8]) -> Result<T, Error> {
    let damaged = |error: serde_json::Error| Error::Damaged(error.to_string());
    match serde_json::from_slice::<Header>(bytes).map_err(damaged)?.version {
        found if found == version => serde_json::from_slice(bytes).map_err(damaged),
        found => Err(Error::Newer(found)),
    }
}
