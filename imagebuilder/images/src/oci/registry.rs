//! One repository of an OCI registry.

use std::fs::File;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::OciManifest;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use rewarm_machine::blocking;
use tokio::io::AsyncWriteExt;

use super::Problem;
use crate::permit::Permit;
use crate::{Error, Settings};

/// How long a registry may keep silent.
const PATIENCE: Duration = Duration::from_secs(60);
/// In Docker's protocol, a helper that has no login for a server prints this and fails.
const NO_LOGIN: &str = "credentials not found in native keychain";
const MAX_QUOTED_CHARS: usize = 300;

pub(super) struct Registry {
    client: Client,
    reference: Reference,
    login: RegistryAuth,
    is_approved: bool,
}

impl Registry {
    /// An image that `permit` does not allow is read with no login, and only from a public server.
    pub(super) async fn new(name: &str, permit: &Permit, settings: &Settings) -> Result<Self, Problem> {
        let reference: Reference = name.parse()?;
        let server = reference.resolve_registry().to_owned();
        let base = format!("registry {server}/{}", reference.repository());
        let is_approved = permit.allows_base(base.clone());
        let logins = settings.registry_logins.clone().filter(|_| is_approved);
        let is_plain = is_loopback(&server) || settings.rules.http_registries.contains(&server);
        let config = ClientConfig {
            protocol: if is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
            connect_timeout: Some(PATIENCE),
            read_timeout: Some(PATIENCE),
            user_agent: concat!("rewarm/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        blocking(move || {
            if !is_approved && (is_plain || !rewarm_network::is_public_server(host_of(&server))) {
                return Err(Error::Unapproved(base).into());
            }
            super::install_tls();
            let login = logins.map_or(Ok(RegistryAuth::Anonymous), |file| login(&file, &server))?;
            Ok(Self { client: config.try_into()?, reference, login, is_approved })
        })
        .await
    }

    /// This is a `HEAD`, which Docker Hub does not count as a pull.
    pub(super) async fn digest(&self) -> Result<String, Problem> {
        match self.reference.digest() {
            Some(pinned) if self.is_approved => Ok(pinned.to_owned()),
            // Another image may have unpacked this digest, so the registry is asked whether this build may have it.
            Some(pinned) => self.manifest(pinned).await.map(|_| pinned.to_owned()),
            None => Ok(self.client.fetch_manifest_digest(&self.reference, &self.login).await?),
        }
    }

    /// The client checks it against `digest`.
    pub(super) async fn manifest(&self, digest: &str) -> Result<OciManifest, Problem> {
        Ok(self
            .client
            .pull_manifest(&self.reference.clone_with_digest(digest.to_owned()), &self.login)
            .await?
            .0)
    }

    pub(super) async fn blob(&self, digest: &str, size: u64, file: File) -> Result<File, Problem> {
        let mut file = tokio::fs::File::from_std(file);
        let mut received = 0;
        let mut stream = self.client.pull_blob_stream(&self.reference, digest).await?;
        while let Some(bytes) = stream.try_next().await? {
            received += bytes.len() as u64;
            if received > size {
                return Err(
                    format!("{digest} does not match its content, which is longer than stated").into()
                );
            }
            file.write_all(&bytes).await?;
        }
        file.flush().await?;
        Ok(file.into_std().await)
    }
}

fn host_of(server: &str) -> &str {
    server.rsplit_once(':').map_or(server, |(host, _)| host)
}

fn is_loopback(server: &str) -> bool {
    let host = host_of(server);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Reads Docker's `config.json`, and asks the helper that it names.
fn login(file: &Path, server: &str) -> Result<RegistryAuth, Problem> {
    let unreadable = |cause: &dyn std::fmt::Display| Problem::from(format!("{}: {cause}", file.display()));
    let text = match std::fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(RegistryAuth::Anonymous),
        text => text.map_err(|error| unreadable(&error))?,
    };
    let server = if server == "index.docker.io" { "https://index.docker.io/v1/" } else { server };
    let mut config: serde_json::Map<_, _> =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| unreadable(&error))?;
    // To Docker an empty `credsStore` is none, while the library would look for a helper with no name.
    config.retain(|_, value| value != "");
    let config = serde_json::Value::from(config);
    let helpers = [&config["credHelpers"][server], &config["credsStore"]];
    let helper = helpers.into_iter().find_map(|name| name.as_str().filter(|name| !name.is_empty()));
    let helper_failed = |cause: &str| {
        unreadable(&format!(
            "docker-credential-{} gave no login for {server}: {cause}",
            helper.unwrap_or_default()
        ))
    };
    match docker_credential::get_credential_from_reader(config.to_string().as_bytes(), server) {
        // Some helpers answer so when they have no login.
        Ok(DockerCredential::UsernamePassword(user, password)) if user.is_empty() && password.is_empty() => {
            Ok(RegistryAuth::Anonymous)
        }
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
        // Azure's registry, which is the one that issues these, takes one as the password of this user.
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(RegistryAuth::Basic("00000000-0000-0000-0000-000000000000".to_owned(), token))
        }
        Err(CredentialRetrievalError::NoCredentialConfigured) => Ok(RegistryAuth::Anonymous),
        Err(CredentialRetrievalError::HelperFailure { stdout, .. }) if stdout.trim() == NO_LOGIN => {
            Ok(RegistryAuth::Anonymous)
        }
        Err(CredentialRetrievalError::HelperFailure { stdout, stderr, .. }) => {
            let words: Vec<_> = stdout.split_whitespace().chain(stderr.split_whitespace()).collect();
            let said: String = words.join(" ").chars().take(MAX_QUOTED_CHARS).collect();
            Err(helper_failed(if said.is_empty() { "it failed without a word" } else { &said }))
        }
        Err(CredentialRetrievalError::HelperCommunicationError) => {
            Err(helper_failed("it is not on the daemon's PATH, or ended before it was asked"))
        }
        Err(CredentialRetrievalError::MalformedHelperResponse) => {
            Err(helper_failed("its answer is not JSON with `Username` and `Secret`"))
        }
        Err(error) => Err(unreadable(&error)),
    }
}
