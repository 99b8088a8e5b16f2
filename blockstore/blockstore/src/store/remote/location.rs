//! From a URL to a client of the folder or the bucket that it names.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use serde::{Deserialize, Serialize};
use url::Url;

use super::Credentials;
use super::failure::describe;
use crate::error::{Error, Result};

/// How long a server may be silent when it is asked for something.
const SILENCE: Duration = Duration::from_secs(10);
/// The HTTP client cannot tell a slow upload from a silent server, so uploads have only this limit. Each
/// follows a request that has shown the server to be there.
const UPLOAD: Duration = Duration::from_secs(600);
const RETRIES: usize = 4;
const NO_KEYS: &str = "there are no keys for it: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                       AWS_SKIP_SIGNATURE=true for a public bucket, or AWS_METADATA_ENDPOINT for an instance role";

/// Where a remote is. It holds no secret.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Location {
    pub url: String,
    addressing: BTreeMap<String, String>,
}

pub(super) struct Clients {
    pub reads: Arc<dyn ObjectStore>,
    pub uploads: Arc<dyn ObjectStore>,
    pub prefix: Key,
    pub folder: Option<PathBuf>,
}

enum Target {
    Folder(PathBuf),
    Bucket(String),
}

impl Location {
    pub(super) fn new(url: &str, credentials: &Credentials) -> Result<Self> {
        let addressing = match parse(url)? {
            (Target::Folder(_), _) => BTreeMap::new(),
            (Target::Bucket(_), _) => credentials.addressing(),
        };
        Ok(Self { url: url.to_owned(), addressing })
    }

    /// Makes no request.
    pub(super) fn endpoint(&self) -> Option<&str> {
        super::credentials::endpoint_in(&self.addressing)
    }

    pub(super) fn connect(&self, credentials: &Credentials) -> Result<Clients> {
        match parse(&self.url)? {
            (Target::Folder(folder), prefix) => {
                let files = Arc::new(LocalFileSystem::new().with_fsync(true));
                Ok(Clients { reads: files.clone(), uploads: files, prefix, folder: Some(folder) })
            }
            (Target::Bucket(bucket), prefix) => {
                let credentials = credentials.at(&self.addressing);
                let reads = ClientOptions::new().with_timeout_disabled().with_read_timeout(SILENCE);
                let uploads = ClientOptions::new().with_timeout(UPLOAD);
                Ok(Clients {
                    reads: self.client(&bucket, &credentials, reads, SILENCE)?,
                    uploads: self.client(&bucket, &credentials, uploads, UPLOAD)?,
                    prefix,
                    folder: None,
                })
            }
        }
    }

    pub(super) fn error(&self, cause: impl Into<String>) -> Error {
        Error::Remote { url: self.url.clone(), cause: cause.into() }
    }

    fn client(
        &self,
        bucket: &str,
        credentials: &Credentials,
        options: ClientOptions,
        retry_timeout: Duration,
    ) -> Result<Arc<dyn ObjectStore>> {
        if !credentials.has_source() {
            return Err(self.error(NO_KEYS));
        }
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout, ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new().with_client_options(options).with_retry(retry);
        // `object_store` panics on a value that does not fit in a URL or a header.
        for (name, key, value) in credentials.settings() {
            let is_valid = match key {
                AmazonS3ConfigKey::Endpoint | AmazonS3ConfigKey::S3Endpoint => {
                    builder = builder.with_allow_http(value.starts_with("http://"));
                    is_endpoint(value)
                }
                AmazonS3ConfigKey::Region | AmazonS3ConfigKey::DefaultRegion => is_plain(value),
                _ => !value.contains(char::is_control),
            };
            if !is_valid {
                let expected =
                    if name.contains("ENDPOINT") { ", which is http[s]://HOST[:PORT]" } else { "" };
                return Err(self.error(format!("{name} does not have a valid value{expected}")));
            }
            builder = builder.with_config(key, value);
        }
        // This fails only if a provider is installed already.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Ok(Arc::new(builder.with_bucket_name(bucket).build().map_err(|error| self.error(describe(&error)))?))
    }
}

/// Returns the target, and the prefix of its objects' keys.
fn parse(text: &str) -> Result<(Target, Key)> {
    // Whatever comes before an @ may be a key, and is not repeated.
    let shown = text.rsplit_once('@').map_or(text.to_owned(), |(_, rest)| format!("...@{rest}"));
    let refuse = |cause: &str| Error::Remote { url: shown.clone(), cause: cause.to_owned() };
    let malformed = || refuse("a remote is s3://BUCKET[/PREFIX] or file:///DIR");
    let url = Url::parse(text).map_err(|_| malformed())?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(refuse("keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in the URL"));
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err(refuse("in a URL, write ? as %3F and # as %23"));
    }
    let target = match (url.scheme(), url.host_str(), url.port()) {
        ("file", None, None) if text.contains("://") => {
            Target::Folder(url.to_file_path().map_err(|()| malformed())?)
        }
        ("s3", Some(bucket), None) if is_plain(bucket) => Target::Bucket(bucket.to_owned()),
        _ => return Err(malformed()),
    };
    let prefix = Key::from_url_path(url.path())
        .map_err(|_| refuse("its path has an empty part, a control character or bytes that are not UTF-8"))?;
    Ok((target, prefix))
}

pub(super) fn is_plain(text: &str) -> bool {
    (1..=255).contains(&text.len())
        && !text.starts_with('.')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn is_endpoint(text: &str) -> bool {
    (text.starts_with("http://") || text.starts_with("https://"))
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:/[]".contains(&byte))
        && Url::parse(text).is_ok()
}
