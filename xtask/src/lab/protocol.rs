//! What the host and the lab say over their one port. The same binary runs at both ends.
//!
//! The lab sends `()` once it has booted, gets one [`Request`], and answers with [`Event`]s.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) command: Vec<OsString>,
    pub(super) environment: BTreeMap<OsString, OsString>,
    pub(super) working_dir: PathBuf,
    /// Where to mount the writable share.
    pub(super) out: Option<PathBuf>,
    pub(super) now: SystemTime,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Event {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// The last event, with the status as a shell reports it.
    Exited(u8),
}

pub(super) fn send(mut port: impl Write, message: &impl Serialize) -> Result<()> {
    let body = postcard::to_stdvec(message)?;
    Ok(port.write_all(&[&u32::try_from(body.len())?.to_le_bytes()[..], &body].concat())?)
}

pub(super) fn receive<T: DeserializeOwned>(mut port: impl Read) -> Result<T> {
    let mut length = [0; 4];
    port.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    port.read_exact(&mut body)?;
    Ok(postcard::from_bytes(&body)?)
}
