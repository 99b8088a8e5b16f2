//! What a request brings from the host, and how that gets into a guest.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rewarm_conda::Channel;
use rewarm_debian::Archive;
use rewarm_guest::protocol::Command;
use rewarm_machine::{Feed, Machine, blocking};
use rewarm_network::{Authority, Level, Policy, Rules};
use rewarm_project::Recipe;
use rewarm_records::Approved;
use rewarm_types::Source;
use rewarm_types::access::Hidden;
use rewarm_vmm::{Limits, Platform};
use serde::Deserialize;

use crate::secrets::Secrets;
use crate::{Builder, Fetcher, ImageRules, Reporter, Result};

const TRUST_STORE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// These programs carry their own list of authorities unless told otherwise.
const TRUST_VARIABLES: [&str; 4] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"];

/// Adds certificate `$2` to trust store `$3`, once. Kept as file `$1`, it outlasts `update-ca-certificates`.
const TRUST_AUTHORITY: &str =
    r#"[ -s "$1" ] || { mkdir -p "${1%/*}" && printf '\n%s' "$2" >>"$3" && printf %s "$2" >"$1"; }"#;

/// Adds to the trust store `$store` those certificates in `$own` that it lacks, and leaves only those in `$own`.
///
/// Python reads the whole store between connecting and its TLS handshake. With each certificate there twice, that takes
/// an emulated guest on a busy host so long that servers hang up.
const ADD_AUTHORITIES: &str = r#"touch $store
awk -v store=$store '{ sub(/\r$/, "") } /^-----BEGIN/ { pem = "" } { pem = pem $0 "\n" }
    /^-----END/ && !seen[pem]++ && FILENAME != store { printf "%s", pem }' $store $own >$own.new && mv $own.new $own
cat $own >>$store"#;

/// A snapshot's guest may be in any state, and must not hold up its restore for ever.
const TRUST_TIMEOUT: Duration = Duration::from_secs(120);

/// The gateway loses no query, so one that is slow waits for a busy host. A C library would give up after 10 s.
const RESOLVER_OPTIONS: &str = "options timeout:15 attempts:3";

/// The host's side of a build or a restore.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The engine.
    pub platform: Platform,
    /// The daemon's policy, with the request's own list.
    pub policy: Policy,
    /// The operator's rules for single repositories, by [`Source::identity`].
    pub repositories: BTreeMap<String, RepositorySettings>,
    /// Whose rights a build has.
    pub builder: Builder,
    /// What each VM may take of the host.
    pub limits: Limits,
    /// Where the kernel and the bases come from.
    pub archive: Archive,
    /// Where tools come from that Debian lacks.
    pub channel: Channel,
    /// The host's certificate authorities, which a built guest trusts too.
    pub ca_bundle: Option<PathBuf>,
    /// Variables that name the host's package mirrors.
    pub environment: BTreeMap<String, String>,
    /// How images are kept.
    pub rules: ImageRules,
    /// Opens repositories with the operator's credentials.
    pub fetcher: Arc<dyn Fetcher>,
    /// Docker's `config.json`.
    pub registry_logins: Option<PathBuf>,
    /// What all this was made from, to be stored for builds that nobody asks for.
    pub context: serde_json::Value,
}

/// What the operator says of one repository.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RepositorySettings {
    /// What its guests may reach.
    pub network: Rules,
    /// Variables for `setup` and `update` in its builds. Each value is a file that holds the secret.
    pub build_secrets: BTreeMap<String, PathBuf>,
    /// More such variables, which admins have stored in the daemon. One that cannot be decrypted has no value.
    #[serde(skip)]
    pub stored_secrets: BTreeMap<String, Option<Hidden>>,
    /// The members who may use it, or `*` for all. Without this, its forge decides.
    pub users: Option<Vec<String>>,
}

impl Settings {
    /// What a guest of this repository and recipe may reach, if its image's builds have been allowed `approved`.
    pub fn policy_for(&self, source: &Source, recipe: &Recipe, approved: &Approved) -> Policy {
        let rules = self.of(source).map(|own| own.network.clone()).unwrap_or_default();
        let mut policy = self.policy.clone();
        policy.mirrors.extend(approved.hosts.iter().flat_map(|host| host.parse()));
        policy.for_repository(rules).narrowed(Level::Recipe, recipe.network.allow.clone())
    }

    fn of(&self, source: &Source) -> Option<&RepositorySettings> {
        self.repositories.get(&source.identity())
    }

    pub(crate) fn has_build_secrets(&self, source: &Source) -> bool {
        self.of(source).is_some_and(|own| !own.build_secrets.is_empty() || !own.stored_secrets.is_empty())
    }

    pub(crate) async fn build_secrets(&self, source: &Source) -> Result<Secrets> {
        let own = self.of(source).cloned().unwrap_or_default();
        blocking(move || Secrets::read(&own)).await
    }

    pub(crate) fn guest_environment(&self) -> BTreeMap<String, String> {
        let defaults =
            TRUST_VARIABLES.map(|name| (name, TRUST_STORE)).into_iter().chain([("LANG", "C.UTF-8")]);
        defaults
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .chain(self.environment.clone())
            .collect()
    }

    /// A tar stream of the files that connect a new guest to this host, and a script to run after it.
    pub(crate) async fn system_files(&self) -> Result<(Feed, Option<String>)> {
        let mut files = vec![
            (
                "etc/resolv.conf",
                format!("nameserver {}\n{RESOLVER_OPTIONS}\n", rewarm_network::GATEWAY_ADDRESS).into_bytes(),
            ),
            ("etc/hosts", b"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n".to_vec()),
        ];
        // `update-ca-certificates` finds it there, so it survives an upgrade of Debian's own list.
        let extra = "usr/local/share/ca-certificates/host.crt";
        if let Some(path) = &self.ca_bundle {
            files.push((extra, tokio::fs::read(path).await.map_err(rewarm_machine::Error::file(path))?));
        }
        let feed: Feed = Box::new(move |output: &mut dyn Write| {
            let mut archive = tar::Builder::new(output);
            for (path, content) in files {
                append_bytes(&mut archive, path, &content)?;
            }
            Ok(archive.finish()?)
        });
        Ok((
            feed,
            self.ca_bundle.is_some().then(|| format!("own=/{extra} store={TRUST_STORE}\n{ADD_AUTHORITIES}")),
        ))
    }
}

pub(crate) fn append_bytes(
    archive: &mut tar::Builder<impl Write>,
    path: &str,
    content: &[u8],
) -> std::io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o644);
    header.set_size(content.len() as u64);
    archive.append_data(&mut header, path, content)
}

/// Fits a guest that has just been booted or restored to its policy: if the host will end its TLS to add
/// credentials, the guest must trust the host's authority. One that cannot be made to runs all the same.
pub(crate) async fn fit_guest(machine: &Machine, policy: &Policy, report: &Reporter) -> Result<()> {
    let Some(path) = policy.authority_file().map(ToOwned::to_owned) else { return Ok(()) };
    let authority =
        blocking(move || Authority::open(&path).map_err(rewarm_machine::Error::file(&path))).await?;
    let file = format!("/usr/local/share/ca-certificates/rewarm-{}.crt", authority.id());
    let command =
        Command::new(["sh", "-c", TRUST_AUTHORITY, "sh", &file, authority.certificate(), TRUST_STORE]);
    let status = tokio::time::timeout(TRUST_TIMEOUT, machine.run(command, None, |_, _| {})).await;
    if status.ok().transpose()? != Some(0) {
        report.note(format!(
            "the guest could not add to {TRUST_STORE}, so it will distrust hosts that have a credential"
        ));
    }
    Ok(())
}
