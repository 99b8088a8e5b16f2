//! Where a repository is.

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const SCHEMES: [&str; 5] = ["file", "git", "http", "https", "ssh"];
const MAX_NAME_CHARS: usize = 56;

/// Where a repository is. Neither `Display` nor `Debug` shows credentials, but serializing keeps them.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The canonical path of a repository, or of a folder inside one.
    Path(PathBuf),
    /// A git URL.
    Url(String),
}

/// The parts of a URL that say where a repository is.
#[derive(Debug)]
pub struct Address {
    /// It is `ssh` for `USER@HOST:PATH`.
    pub scheme: String,
    /// The host, as it is spelled.
    pub host: String,
    /// The port, unless it is the scheme's usual one.
    pub port: Option<u16>,
    /// In lower case, with no `.git` and no slash at either end.
    pub path: String,
}

/// Why a path or a URL cannot be a [`Source`].
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum BadSource {
    #[error("cannot find {}: {cause}", .path.display())]
    NotFound { path: PathBuf, cause: std::io::Error },
    #[error("{} is not a folder; give the folder of a git repository, or its URL", .0.display())]
    NotAFolder(PathBuf),
    #[error("{0} is not a git URL; use https://, http://, ssh://, git://, file:// or USER@HOST:PATH")]
    UnsupportedUrl(Source),
}

impl Source {
    /// Reads a path, which starts with `.` or `/`, or a git URL. Anything else is a name, and gives `None`.
    pub fn parse(repo: &str, cwd: &Path) -> Result<Option<Self>, BadSource> {
        if repo.starts_with(['.', '/']) {
            let path = cwd
                .join(repo)
                .canonicalize()
                .map_err(|cause| BadSource::NotFound { path: repo.into(), cause })?;
            return if path.is_dir() { Ok(Some(Self::Path(path))) } else { Err(BadSource::NotAFolder(path)) };
        }
        let supported = match repo.split_once(':') {
            Some((scheme, rest)) if rest.starts_with("//") => SCHEMES.contains(&scheme),
            // `HELPER::ADDRESS` would have git run a program.
            Some((host, path)) if !host.contains('/') => {
                !host.is_empty() && !host.starts_with('-') && !path.is_empty() && !path.starts_with(':')
            }
            _ => return Ok(None),
        };
        let source = Self::Url(repo.to_owned());
        if supported {
            Ok(Some(source))
        } else {
            Err(BadSource::UnsupportedUrl(source.without_credentials()))
        }
    }

    /// An image name made from the last part of the path, which matches `[a-z0-9][a-z0-9._-]{0,55}`.
    pub fn default_name(&self) -> String {
        let text = self.to_string().to_ascii_lowercase();
        let text = text.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        let is_separator = |c| c == '/' || (c == ':' && matches!(self, Self::Url(_)));
        let name: String = text
            .rsplit(is_separator)
            .next()
            .unwrap_or_default()
            .trim_matches(|c: char| !c.is_ascii_alphanumeric())
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' })
            .take(MAX_NAME_CHARS)
            .collect();
        if name.is_empty() { "project".to_owned() } else { name }
    }

    /// The default name with a digest of the address, for a file that belongs to this source alone.
    pub fn unique_name(&self) -> String {
        format!("{}-{:.16}", self.default_name(), blake3::hash(self.to_string().as_bytes()).to_hex().as_str())
    }

    /// What its secrets and memories are stored under. Unlike [`Self::identity`], it keeps the case of a URL.
    pub fn key(&self) -> String {
        let text = self.to_string();
        let text = text.trim_end_matches('/');
        text.strip_suffix(".git").filter(|_| !self.is_local()).unwrap_or(text).to_owned()
    }

    /// The same for all spellings of one repository over one protocol, so that no spelling escapes its rules. Forges
    /// take any case, so a URL's makes no difference. On a disk it does, and `app` and `app.git` are two folders.
    pub fn identity(&self) -> String {
        let text = self.to_string();
        if self.is_local() {
            return text.trim_end_matches('/').to_owned();
        }
        let parsed = url::Url::parse(&text).ok().filter(url::Url::has_host);
        let text = parsed.map_or(text, String::from).to_lowercase();
        let text = text.trim_end_matches('/');
        text.strip_suffix(".git").unwrap_or(text).to_owned()
    }

    /// `None` for a repository on this host's disk, and for text that is no URL.
    pub fn address(&self) -> Option<Address> {
        if self.is_local() {
            return None;
        }
        let text = self.to_string();
        let text = match text.split_once(':')? {
            (_, rest) if rest.starts_with("//") => text,
            (host, path) => format!("ssh://{host}/{path}"),
        };
        let url = url::Url::parse(&text).ok()?;
        let scheme = if url.scheme().contains("ssh") { "ssh" } else { url.scheme() };
        let path = url.path().trim_matches('/').to_lowercase();
        Some(Address {
            scheme: scheme.to_owned(),
            host: url.host_str()?.to_owned(),
            port: url.port().filter(|port| (scheme, *port) != ("ssh", 22)),
            path: path.strip_suffix(".git").unwrap_or(&path).to_owned(),
        })
    }

    /// Whether both name one repository, even over different protocols. No rule of access may rest on this.
    pub fn is_same_repository(&self, other: &Self) -> bool {
        match (self.address(), other.address()) {
            // Each protocol has a port of its own.
            (Some(ours), Some(theirs)) => {
                ours.host.eq_ignore_ascii_case(&theirs.host)
                    && ours.path == theirs.path
                    && (ours.scheme != theirs.scheme || ours.port == theirs.port)
            }
            (None, None) => {
                let folder = |source: &Self| {
                    let text = source.identity();
                    PathBuf::from(text.trim_start_matches("file://").trim_end_matches("/.git"))
                };
                folder(self) == folder(other)
            }
            _ => false,
        }
    }

    /// Whether it is on this host's disk.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Path(_) => true,
            // git takes a bare path wherever it takes a URL.
            Self::Url(url) => url.to_ascii_lowercase().starts_with("file:") || url.starts_with(['/', '.']),
        }
    }

    /// The same source, fit to be stored. An ssh URL keeps its user name, which is part of the address.
    pub fn without_credentials(&self) -> Self {
        match self {
            Self::Path(_) => self.clone(),
            Self::Url(url) => Self::Url(public_url(url)),
        }
    }
}

/// `url` without its password. An ssh URL keeps its user name.
pub fn public_url(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let authority = rest.split('/').next().unwrap_or_default();
    let Some((user_and_password, _)) = authority.rsplit_once('@') else {
        return url.to_owned();
    };
    let address = &rest[user_and_password.len() + 1..];
    match user_and_password.split(':').next() {
        Some(user) if scheme == "ssh" => format!("{scheme}://{user}@{address}"),
        _ => format!("{scheme}://{address}"),
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => write!(formatter, "{}", path.display()),
            Self::Url(url) => formatter.write_str(&public_url(url)),
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Source({self})")
    }
}
