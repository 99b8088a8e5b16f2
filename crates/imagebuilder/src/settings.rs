//! What a request brings from the host, and how that gets into a guest.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use rewarm_debian::Archive;
use rewarm_machine::Feed;
use rewarm_network::Policy;
use rewarm_project::Recipe;
use rewarm_vmm::Platform;

use crate::Result;

const TRUST_STORE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// These programs carry their own list of authorities unless told otherwise.
const TRUST_VARIABLES: [&str; 4] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"];

/// The host's side of a build or a restore.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The engine.
    pub platform: Platform,
    /// What guests may reach, before a recipe narrows it.
    pub policy: Policy,
    /// Where the kernel and the bases come from.
    pub archive: Archive,
    /// The host's certificate authorities, which a built guest trusts too.
    pub ca_bundle: Option<PathBuf>,
    /// Variables that name the host's package mirrors.
    pub environment: BTreeMap<String, String>,
}

impl Settings {
    pub(crate) fn guest_environment(&self) -> BTreeMap<String, String> {
        let defaults =
            TRUST_VARIABLES.map(|name| (name, TRUST_STORE)).into_iter().chain([("LANG", "C.UTF-8")]);
        defaults
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .chain(self.environment.clone())
            .collect()
    }

    /// A tar stream of the files that connect a new guest to this host, and a script to run after it.
    pub(crate) fn system_files(&self) -> Result<(Feed, Option<String>)> {
        let mut files = vec![
            ("etc/resolv.conf", format!("nameserver {}\n", rewarm_network::GATEWAY_ADDRESS).into_bytes()),
            ("etc/hosts", b"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n".to_vec()),
        ];
        // `update-ca-certificates` finds it there, so it survives an upgrade of Debian's own list.
        let extra = "usr/local/share/ca-certificates/host.crt";
        if let Some(path) = &self.ca_bundle {
            files.push((extra, fs::read(path).map_err(rewarm_machine::Error::file(path))?));
        }
        let feed: Feed = Box::new(move |output: &mut dyn Write| {
            let mut archive = tar::Builder::new(output);
            for (path, content) in files {
                let mut header = tar::Header::new_gnu();
                header.set_mode(0o644);
                header.set_size(content.len() as u64);
                archive.append_data(&mut header, path, &*content)?;
            }
            Ok(archive.finish()?)
        });
        Ok((feed, self.ca_bundle.is_some().then(|| format!("cat /{extra} >>{TRUST_STORE}"))))
    }
}

pub(crate) fn narrowed(policy: &Policy, recipe: &Recipe) -> Policy {
    Policy { allow: recipe.network.allow.clone(), ..policy.clone() }
}
