//! The `AWS_*` variables that a command was run with.

use std::collections::BTreeMap;
use std::fmt;

use object_store::aws::AmazonS3ConfigKey;
use serde::{Deserialize, Serialize};

/// The variables that say where a bucket is. They hold no secret, so a lazy disk keeps them.
const ADDRESSING: [&str; 7] = [
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_S3_EXPRESS",
    "AWS_VIRTUAL_HOSTED_STYLE_REQUEST",
];

/// Each of these sets of variables is a source of keys.
const SOURCES: [&[&str]; 5] = [
    &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
    &["AWS_METADATA_ENDPOINT"],
];

/// The `AWS_*` variables: keys, an endpoint, a region. They can be sent to another process, and are never
/// written to disk or to a log.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Credentials(BTreeMap<String, String>);

impl Credentials {
    /// Those of this process.
    pub fn from_env() -> Credentials {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// Whether the user named a source of keys, or asked for none. Otherwise `object_store` would try the
    /// cloud's instance metadata address, which nobody asked for.
    pub(super) fn has_source(&self) -> bool {
        let is_true = |value: &String| ["1", "true", "on", "yes", "y"].contains(&&*value.to_lowercase());
        SOURCES.iter().any(|names| names.iter().all(|&name| self.0.contains_key(name)))
            || self.0.get("AWS_SKIP_SIGNATURE").is_some_and(is_true)
    }

    /// The server that these keys are for, if they name one.
    pub(super) fn endpoint(&self) -> Option<&str> {
        endpoint_in(&self.0)
    }

    pub(super) fn addressing(&self) -> BTreeMap<String, String> {
        self.0.clone().into_iter().filter(|(name, _)| is_addressing(name)).collect()
    }

    /// These keys, for a bucket that is found by `addressing`.
    pub(super) fn at(&self, addressing: &BTreeMap<String, String>) -> Self {
        let keys = self.0.iter().filter(|(name, _)| !is_addressing(name));
        let addressing = addressing.iter().filter(|(name, _)| is_addressing(name));
        keys.chain(addressing).collect()
    }

    /// In the order of their names, so that `AWS_ENDPOINT_URL` overrides `AWS_ENDPOINT`.
    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, AmazonS3ConfigKey, &str)> {
        self.0.iter().filter_map(|(name, value)| Some((name.as_str(), setting(name)?, value.as_str())))
    }
}

/// Takes variables by name and value, and drops those that are empty or have no bearing on S3.
impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Credentials {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self(variables.filter(|(name, value)| setting(name).is_some() && !value.is_empty()).collect())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credentials").finish_non_exhaustive()
    }
}

pub(super) fn endpoint_in(variables: &BTreeMap<String, String>) -> Option<&str> {
    let names = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    names.iter().find_map(|name| variables.get(*name)).map(|url| url.trim_end_matches('/'))
}

fn is_addressing(name: &str) -> bool {
    ADDRESSING.contains(&name)
}

fn setting(name: &str) -> Option<AmazonS3ConfigKey> {
    // One spelling for each, so that no variable can undo what `has_source` saw.
    (name.starts_with("AWS_") && !name.contains(char::is_lowercase))
        .then(|| name.to_lowercase().parse().ok())?
}
