//! Keeps a bare mirror of each URL. A mirror has no remote, so it never records a URL or a credential.

use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use rewarm_types::{Source, public_url};

use super::{Access, Repository, branch_of, resolve};
use crate::error::{Error, IoContext, Result};
use crate::git::{self, Git};

const SETTINGS: [&str; 5] = [
    // Housekeeping ends before the lock is released.
    "gc.autoDetach=false",
    "maintenance.autoDetach=false",
    // A stalled server is given up on.
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
    "core.logAllRefUpdates=false",
];

const HEADER_VARIABLE: &str = "REWARM_GIT_HEADER";

/// Within a mirror, the name of the default branch at the last fetch.
const DEFAULT_BRANCH_FILE: &str = "rewarm-default-branch";

/// A URL, and a forge's token for it.
#[derive(Clone, Copy)]
pub(super) struct Contact<'a> {
    pub(super) url: &'a str,
    pub(super) token: Option<&'a str>,
    /// Leaves out this host's own credentials, and follows no redirect.
    pub(super) is_confined: bool,
}

impl Contact<'_> {
    /// The token is in no argument, which any user could read, and goes to this URL alone.
    pub(super) fn git(self, dir: &Path, subcommand: &'static str) -> Git {
        let git = self.git_with_token(dir, subcommand);
        // curl reads `.netrc` in the home directory.
        if self.is_confined { git.unconfigured().env("HOME", "/nonexistent") } else { git }
    }

    fn git_with_token(self, dir: &Path, subcommand: &'static str) -> Git {
        let public = public_url(self.url);
        let mut settings = SETTINGS.to_vec();
        if self.url != public || self.token.is_some() {
            // git would hand the URL's credentials to the user's helper, to be stored.
            settings.push("credential.helper=");
        }
        if self.is_confined || self.token.is_some() {
            settings.push("http.followRedirects=false");
        }
        let Some(token) = self.token else { return Git::with_settings(dir, &settings, subcommand) };
        // Git LFS is under `NAME.git`, however the repository was spelled.
        let public = public.trim_end_matches('/');
        let suffix = if subcommand == "lfs" && !public.ends_with(".git") { ".git" } else { "" };
        let header = format!("--config-env=http.{public}{suffix}.extraHeader={HEADER_VARIABLE}");
        let options = settings.iter().flat_map(|setting| ["-c", setting]).chain([&*header]);
        // A server that wants a certain user name has its token given as `USER:TOKEN`.
        let user = if token.contains(':') { "" } else { "x-access-token:" };
        let basic = BASE64_STANDARD.encode(format!("{user}{token}"));
        Git::with_options(dir, options, subcommand)
            .env(HEADER_VARIABLE, format!("Authorization: Basic {basic}"))
    }
}

/// git repeats parts of a URL, with a token where the user name goes.
pub(super) fn without_credentials(message: &str) -> String {
    message.split(' ').map(public_url).collect::<Vec<_>>().join(" ")
}

pub(super) fn location(source: &Source, mirrors_dir: &Path) -> PathBuf {
    mirrors_dir.join(format!("{}.git", source.unique_name()))
}

pub(super) fn default_branch(mirror: &Path) -> Option<String> {
    fs::read_to_string(mirror.join(DEFAULT_BRANCH_FILE)).ok().filter(|name| !name.is_empty())
}

pub(super) fn open(contact: Contact<'_>, reference: Option<&str>, mirrors_dir: &Path) -> Result<Repository> {
    open_as(Source::Url(public_url(contact.url)), contact, reference, mirrors_dir)
}

/// Fetches from `contact` into the mirror of `source`, which has no credentials.
pub(super) fn open_as(
    source: Source,
    contact: Contact<'_>,
    reference: Option<&str>,
    mirrors_dir: &Path,
) -> Result<Repository> {
    let public = public_url(contact.url);
    let mirrors_dir = path::absolute(mirrors_dir).cannot("resolve", mirrors_dir)?;
    fs::create_dir_all(&mirrors_dir).cannot("create", &mirrors_dir)?;
    let mirror = Mirror { contact, public, dir: location(&source, &mirrors_dir) };

    let lock_path = mirror.dir.with_added_extension("lock");
    let lock = File::create(&lock_path).cannot("create", &lock_path)?;
    lock.lock().cannot("lock", &lock_path)?;
    let head = mirror.remote_head(&mirrors_dir)?;
    let Some(reference) = reference.filter(|name| *name != "HEAD").or(head.name.as_deref()) else {
        return Err(Error::NothingCommitted(source));
    };
    mirror.create(head.id.as_deref().unwrap_or_default())?;
    mirror.fetch(&["--prune"], &["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])?;
    let resolved = match resolve(&mirror.dir, reference)? {
        None => mirror.fetch_other(reference)?,
        resolved => resolved,
    };
    let Some((commit, branch)) = resolved else {
        return Err(Error::UnknownReference { repository: source, reference: reference.to_owned() });
    };
    let default_branch = head.name.as_deref().and_then(branch_of);
    if self::default_branch(&mirror.dir) != default_branch {
        let file = mirror.dir.join(DEFAULT_BRANCH_FILE);
        fs::write(&file, default_branch.as_deref().unwrap_or_default()).cannot("write", &file)?;
    }
    Ok(Repository {
        source,
        dir: mirror.dir,
        prefix: PathBuf::new(),
        commit,
        branch,
        follows_working_tree: false,
        access: Access {
            token: contact.token.map(str::to_owned),
            is_confined: contact.is_confined,
            ..Access::anonymous(contact.url.to_owned(), &mirrors_dir)
        },
        depth: 0,
        default_branch,
        git_state: OnceLock::new(),
        upload: None,
    })
}

/// A remote's `HEAD`. One that is empty, or whose default branch is gone, has neither field.
struct Head {
    id: Option<String>,
    /// The default branch, or else the id.
    name: Option<String>,
}

struct Mirror<'a> {
    contact: Contact<'a>,
    public: String,
    dir: PathBuf,
}

impl Mirror<'_> {
    fn contact(
        &self,
        dir: &Path,
        subcommand: &'static str,
        options: &[&str],
        names: &[&str],
    ) -> Result<Vec<u8>> {
        let git = self.contact.git(dir, subcommand).args(options).args(["--", self.contact.url]);
        git.args(names).run().map_err(|error| match error {
            Error::Git { message, .. } => Error::Fetch {
                repository: Source::Url(self.public.clone()),
                message: without_credentials(&message),
            },
            error => error,
        })
    }

    fn remote_head(&self, dir: &Path) -> Result<Head> {
        let output = self.contact(dir, "ls-remote", &["--symref"], &["HEAD"])?;
        let output = String::from_utf8_lossy(&output);
        let targets = || output.lines().filter_map(|line| line.strip_suffix("\tHEAD"));
        let id = targets().find(|target| git::is_object_id(target));
        let branch = targets()
            .find_map(|target| target.strip_prefix("ref: "))
            .filter(|name| branch_of(name).is_some());
        Ok(Head { id: id.map(str::to_owned), name: id.map(|id| branch.unwrap_or(id).to_owned()) })
    }

    /// Makes the mirror unless it exists. It appears whole, since git would look above a half-made one.
    fn create(&self, sample_id: &str) -> Result<()> {
        if self.dir.exists() {
            return Ok(());
        }
        let staging = self.dir.with_added_extension("staging");
        fs::create_dir_all(&staging).cannot("create", &staging)?;
        let options = ["--quiet", "--bare", "--template=", git::object_format_option(sample_id)];
        Git::new(&staging, "init").unconfigured().args(options).run()?;
        fs::rename(&staging, &self.dir).cannot("create", &self.dir)
    }

    fn fetch(&self, options: &[&str], refspecs: &[&str]) -> Result<()> {
        let options =
            [&["--quiet", "--no-tags", "--no-write-fetch-head", "--update-shallow"], options].concat();
        self.contact(&self.dir, "fetch", &options, refspecs).map(drop)
    }

    /// Fetches what no branch or tag leads to, such as a pull request. The server has just answered, so a refusal
    /// means that it has no such reference.
    fn fetch_other(&self, reference: &str) -> Result<Option<(String, Option<String>)>> {
        let local = format!("refs/requested/{}", blake3::hash(reference.as_bytes()));
        match self.fetch(&[], &[&format!("+{reference}:{local}")]) {
            Err(Error::Fetch { .. }) => Ok(None),
            fetched => fetched.and_then(|()| resolve(&self.dir, &local)),
        }
    }
}
