//! Fetching the channel's files into the cache. A file appears there by a rename, whole, so nobody takes a lock.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rattler_conda_types::ChannelConfig;
use sha2::{Digest, Sha256};
use url::Url;

use crate::{Channel, Error, Result};

/// How long a server may keep silent.
const PATIENCE: Duration = Duration::from_secs(60);
const ATTEMPTS: usize = 3;

/// How long a package stays after its last use.
const KEEP: Duration = Duration::from_hours(14 * 24);

impl Channel {
    /// The address of `path` within the channel.
    pub(crate) fn url(&self, path: &str) -> Result<Url> {
        let own =
            || format!("{}conda-forge", ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias);
        let channel = self.mirror.clone().unwrap_or_else(own);
        format!("{}/{path}", channel.trim_end_matches('/')).parse().map_err(|_| Error::BadMirror)
    }

    /// A folder of the cache. Mirrors may differ in what they have, so each has folders of its own.
    pub(crate) fn folder(&self, kind: &str) -> PathBuf {
        let mirror = blake3::hash(self.mirror.as_deref().unwrap_or_default().as_bytes()).to_hex();
        self.cache_dir.join(format!("conda/{:.8}/{kind}", mirror.as_str()))
    }

    /// Fetches `path` as the file `to`, which must have the digest `sha256` if one is given.
    pub(crate) fn download(&self, path: &str, to: &Path, sha256: Option<&str>) -> Result<()> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let url = self.url(path)?;
        let fetch = || {
            let client =
                reqwest::blocking::Client::builder().timeout(PATIENCE).build().map_err(io::Error::other)?;
            let response = client.get(url.clone()).send().and_then(|response| response.error_for_status());
            let mut response = response.map_err(|error| io::Error::other(error.without_url()))?;
            publish(to, |file| match (copy_with_digest(&mut response, file)?, sha256) {
                (found, Some(wanted)) if found != wanted => {
                    Err(io::Error::other("it does not match its digest"))
                }
                _ => Ok(()),
            })
        };
        let result = (1..ATTEMPTS).fold(fetch(), |result, _| result.or_else(|_| fetch()));
        result.map_err(|error| Error::Download { file: path.to_owned(), problem: with_causes(&error) })
    }

    /// What this fails to remove, a later call tries again.
    pub(crate) fn remove_unused_packages(&self) {
        for file in fs::read_dir(self.folder("packages")).into_iter().flatten().flatten() {
            if file.path().exists() && !is_younger(&file.path(), KEEP) {
                _ = fs::remove_file(file.path());
            }
        }
    }
}

/// Makes the file `path`, with what `write` puts in it.
pub(crate) fn publish(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder)?;
    let mut staged = tempfile::NamedTempFile::new_in(&folder)?;
    write(staged.as_file_mut())?;
    staged.as_file().sync_all()?;
    staged.persist(path)?;
    Ok(())
}

/// Whether `path` exists, and was written within `age`.
pub(crate) fn is_younger(path: &Path, age: Duration) -> bool {
    let modified = fs::metadata(path).and_then(|file| file.modified());
    modified.is_ok_and(|time| time.elapsed().unwrap_or_default() < age)
}

/// At worst the file is removed early, and fetched again.
pub(crate) fn mark_used(path: &Path) {
    _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

fn copy_with_digest(from: &mut impl Read, to: &mut File) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(&buffer[..length]);
        to.write_all(&buffer[..length])?;
    }
}

/// An HTTP client says what went wrong only in its error's sources.
fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |each| each.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
