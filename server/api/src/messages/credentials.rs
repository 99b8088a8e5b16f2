//! Providers' keys, the models that admins offer, and a user's accounts on forges.

use std::time::SystemTime;

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ModelName, Profile, Provider};

/// What sessions can use to reach a model. It holds no key.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModelSetup {
    /// Every provider.
    pub providers: Vec<ProviderInfo>,
    /// The models that admins have stored. The first is the default, unless there is a `configured_default`.
    pub offered: Vec<ModelName>,
    /// Those that `config.toml` names.
    pub configured: Vec<ModelName>,
    /// Those of them that have a server or credentials of their own there, and so use no provider's key.
    pub self_contained: Vec<ModelName>,
    /// `model` under `[sessions]` there.
    pub configured_default: Option<ModelName>,
}

/// Where a provider's key comes from.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProviderInfo {
    /// The provider.
    pub provider: Provider,
    /// When an admin stored its key, if one has. That key is used in place of the daemon's variables.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<schema::Time>")]
    pub stored: Option<SystemTime>,
    /// Whether the stored key cannot be decrypted, and must be set again.
    pub is_unreadable: bool,
    /// The server that the stored key is for, if not the provider's own.
    pub url: Option<String>,
    /// Whether the daemon's variables have a key.
    pub is_in_environment: bool,
}

/// Posted to `/v1/model-setup/keys`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SetProviderKey {
    /// The provider.
    pub provider: Provider,
    /// Its key. `null` removes the stored one. It may be empty for a `url` that needs none.
    #[serde(deserialize_with = "Option::deserialize")]
    pub key: Option<String>,
    /// The base URL of a gateway or a compatible server. It can be changed only together with the key.
    #[serde(default)]
    pub url: Option<String>,
}

/// Posted to `/v1/model-setup/models`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct OfferModels {
    /// They replace those that are stored. The first is the default.
    pub models: Vec<ModelName>,
}

/// Posted to `/v1/model-setup/trials`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TryModel {
    /// The model.
    pub model: ModelName,
}

/// A model has made a tool call.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TriedModel {
    /// The scheme, host and port of its server.
    pub server: String,
    /// How long its two replies took.
    pub time_ms: u64,
}

/// A forge that the caller is signed in to, or can sign in to.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForgeAccount {
    /// Its address.
    pub url: String,
    /// Its name under `[forges]`, if a browser can sign in through it.
    pub sign_in_name: Option<String>,
    /// The caller's account there.
    pub profile: Option<Profile>,
}
