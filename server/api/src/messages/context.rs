//! The caller's side of a request.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Credentials, EngineChoice, HostPattern, User};

/// What a local command brings with it, so that it does not matter who started the daemon.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Context {
    /// The engine.
    pub engine: EngineChoice,
    /// A settings file to use in place of the daemon's.
    pub config: Option<PathBuf>,
    /// Where kernels and bases are kept.
    pub download_dir: Option<PathBuf>,
    /// The certificate authorities that a built guest should trust, and that vouch for hosts with a credential.
    pub ca_bundle: Option<PathBuf>,
    /// Variables that name package mirrors, for a built guest.
    pub environment: BTreeMap<String, String>,
    /// Docker's `config.json`, for the credentials of registries.
    pub registry_logins: Option<PathBuf>,
    /// Narrows what the VM may reach to these hosts. With none in it, the VM has no network.
    pub allow: Option<Vec<HostPattern>>,
    /// For an image that was pulled lazily.
    pub credentials: Credentials,
    /// It never travels: the daemon fills it in.
    #[serde(skip)]
    pub asker: Asker,
}

/// Whose rights a request has.
#[derive(Clone, Debug, Default)]
pub enum Asker {
    /// The daemon does it unasked.
    #[default]
    Nobody,
    /// A member's.
    Member(User),
    /// An admin's.
    Admin,
}
