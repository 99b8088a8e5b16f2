//! Disks, diffs and transfers. The store's own crates have types like these, but a client does not link those.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Failure, Name, Owner, Reference};

/// A name for a manifest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Disk {
    /// The disk's name.
    pub name: Name,
    /// The hash of its contents, in hexadecimal. Equal contents have equal manifests, in any store.
    pub manifest: String,
    /// Its length.
    pub size_bytes: u64,
    /// When it was made.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub created: SystemTime,
    /// What making it added to the store.
    pub added_bytes: u64,
}

/// What a new disk is to be called.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Naming {
    /// The name.
    pub name: Name,
    /// Whether it may replace a disk of that name. It never replaces an image.
    #[serde(default)]
    pub force: bool,
}

/// Names one served overlay.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct SlotId {
    /// What was served.
    pub disk: Reference,
    /// Tells it from other overlays of that disk.
    pub random: u64,
}

impl fmt::Display for SlotId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{:016x}", self.disk, self.random)
    }
}

impl From<SlotId> for String {
    fn from(id: SlotId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for SlotId {
    type Error = Failure;

    fn try_from(text: String) -> Result<Self, Failure> {
        let parse = |(disk, random): (&str, &str)| {
            Some(Self { disk: disk.parse().ok()?, random: u64::from_str_radix(random, 16).ok()? })
        };
        text.rsplit_once('.')
            .and_then(parse)
            .ok_or_else(|| Failure::new(Code::BadRequest, format!("`{text}` does not name a served overlay")))
    }
}

/// The format of a disk image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DiskFormat {
    /// The disk's bytes as they are.
    Raw,
    /// QEMU's format, version 2 or 3.
    Qcow2,
}

/// How to read a disk image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ImportOptions {
    /// With none, the first bytes decide, and other well-known formats are refused. A guest chooses the first
    /// bytes of its own raw disk, so name the format of such a disk.
    pub format: Option<DiskFormat>,
    /// Follows a qcow2 backing file that is a device, or lies outside the image's folder. The image then
    /// chooses which of this host's files become part of the disk.
    pub allow_backing_outside: bool,
}

/// The format of a diff.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DiffFormat {
    /// Compressed and checksummed. It names its base, and zeros take no room in it.
    #[default]
    Rewarm,
    /// That of Cognition's blockdiff, which is none of these.
    Bdiff,
}

/// What a diff holds. Disks are compared in whole blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diffed {
    /// How much of the target is data that differs from the base.
    pub changed_bytes: u64,
    /// How much of the target is zeros where the base has data.
    pub zeroed_bytes: u64,
    /// The length of the diff.
    pub file_bytes: u64,
}

/// How to pull.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PullTerms {
    /// Whether it may replace a disk with other contents.
    pub force: bool,
    /// Whether the blocks of a disk, or of an image's disk, stay at the remote until they are read.
    pub lazy: bool,
}

/// What a push or a pull did.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Transfer {
    /// What travelled. An image's name comes with its generation at the destination.
    #[serde(flatten)]
    pub what: Owner,
    /// What that took.
    #[serde(flatten)]
    pub transferred: Transferred,
    /// Whether blocks may have been left at the remote.
    pub lazy: bool,
}

/// What a push or a pull moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Transferred {
    /// The bytes that a push sent, or that a pull received.
    pub bytes: u64,
    /// The remote's packs that a push wrote, or that a pull read from.
    pub packs: u64,
    /// The requests in both directions, without retries and further pages of lists.
    pub requests: u64,
}

/// The `AWS_*` variables: keys, an endpoint, a region. They are never written to disk or to a log.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Credentials(pub BTreeMap<String, String>);

impl Credentials {
    /// The credentials in this process's environment.
    pub fn from_env() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Self(variables.filter(|(name, _)| name.starts_with("AWS_")).collect())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}
