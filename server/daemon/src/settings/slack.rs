//! `[slack]`
#![expect(missing_docs, reason = "docs/configuration.md describes each key")]

use std::collections::BTreeMap;
use std::path::PathBuf;

use rewarm_api::{Name, User};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub signing_secret_file: PathBuf,
    pub token_file: PathBuf,
    pub api_url: Option<url::Url>,
    /// By member id.
    #[serde(default)]
    pub users: BTreeMap<String, User>,
    /// The image that each channel is about, by its id.
    #[serde(default)]
    pub channels: BTreeMap<String, Name>,
}
