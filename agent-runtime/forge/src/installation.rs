//! Acting as a GitHub App, with tokens that are narrowed to one repository and one purpose.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Url;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::requests::JSON;
use crate::{Error, Forge, Project, Result};

/// A token lasts an hour. One that is reused only this long outlives the work that it is for, and a change to the app's
/// installation soon takes effect.
const REUSE_TIME: Duration = Duration::from_mins(5);
/// GitHub refuses a JWT that starts in its future or ends over ten minutes into it, so both ends allow for a wrong clock.
const CLOCK_ALLOWANCE_SECONDS: u64 = 60;
const JWT_LIFE_SECONDS: u64 = 600;

/// What a token is for, which decides its permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Fetching the repository.
    Fetch,
    /// Fetching its submodules. This token alone reaches every repository of the installation.
    FetchSubmodules,
    /// Pushing to it.
    Push,
    /// Reading its issues, pull requests and CI.
    Read,
    /// Reading those, and commenting.
    Comment,
}

impl Purpose {
    fn permissions(self) -> Vec<(&'static str, &'static str)> {
        let reading = |talk| {
            let others = ["contents", "checks", "statuses", "actions"].map(|name| (name, "read"));
            [("issues", talk), ("pull_requests", talk)].into_iter().chain(others).collect()
        };
        match self {
            Self::Fetch | Self::FetchSubmodules => vec![("contents", "read")],
            Self::Push => vec![("contents", "write"), ("workflows", "write")],
            Self::Read => reading("read"),
            Self::Comment => reading("write"),
        }
    }

    /// The permissions to ask for. GitHub refuses a request for any that the installation was not `granted`.
    fn permissions_within(self, granted: &Map<String, Value>) -> Map<String, Value> {
        // Every app has this one. With none at all, a token would get all of the app's.
        let mut permissions = Map::from_iter([("metadata".to_owned(), "read".into())]);
        for (name, wanted) in self.permissions() {
            if let Some(level) = granted.get(name) {
                permissions.insert(name.to_owned(), if level == "read" { "read" } else { wanted }.into());
            }
        }
        permissions
    }
}

/// A GitHub App's private key.
pub struct AppKey {
    pair: RsaKeyPair,
    path: PathBuf,
}

impl AppKey {
    /// Blocks to read a PEM file.
    pub fn read(path: &Path) -> Result<Self> {
        let bad = |cause: String| Error::BadKey { path: path.to_owned(), cause };
        let bytes = std::fs::read(path).map_err(|error| bad(error.to_string()))?;
        let pair = match PrivateKeyDer::from_pem_slice(&bytes) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()),
            _ => return Err(bad("it holds no unencrypted RSA key in PEM".to_owned())),
        };
        let pair = pair.map_err(|error| bad(format!("it is no RSA key of 2048 to 4096 bits ({error})")))?;
        Ok(Self { pair, path: path.to_owned() })
    }

    /// A JSON Web Token that stands for the app.
    fn sign(&self, app_id: u64) -> Result<String> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let start = now.saturating_sub(CLOCK_ALLOWANCE_SECONDS);
        let header = json!({ "alg": "RS256", "typ": "JWT" });
        let claims = json!({ "iss": app_id.to_string(), "iat": start, "exp": start + JWT_LIFE_SECONDS });
        let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.pair.public().modulus_len()];
        self.pair
            .sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| Error::BadKey { path: self.path.clone(), cause: "it does not sign".to_owned() })?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}

/// The tokens that one app has been given lately. Clones share them.
#[derive(Clone, Default)]
pub struct IssuedTokens(Arc<Mutex<ByUse>>);

/// By a repository's name in lower case, and a purpose.
type ByUse = HashMap<(String, Purpose), Issued>;

struct Issued {
    token: String,
    time: Instant,
}

impl IssuedTokens {
    fn current(&self) -> MutexGuard<'_, ByUse> {
        let mut tokens = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        tokens.retain(|_, issued| issued.time.elapsed() < REUSE_TIME);
        tokens
    }
}

impl std::fmt::Debug for IssuedTokens {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("IssuedTokens").finish_non_exhaustive()
    }
}

/// It is only a cache, so it makes no difference between the settings that hold it.
impl PartialEq for IssuedTokens {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A GitHub App.
pub struct GitHubApp<'a> {
    /// Where it is registered.
    pub forge: Forge,
    /// Its number there.
    pub id: u64,
    /// Holds its private key, which is read for each new token.
    pub key_file: &'a Path,
    /// Its tokens so far.
    pub issued: &'a IssuedTokens,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
    permissions: Map<String, Value>,
}

#[derive(Deserialize)]
struct InstallationToken {
    token: String,
}

impl GitHubApp<'_> {
    /// A token for `project`, or `None` if the app is not installed on it.
    pub async fn token(
        &self,
        project: &Project,
        purpose: Purpose,
        http: &reqwest::Client,
    ) -> Result<Option<String>> {
        let key = (project.to_string().to_lowercase(), purpose);
        if let Some(issued) = self.issued.current().get(&key) {
            return Ok(Some(issued.token.clone()));
        }
        let token = match self.new_token(project, purpose, http).await {
            Err(Error::Refused { status: 404, .. }) => return Ok(None),
            Err(Error::SignedOut { forge }) => return Err(Error::UnknownApp { forge, app_id: self.id }),
            token => token?,
        };
        self.issued.current().insert(key, Issued { token: token.clone(), time: Instant::now() });
        Ok(Some(token))
    }

    async fn new_token(&self, project: &Project, purpose: Purpose, http: &reqwest::Client) -> Result<String> {
        let Self { forge, id, .. } = self;
        let api = &forge.api_url;
        let key_file = self.key_file.to_owned();
        let key = tokio::task::spawn_blocking(move || AppKey::read(&key_file)).await;
        let key =
            key.map_err(|error| Error::BadKey { path: self.key_file.into(), cause: error.to_string() })??;
        let jwt = key.sign(*id)?;

        let request = http.get(format!("{api}/repos/{project}/installation")).bearer_auth(&jwt);
        let response = forge.fetch(request, JSON).await?;
        let mut wanted = match purpose {
            Purpose::FetchSubmodules => json!({}),
            _ => only_repository_at(response.url()),
        };
        let installation: Installation = forge.read(response).await?;
        wanted["permissions"] = purpose.permissions_within(&installation.permissions).into();
        let request = http.post(format!("{api}/app/installations/{}/access_tokens", installation.id));
        let InstallationToken { token } = forge.send(request.bearer_auth(&jwt).json(&wanted)).await?;
        Ok(token)
    }
}

/// Narrows a token to the repository whose installation was found at `address`. For one that was renamed, a redirect has
/// led to `repositories/ID/installation`, and its old name would no longer do.
fn only_repository_at(address: &Url) -> Value {
    let parts: Vec<_> = address.path().rsplit('/').collect();
    match parts[..] {
        [_, name, _, "repos", ..] => json!({ "repositories": [name] }),
        _ => json!({ "repository_ids": [parts.get(1).and_then(|id| id.parse::<u64>().ok())] }),
    }
}
