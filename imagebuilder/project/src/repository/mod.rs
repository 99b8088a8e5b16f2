//! A source at one commit.

mod archive;
mod branch;
mod changes;
mod checkout;
mod edits;
mod git_state;
mod git_update;
mod large_files;
mod mirror;
#[cfg(feature = "recipes")]
mod recipes;
mod submodule_rules;
mod submodules;
mod tree;
mod upload;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rewarm_types::Source;

use crate::error::{Error, Result};
use crate::git::{self, Git};
pub use branch::Push;
pub use changes::Changes;
pub use edits::Edits;
pub use git_state::GitState;
pub use git_update::GitUpdate;
pub use submodule_rules::SubmoduleRules;
pub use tree::Tree;
pub use upload::Upload;

/// A project's own recipe.
pub const RECIPE_FILE: &str = "rewarm.toml";

/// A source at one commit.
#[derive(Clone, Debug)]
pub struct Repository {
    /// Without credentials.
    source: Source,
    /// Where git runs: the project's folder, or a bare repository.
    dir: PathBuf,
    /// The project's folder from the repository's root, and empty if they are the same.
    prefix: PathBuf,
    commit: String,
    branch: Option<String>,
    /// Whether uncommitted files count.
    follows_working_tree: bool,
    access: Access,
    /// How many repositories this one is a submodule within.
    depth: u8,
    /// The branch that a URL's `HEAD` names.
    default_branch: Option<String>,
    git_state: OnceLock<Arc<GitState>>,
    /// A client's working tree, whose base is the commit.
    upload: Option<Arc<Upload>>,
}

/// What it takes to fetch a repository's submodules and large files.
#[derive(Clone)]
struct Access {
    /// With its credentials, and empty for a path.
    url: String,
    token: Option<String>,
    mirrors_dir: PathBuf,
    submodules: SubmoduleRules,
    /// Whether git may use none of this host's credentials.
    is_confined: bool,
}

impl Access {
    fn anonymous(url: String, mirrors_dir: &Path) -> Self {
        Self {
            url,
            token: None,
            mirrors_dir: mirrors_dir.to_owned(),
            submodules: SubmoduleRules::any(),
            is_confined: false,
        }
    }

    fn contact(&self) -> mirror::Contact<'_> {
        mirror::Contact { url: &self.url, token: self.token.as_deref(), is_confined: self.is_confined }
    }
}

impl std::fmt::Debug for Access {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Access").finish_non_exhaustive()
    }
}

impl Repository {
    /// Resolves `reference`, by default `HEAD`. A URL is first fetched into a mirror under `mirrors_dir`.
    ///
    /// Only a path with no reference follows the working tree.
    pub fn open(source: &Source, reference: Option<&str>, mirrors_dir: &Path) -> Result<Self> {
        Self::open_with(source, None, reference, mirrors_dir)
    }

    /// [`Self::open`], with a forge's `token` in place of the user's own credentials for an HTTP URL.
    pub fn open_with(
        source: &Source,
        token: Option<&str>,
        reference: Option<&str>,
        mirrors_dir: &Path,
    ) -> Result<Self> {
        Self::open_at(source, source, token, reference, mirrors_dir)
    }

    /// [`Self::open_with`], for a repository that has moved to `address`. It keeps its `source` and its mirror.
    pub fn open_at(
        source: &Source,
        address: &Source,
        token: Option<&str>,
        reference: Option<&str>,
        mirrors_dir: &Path,
    ) -> Result<Self> {
        let public = source.without_credentials();
        let is_unsafe =
            |name: &&str| name.is_empty() || name.starts_with(['-', '+', '^']) || name.contains([':', '*']);
        if let Some(reference) = reference.filter(is_unsafe) {
            return Err(Error::UnknownReference { repository: public, reference: reference.to_owned() });
        }
        match address {
            Source::Url(url) => {
                let contact = mirror::Contact { url, token, is_confined: false };
                mirror::open_as(public, contact, reference, mirrors_dir)
            }
            Source::Path(path) => Self::open_path(path, reference, mirrors_dir),
        }
    }

    /// The same repository, whose submodules and large files are fetched with another token.
    pub fn with_token(self, token: String) -> Self {
        Self { access: Access { token: Some(token), ..self.access }, ..self }
    }

    /// What can be had without the network: a path at `reference`, or a URL's mirror at `commit` if it has that.
    pub fn at_hand(
        source: &Source,
        reference: Option<&str>,
        commit: Option<&str>,
        mirrors_dir: &Path,
    ) -> Option<Self> {
        if let Source::Path(_) = source {
            return Self::open(source, reference, mirrors_dir).ok();
        }
        let dir = mirror::location(source, mirrors_dir);
        let commit = commit.filter(|_| dir.exists())?.to_owned();
        let source = source.without_credentials();
        let access = Access::anonymous(source.to_string(), mirrors_dir);
        let default_branch = mirror::default_branch(&dir);
        Some(Self {
            source,
            dir,
            prefix: PathBuf::new(),
            commit,
            branch: None,
            follows_working_tree: false,
            access,
            depth: 0,
            default_branch,
            git_state: OnceLock::new(),
            upload: None,
        })
    }

    fn open_path(path: &Path, reference: Option<&str>, mirrors_dir: &Path) -> Result<Self> {
        let source = Source::Path(path.to_owned());
        // One process answers everything. The prefix is last because it may hold a newline.
        let questions: &[_] = match reference {
            None => {
                &["--is-inside-work-tree", "HEAD^{commit}", "--symbolic-full-name", "HEAD", "--show-prefix"]
            }
            Some(_) => &["--is-inside-work-tree", "--show-prefix"],
        };
        let output = Git::new(path, "rev-parse").args(questions).attempt()?;
        if !output.status.success() && !output.stdout.is_empty() {
            return Err(Error::NothingCommitted(source));
        }
        if !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("not a git repository")
        {
            return Err(Error::NotARepository(source));
        }
        let output = git::check("rev-parse", output)?;
        let line_count = if reference.is_none() { 4 } else { 2 };
        let mut lines = output.splitn(line_count, |byte| *byte == b'\n');
        let mut line = || String::from_utf8_lossy(lines.next().unwrap_or_default());
        let has_working_tree = line() == "true";
        let (commit, branch) = match reference {
            None => (line().into_owned(), branch_of(&line())),
            Some(reference) => resolve(path, reference)?.ok_or_else(|| Error::UnknownReference {
                repository: source.clone(),
                reference: reference.to_owned(),
            })?,
        };
        let prefix = lines.next().and_then(|line| line.strip_suffix(b"/\n")).unwrap_or_default();
        Ok(Self {
            source,
            dir: path.to_owned(),
            prefix: OsStr::from_bytes(prefix).into(),
            commit,
            branch,
            follows_working_tree: has_working_tree && reference.is_none(),
            access: Access::anonymous(String::new(), mirrors_dir),
            depth: 0,
            default_branch: None,
            git_state: OnceLock::new(),
            upload: None,
        })
    }

    /// The same repository, whose submodules are fetched by `rules`.
    #[must_use]
    pub fn with_submodule_rules(mut self, rules: SubmoduleRules) -> Self {
        self.access.submodules = rules;
        self
    }

    /// The [identities](Source::identity) of the submodules that have been fetched so far.
    pub fn fetched_submodules(&self) -> BTreeSet<String> {
        self.access.submodules.fetched()
    }

    /// Whether a tag, or a branch whose name does not start with `private_prefix`, leads to the commit.
    pub fn is_published(&self, private_prefix: &str) -> Result<bool> {
        let private = format!("--exclude={private_prefix}*");
        let listing = Git::new(&self.dir, "rev-list").args([
            "-n1",
            &self.commit,
            "--not",
            &private,
            "--branches",
            "--tags",
        ]);
        Ok(listing.run()?.is_empty())
    }

    /// The first committed file that has `line` in it.
    pub fn file_with(&self, line: &str) -> Result<Option<String>> {
        // An argument could be read by any user of the host.
        let pattern = git::input_of(line.as_bytes())?;
        let found =
            Git::new(&self.dir, "grep").args(["-lzF", "-f", "-", &self.commit]).input(pattern).attempt()?;
        let first = git::fields(&found.stdout).next().map(String::from_utf8_lossy);
        Ok(first.and_then(|name| Some(name.split_once(':')?.1.to_owned())))
    }

    /// The commit's full id.
    pub fn commit(&self) -> &str {
        &self.commit
    }

    /// The branch that the reference named, if it named one.
    pub fn branch(&self) -> Option<&str> {
        self.branch.as_deref()
    }

    /// Where work that starts from the local `branch` belongs: on that if it has been pushed, or else on the default one.
    pub fn branch_for(&self, branch: Option<&str>) -> Result<Option<String>> {
        let listing =
            Git::new(&self.dir, "for-each-ref").args(["--format=%(refname:strip=2)", "refs/heads"]).run()?;
        let is_pushed = |name: &&str| {
            !name.starts_with(rewarm_types::session::BRANCH_PREFIX)
                && listing.split(|byte| *byte == b'\n').any(|line| line == name.as_bytes())
        };
        Ok(branch.filter(is_pushed).map(str::to_owned).or(self.default_branch.clone()))
    }

    /// The project's files at the commit.
    pub fn tree(&self) -> Result<Tree> {
        Tree::new(self)
    }

    /// Whether the project is only a part of its repository. Its checkout then has no `.git`.
    pub fn is_subfolder(&self) -> bool {
        !self.prefix.as_os_str().is_empty()
    }

    /// Writes a tar stream of a committed folder's files. Returns false if there is no such folder.
    pub fn write_folder(&self, folder: &str, out: &mut dyn Write) -> Result<bool> {
        let listing = Git::new(&self.dir, "ls-tree")
            .args(["-r", "-z", &self.commit, "--", &format!("{folder}/")])
            .run()?;
        let mut archive = archive::Archive::new(out);
        self.add_listed_files(&listing, Path::new(folder), &mut archive)?;
        archive.finish().map(|()| !listing.is_empty())
    }

    /// A digest of the names, modes and contents of these files and folders at the commit.
    pub fn inputs_digest(&self, inputs: &[String]) -> Result<String> {
        let listing = if inputs.is_empty() {
            Vec::new()
        } else {
            Git::new(&self.dir, "ls-tree").args(["-r", "-z", &self.commit, "--"]).args(inputs).run()?
        };
        Ok(blake3::hash(&listing).to_string())
    }
}

/// The commit that `reference` names, with the branch if it is one.
fn resolve(dir: &Path, reference: &str) -> Result<Option<(String, Option<String>)>> {
    let ask = |arguments: &[&str]| -> Result<String> {
        let output = Git::new(dir, "rev-parse").args(["--verify", "--quiet"]).args(arguments).attempt()?;
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    };
    let commit = ask(&[&format!("{reference}^{{commit}}")])?;
    if !git::is_object_id(&commit) {
        return Ok(None);
    }
    Ok(Some((commit, branch_of(&ask(&["--symbolic-full-name", reference])?))))
}

fn branch_of(full_name: &str) -> Option<String> {
    full_name.strip_prefix("refs/heads/").map(str::to_owned)
}
