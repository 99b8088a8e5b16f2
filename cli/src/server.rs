//! Which server a command uses, if any: the one that is named, or the one that `rewarm login` remembers.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use rewarm_api::{Client, Code, Failure};
use serde::{Deserialize, Serialize};

use crate::arguments::Global;

/// A server, and the token for it. The token is never an argument, which other users could read.
#[derive(Serialize, Deserialize)]
pub(crate) struct Server {
    pub(crate) address: String,
    pub(crate) token: String,
}

impl Server {
    /// `None` stands for this host's own daemon, which an empty `--server` asks for, and so does a data directory.
    pub(crate) fn chosen(global: &Global) -> Result<Option<Self>> {
        let token = env::var("REWARM_TOKEN").ok().filter(|token| !token.is_empty());
        let address = match global.server.as_deref() {
            Some("") => return Ok(None),
            Some(address) => address.to_owned(),
            None if cfg!(feature = "host") && global.data_dir.is_some() => return Ok(None),
            None => return Self::remembered(),
        };
        if let Some(token) = token {
            return Ok(Some(Self { address, token }));
        }
        match Self::remembered()?.filter(|server| server.is_at(&address)) {
            Some(server) => Ok(Some(server)),
            None => bail!(Failure::new(
                Code::Unauthorized,
                "--server needs a token in REWARM_TOKEN, or one that `rewarm login --server URL` has remembered"
            )),
        }
    }

    pub(crate) fn client(&self) -> Result<Client, Failure> {
        Client::remote(&self.address, self.token.trim())
    }

    /// Whether the token would cross a network unencrypted.
    pub(crate) fn is_in_the_clear(&self) -> bool {
        let Ok(url) = url::Url::parse(&self.address) else { return false };
        let is_loopback = match url.host() {
            Some(url::Host::Ipv4(address)) => address.is_loopback(),
            Some(url::Host::Ipv6(address)) => address.is_loopback(),
            _ => url.host_str() == Some("localhost"),
        };
        url.scheme() == "http" && !is_loopback
    }

    fn is_at(&self, address: &str) -> bool {
        self.address.trim_end_matches('/') == address.trim_end_matches('/')
    }

    fn remembered() -> Result<Option<Self>> {
        let Some(path) = file() else { return Ok(None) };
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        // The parser's message may quote the token.
        let damaged = |_| {
            let message = format!("{} is damaged; run `rewarm login --server URL` again", path.display());
            Failure::new(Code::BadRequest, message)
        };
        Ok(serde_json::from_slice(&bytes).map_err(damaged)?)
    }

    /// In a file that only this user can read.
    pub(crate) fn remember(&self) -> Result<()> {
        let path = file().context("there is no home directory to keep the login in")?;
        let write = || -> io::Result<()> {
            let folder = path.parent().unwrap_or(&path);
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut new = tempfile::NamedTempFile::new_in(folder)?;
            new.write_all(&serde_json::to_vec(self)?)?;
            new.as_file().sync_data()?;
            Ok(new.persist(&path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub(crate) fn forget() -> Result<()> {
        let Some(path) = file() else { return Ok(()) };
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", path.display())),
        }
    }
}

/// For what a client cannot do by itself.
pub(crate) fn none_is_known() -> Failure {
    Failure::new(
        Code::BadRequest,
        "this build of rewarm is a client, which needs a server; sign in with `rewarm login --server URL`",
    )
}

fn file() -> Option<PathBuf> {
    Some(settings_folder()?.join("login.json"))
}

/// Where this user's own files for rewarm are.
pub(crate) fn settings_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = named.or_else(|| Some(env::home_dir()?.join(".config")))?;
    Some(folder.join("rewarm"))
}
