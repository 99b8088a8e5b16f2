//! The content of files that Git LFS keeps. It is fetched here, so a guest needs neither git-lfs nor a credential.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Repository;
use super::mirror::{Contact, without_credentials};
use crate::Source;
use crate::error::{Error, Result};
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
        let path = objects.join(&id[..2]).join(&id[2..4]).join(id);
        if !path.exists() {
            let said = self.fetch()?;
            if !path.exists() {
                return Err(Error::LargeFile { path: name.to_owned(), said });
            }
        }
        Ok(Some(path))
    }

    fn locate(&self) -> Result<Option<PathBuf>> {
        let Repository { dir, commit, .. } = self.repository;
        let search = Git::new(dir, "grep").env("GIT_LITERAL_PATHSPECS", "0");
        if !search.args(["-qF", "filter=lfs", commit, "--", ":/*.gitattributes"]).attempt()?.status.success()
        {
            return Ok(None);
        }
        let found = Git::new(dir, "rev-parse").args(["--path-format=absolute", "--git-common-dir"]).run()?;
        Ok(Some(
            Path::new(OsStr::from_bytes(found.strip_suffix(b"\n").unwrap_or(&found))).join("lfs/objects"),
        ))
    }

    /// Returns what git-lfs said. A user's own repository is not written to.
    fn fetch(&self) -> Result<String> {
        let Repository { source, dir, commit, access, .. } = self.repository;
        if let Source::Path(_) = source {
            return Ok("run `git lfs fetch` in the repository".to_owned());
        }
        let git = Contact { url: &access.url, token: access.token.as_deref() }.git(dir, "lfs");
        // git-lfs wants a remote, and a mirror records none.
        let git = git.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", "remote.origin.url");
        let git = git.env("GIT_CONFIG_VALUE_0", &access.url).env("GIT_LITERAL_PATHSPECS", "0");
        let output = git.args(["fetch", "origin", commit]).attempt()?;
        Ok(match String::from_utf8_lossy(&output.stderr).trim_end() {
            said if said.contains("is not a git command") => "install the package git-lfs".to_owned(),
            said => without_credentials(said),
        })
    }
}

fn pointed_id(bytes: &[u8]) -> Option<&str> {
    let rest = str::from_utf8(bytes.strip_prefix(b"version https://git-lfs.github.com/spec/v1")?).ok()?;
    let id = rest.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}
