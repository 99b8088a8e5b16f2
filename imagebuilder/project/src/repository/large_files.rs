//! The content of files that Git LFS keeps. It is fetched and pushed here, so a guest needs neither git-lfs nor a credential.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rewarm_types::Source;

use super::Repository;
use super::mirror::{Contact, without_credentials};
use crate::error::{Error, IoContext, Result};
use crate::git::Git;

/// The specification's limit.
pub(super) const MAX_POINTER_BYTES: u64 = 1024;

pub(super) struct LargeFiles<'a> {
    repository: &'a Repository,
    /// Where the objects are, once that has been needed. `None` inside if the project does not use LFS.
    objects: Option<Option<PathBuf>>,
}

impl<'a> LargeFiles<'a> {
    pub(super) fn new(repository: &'a Repository) -> Self {
        Self { repository, objects: None }
    }

    /// The file that holds the content, if `bytes` are a pointer. `name` is for errors.
    pub(super) fn content(&mut self, name: &Path, bytes: &[u8]) -> Result<Option<PathBuf>> {
        let Some(id) = pointed_id(bytes) else { return Ok(None) };
        if self.objects.is_none() {
            self.objects = Some(self.locate()?);
        }
        let Some(Some(objects)) = &self.objects else { return Ok(None) };
        let path = Repository::large_file_in(objects, id);
        if !path.exists() {
            let said = self.fetch()?;
            if !path.exists() {
                return Err(Error::LargeFile { path: name.to_owned(), said });
            }
        }
        Ok(Some(path))
    }

    fn locate(&self) -> Result<Option<PathBuf>> {
        self.repository.uses_large_files()?.then(|| storage_of(&self.repository.dir)).transpose()
    }

    /// Returns what git-lfs said. A user's own repository is not written to.
    fn fetch(&self) -> Result<String> {
        let Repository { source, dir, commit, access, .. } = self.repository;
        if let Source::Path(_) = source {
            return Ok("run `git lfs fetch` in the repository".to_owned());
        }
        let git = lfs(access.contact(), dir);
        let output = git.args(["fetch", "origin", commit]).attempt()?;
        Ok(complaint(&output.stderr))
    }
}

impl Repository {
    pub(super) fn uses_large_files(&self) -> Result<bool> {
        let search = Git::new(&self.dir, "grep").env("GIT_LITERAL_PATHSPECS", "0");
        Ok(search
            .args(["-qF", "filter=lfs", &self.commit, "--", ":/*.gitattributes"])
            .attempt()?
            .status
            .success())
    }

    /// Gives `source` the LFS objects with these `ids`. They are in `storage`, each at its [place](Self::large_file_in).
    pub fn push_large_files(
        &self,
        (source, token): (&Source, Option<&str>),
        storage: &Path,
        ids: &[String],
    ) -> Result<()> {
        let Source::Url(url) = source else {
            let own = storage_of(&self.dir)?;
            return ids.iter().try_for_each(|id| {
                copy_object(&Self::large_file_in(storage, id), &Self::large_file_in(&own, id))
            });
        };
        let git = lfs(Contact { url, token, is_confined: false }, &self.dir).env("GIT_CONFIG_COUNT", "2");
        let git = git.env("GIT_CONFIG_KEY_1", "lfs.storage").env("GIT_CONFIG_VALUE_1", storage);
        let output = git.args(["push", "--object-id", "origin"]).args(ids).attempt()?;
        if output.status.success() {
            return Ok(());
        }
        Err(Error::Push {
            repository: self.source.clone(),
            message: format!("Git LFS: {}", complaint(&output.stderr)),
        })
    }

    /// Where Git LFS keeps the object `id` within a `storage` folder.
    pub fn large_file_in(storage: &Path, id: &str) -> PathBuf {
        storage.join("objects").join(&id[..2]).join(&id[2..4]).join(id)
    }
}

/// The object appears whole, since git-lfs trusts a file by its name and size.
fn copy_object(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        let folder = to.parent().expect("an object lies in a folder");
        fs::create_dir_all(folder)?;
        let staged = tempfile::NamedTempFile::new_in(folder)?;
        fs::copy(from, staged.path())?;
        staged.as_file().sync_all()?;
        staged.persist(to).map(drop).map_err(io::Error::from)
    };
    copy().cannot("write", to)
}

fn storage_of(dir: &Path) -> Result<PathBuf> {
    let found = Git::new(dir, "rev-parse").args(["--path-format=absolute", "--git-common-dir"]).run()?;
    Ok(Path::new(OsStr::from_bytes(found.strip_suffix(b"\n").unwrap_or(&found))).join("lfs"))
}

/// git-lfs wants a remote, and a mirror records none.
fn lfs(contact: Contact<'_>, dir: &Path) -> Git {
    let git =
        contact.git(dir, "lfs").env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", "remote.origin.url");
    git.env("GIT_CONFIG_VALUE_0", contact.url).env("GIT_LITERAL_PATHSPECS", "0")
}

fn complaint(stderr: &[u8]) -> String {
    match String::from_utf8_lossy(stderr).trim_end() {
        said if said.contains("is not a git command") => "install the package git-lfs".to_owned(),
        said => without_credentials(said),
    }
}

fn pointed_id(bytes: &[u8]) -> Option<&str> {
    let rest = str::from_utf8(bytes.strip_prefix(b"version https://git-lfs.github.com/spec/v1")?).ok()?;
    let id = rest.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}
