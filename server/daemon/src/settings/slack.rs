//! `[slack]`
#![expect(missing_docs, reason = "docs/configuration.md describes each key")]

use std::collections::BTreeMap;
use std::path::PathBuf;

use rewarm_api::{Name, User};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub token_file: PathBuf,
    /// Turns on Socket Mode.
    pub app_token_file: Option<PathBuf>,
    /// Turns on the webhook.
    pub signing_secret_file: Option<PathBuf>,
    pub api_url: Option<url::Url>,
    /// By member id.
    #[serde(default)]
    pub users: BTreeMap<String, User>,
    /// The image that each channel is about, by its id.
    #[serde(default)]
    pub channels: BTreeMap<String, Name>,
}

impl Rules {
    /// Checks that Slack's events have a way in.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        if self.app_token_file.is_none() && self.signing_secret_file.is_none() {
            return Err(
                "[slack] needs `app_token_file` for Socket Mode, or `signing_secret_file` for a request URL",
            );
        }
        Ok(())
    }

    pub(super) fn secret_files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.token_file]
            .into_iter()
            .chain(&mut self.app_token_file)
            .chain(&mut self.signing_secret_file)
    }
}
