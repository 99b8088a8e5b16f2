//! Grants: signed passes to one VM, which stand in for the token that they were issued to and end with it.
//!
//! A grant is `TOKEN-ID_END_MAC`. `END` is in seconds since 1970, or 0 for never.

use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use rewarm_api::{Code, TokenId, VmId};

use super::{Principal, secret};
use crate::state::State;
use crate::{Error, Result};

/// The key that signs sandboxes' tokens and preview links, in the data directory.
pub(crate) const GRANTS_KEY_FILE: &str = "state/grants.key";

/// What a grant opens.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// A sandbox's commands and files.
    Sandbox,
    /// One port.
    Port(u16),
    /// Every port.
    AllPorts,
    /// Sending the one upload that this digest stands for.
    Upload(blake3::Hash),
    /// Making the first token of a new installation. It is for no VM.
    FirstAdmin,
}

fn seconds_from_now(ttl: Duration) -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(ttl).as_secs()
}

impl State {
    /// Signs a grant for the holder of `token`, which lasts for `ttl` or else as long as the token.
    pub async fn grant(
        &self,
        token: Option<TokenId>,
        vm: VmId,
        purpose: Purpose,
        ttl: Option<Duration>,
    ) -> Result<String> {
        let issuer = token.map_or_else(|| "local".to_owned(), String::from);
        let terms = format!("{issuer}_{}", ttl.map_or(0, seconds_from_now));
        Ok(format!("{terms}_{}", self.sign(&terms, vm, purpose).await?))
    }

    /// Whoever `grant` was issued to, if it still holds.
    pub async fn grantee(&self, grant: &str, vm: VmId, purpose: Purpose) -> Result<Option<Principal>> {
        let Some((terms, mac)) = grant.rsplit_once('_') else { return Ok(None) };
        // Hashes are compared in constant time.
        if mac.parse::<blake3::Hash>().ok() != Some(self.sign(terms, vm, purpose).await?) {
            return Ok(None);
        }
        let is_current =
            |end: &str| end.parse().is_ok_and(|end: u64| end == 0 || end > seconds_from_now(Duration::ZERO));
        match terms.split_once('_').filter(|(_, end)| is_current(end)).map(|(issuer, _)| issuer.parse()) {
            Some(Ok(token)) => self.holder_of(token).await,
            Some(Err(_)) => Ok(Some(self.owner())),
            None => Ok(None),
        }
    }

    async fn sign(&self, terms: &str, vm: VmId, purpose: Purpose) -> Result<blake3::Hash> {
        let opened = match purpose {
            Purpose::Sandbox => "sandbox".to_owned(),
            Purpose::Port(port) => port.to_string(),
            Purpose::AllPorts => "ports".to_owned(),
            Purpose::Upload(digest) => format!("upload-{digest}"),
            Purpose::FirstAdmin => "first-admin".to_owned(),
        };
        let key = self.access.key.get_or_try_init(|| self.load_key()).await?;
        Ok(blake3::keyed_hash(key, format!("{vm} {opened} {terms}").as_bytes()))
    }

    /// Losing the key only ends the grants so far.
    async fn load_key(&self) -> Result<[u8; 32]> {
        let path = self.options.data_dir.join(GRANTS_KEY_FILE);
        let key = match tokio::fs::read(&path).await.map(<[u8; 32]>::try_from) {
            Ok(Ok(key)) => Ok(key),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => {
                let key = secret::random_key();
                tokio::fs::write(&path, key).await.map(|()| key)
            }
        };
        key.map_err(|error| Error::new(Code::Internal, format!("{}: {error}", path.display())))
    }
}
