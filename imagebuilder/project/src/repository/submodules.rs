//! Finding each submodule's repository.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rewarm_types::Source;

use super::Repository;
use super::mirror::{self, Contact};
use crate::error::{Error, Result};
use crate::git::{self, Git};

/// A repository can name itself as its submodule.
const MAX_DEPTH: u8 = 8;

pub(super) const GITLINK_MODE: &str = "160000";

/// A submodule at the commit that its parent records.
pub(super) struct Submodule {
    /// Within the project.
    pub(super) path: PathBuf,
    pub(super) repository: Repository,
}

impl Repository {
    /// Whether the commit has a `.gitmodules`.
    pub fn declares_submodules(&self) -> Result<bool> {
        let question = Git::new(&self.dir, "cat-file").args(["-e", &format!("{}:.gitmodules", self.commit)]);
        Ok(question.attempt()?.status.success())
    }

    /// Fetches the submodules that are `wanted`, by their path. One that `.gitmodules` does not list, or marks with
    /// `update = none`, is left out, as git leaves it out.
    pub(super) fn submodules(&self, wanted: impl Fn(&Path) -> bool) -> Result<Vec<Submodule>> {
        let file = format!("--blob={}:.gitmodules", self.commit);
        let listing =
            Git::new(&self.dir, "config").args(["--no-includes", "--list", "-z", &file]).attempt()?;
        let entries: Vec<_> = git::fields(&listing.stdout)
            .filter_map(|entry| str::from_utf8(entry).ok()?.split_once('\n'))
            .collect();
        let mut submodules = Vec::new();
        for (name, path) in entries.iter().filter_map(|(key, path)| Some((key.strip_suffix(".path")?, path)))
        {
            let get = |key| {
                entries.iter().rfind(|(known, _)| *known == format!("{name}.{key}")).map(|entry| entry.1)
            };
            if let Ok(path) = Path::new(path).strip_prefix(&self.prefix)
                && wanted(path)
                && get("update") != Some("none")
                && let Some((url, commit)) = get("url").zip(self.gitlink(path)?)
            {
                let repository = self
                    .open_submodule(path, url, &commit)
                    .map_err(|cause| Error::Submodule { path: path.to_owned(), cause: Box::new(cause) })?;
                submodules.push(Submodule { path: path.to_owned(), repository });
            }
        }
        Ok(submodules)
    }

    /// git takes no path that leads outside its tree, so one that it finds is safe to write to.
    fn gitlink(&self, path: &Path) -> Result<Option<String>> {
        let listing = Git::new(&self.dir, "ls-tree").args(["-z", &self.commit, "--"]).arg(path).attempt()?;
        let found = git::fields(&listing.stdout).find_map(|entry| {
            let (head, name) = entry.split_at(entry.iter().position(|byte| *byte == b'\t')?);
            let id = str::from_utf8(head).ok()?.strip_prefix(GITLINK_MODE)?.strip_prefix(" commit ")?;
            (Path::new(OsStr::from_bytes(&name[1..])) == path).then(|| id.to_owned())
        });
        let is_plain = path.iter().all(|part| part != ".." && !part.eq_ignore_ascii_case(".git"));
        Ok(found.filter(|_| is_plain && path.is_relative()))
    }

    fn open_submodule(&self, path: &Path, url: &str, commit: &str) -> Result<Self> {
        if self.depth >= MAX_DEPTH {
            return Err(Error::Refused(format!(
                "submodules are nested more than {MAX_DEPTH} deep, the limit"
            )));
        }
        let rules = &self.access.submodules;
        let nested =
            |opened: Self| Self { depth: self.depth + 1, ..opened.with_submodule_rules(rules.clone()) };
        let open = |source: &Source, token| {
            Self::open_with(source, token, Some(commit), &self.access.mirrors_dir).map(nested)
        };
        let mut parent = self.access.url.clone();
        if let Source::Path(own) = &self.source {
            let checked_out = own.join(path);
            if checked_out.join(".git").exists()
                && let Ok(repository) = open(&Source::Path(checked_out), None)
            {
                return Ok(repository);
            }
            let origin = Git::new(own, "config").arg("remote.origin.url").attempt()?.stdout;
            parent = String::from_utf8_lossy(&origin).trim_end().to_owned();
            if parent.is_empty() {
                parent = own.ancestors().nth(self.prefix.iter().count()).unwrap_or(own).display().to_string();
            }
        }
        let url = resolve_url(&parent, url);
        let url = if url.starts_with('/') { format!("file://{url}") } else { url };
        let is_local = matches!(&self.source, Source::Path(_)) || parent.starts_with("file:");
        let source = Source::parse(&url, Path::new("/"))?;
        match source
            .filter(|source| matches!(source, Source::Url(_)) && (is_local || !url.starts_with("file:")))
        {
            Some(source) => {
                let is_same_server = server_of(&url).is_some_and(|server| Some(server) == server_of(&parent));
                let opened = if rules.approves(&source) {
                    open(&source, self.access.token.as_deref().filter(|_| is_same_server))?
                } else {
                    nested(self.open_unapproved(&url, commit, is_same_server)?)
                };
                rules.note(&source);
                Ok(opened)
            }
            None => Err(Error::Refused("its URL is not that of another server's repository".to_owned())),
        }
    }

    /// Fetches with no more than the rights of whoever asked, and from no private server but the parent's own.
    fn open_unapproved(&self, url: &str, commit: &str, is_same_server: bool) -> Result<Self> {
        let refusal = || Error::Unapproved(Source::Url(url.to_owned()).without_credentials());
        let parsed = url::Url::parse(url).map_err(|_| refusal())?;
        let may_contact = match parsed.scheme() {
            // Only a build has rules for submodules, and so gets here.
            #[cfg(feature = "recipes")]
            "https" => is_same_server || parsed.host_str().is_some_and(rewarm_network::is_public_server),
            "http" => is_same_server,
            _ => false,
        };
        // A relative URL has taken on any login in its parent's.
        if !may_contact || !parsed.username().is_empty() {
            return Err(refusal());
        }
        let is_on_own_server = is_same_server && self.depth == 0;
        let token = self.access.submodules.own_token.as_deref().filter(|_| is_on_own_server);
        match mirror::open(Contact { url, token, is_confined: true }, Some(commit), &self.access.mirrors_dir)
        {
            Err(error @ Error::Fetch { .. }) if !error.may_pass() => Err(refusal()),
            opened => opened,
        }
    }
}

/// The scheme and the authority.
fn server_of(url: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    Some((scheme, rest.split('/').next()?))
}

/// A relative URL starts from its parent's, and cannot climb off that server.
fn resolve_url(parent: &str, url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }
    let start = match server_of(parent) {
        Some((scheme, authority)) => scheme.len() + "://".len() + authority.len(),
        None => parent.find(':').filter(|_| !parent.starts_with('/')).map_or(0, |colon| colon + 1),
    };
    let (server, path) = parent.split_at(start);
    let mut parts = Vec::new();
    for part in path.split('/').chain(url.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    let root = if path.starts_with('/') || server.contains("://") { "/" } else { "" };
    format!("{server}{root}{}", parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_url_stays_on_its_parents_server() {
        for (parent, url, resolved) in [
            ("https://git.test/a/app.git", "../lib.git", "https://git.test/a/lib.git"),
            (
                "https://me:secret@git.test/a/app/",
                "../../../../b.test/x",
                "https://me:secret@git.test/b.test/x",
            ),
            ("git@git.test:a/app.git", "../../b/lib", "git@git.test:b/lib"),
            ("/srv/app", "./lib", "/srv/app/lib"),
            ("file:///srv/app", "../lib", "file:///srv/lib"),
        ] {
            assert_eq!(resolve_url(parent, url), resolved);
        }
    }
}
