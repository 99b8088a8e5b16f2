//! What can be wrong with a credential or a proxy.

use std::io;
use std::path::PathBuf;

use crate::HostPattern;

/// Why a setting cannot be used. No message holds a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum SettingError {
    #[error("cannot use {}: {cause}", .path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("the secret in {} {problem}", .path.display())]
    Secret { path: PathBuf, problem: &'static str },
    #[error("the credential for {host}: {problem}")]
    Credential { host: HostPattern, problem: &'static str },
    #[error("the proxy: {0}")]
    Proxy(&'static str),
}
