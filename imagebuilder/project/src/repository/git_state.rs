//! What git knows beside the files: `HEAD`, branches, tags, remotes and the index.
//!
//! A guest's `.git` has a listing of the state that it was last given. An update is the difference from that, so
//! whatever the guest has added itself stays.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rewarm_types::session::BRANCH_PREFIX;
use rewarm_types::{Source, public_url};

use super::{GitUpdate, Repository, Upload};
use crate::error::{IoContext, Result};
use crate::git::{self, Git};

/// The listing, within a checkout.
pub(super) const LISTING_FILE: &str = ".git/rewarm-state";

/// The keys that are not the names of references. A setting's key is its name after [`CONFIG`].
pub(super) const HEAD: &str = "HEAD";
pub(super) const COMMIT: &str = "commit";
pub(super) const INDEX: &str = "index";
pub(super) const SHALLOW: &str = "shallow";
pub(super) const CONFIG: &str = "config ";

/// Starts the value of a symbolic reference.
pub(super) const SYMBOLIC: &str = "ref: ";

pub(super) type Entries = BTreeMap<String, String>;

/// The state that a guest's git is to have.
#[derive(Clone, Debug)]
pub struct GitState {
    /// Where git runs on the host.
    pub(super) dir: PathBuf,
    pub(super) entries: Entries,
    pub(super) staged: Staged,
    /// Has the commits and the staged files that the host's git lacks.
    pub(super) upload: Option<Arc<Upload>>,
    /// Whether only what `git fetch` would move is to move.
    is_fetch: bool,
}

/// How the index differs from `HEAD`.
#[derive(Clone, Debug, Default)]
pub(super) struct Staged {
    /// Input for `git update-index -z --index-info`.
    pub(super) records: Vec<u8>,
    /// The paths of `git add --intent-to-add`, each with a NUL.
    pub(super) intended: Vec<u8>,
    pub(super) blobs: Vec<String>,
}

impl Repository {
    /// The state at the commit, with nothing staged. It is read once, so all of one build sees the same.
    pub fn git_state(&self) -> Result<Option<Arc<GitState>>> {
        if self.is_subfolder() {
            return Ok(None);
        } else if let Some(state) = self.git_state.get() {
            return Ok(Some(Arc::clone(state)));
        }
        let mut entries = self.references()?;
        entries.extend(
            self.remote_settings()?.into_iter().map(|(name, value)| (format!("{CONFIG}{name}"), value)),
        );
        entries.extend(self.shallow_commits()?.map(|commits| (SHALLOW.to_owned(), commits)));
        let head = self.upload.as_ref().map_or(&self.commit, |upload| &upload.tree().head);
        entries.insert(COMMIT.to_owned(), head.clone());
        entries.insert(HEAD.to_owned(), head.clone());
        if let Some(branch) = &self.branch {
            entries.insert(HEAD.to_owned(), format!("{SYMBOLIC}refs/heads/{branch}"));
            entries.insert(format!("refs/heads/{branch}"), head.clone());
            // A branch that was never pushed has no upstream.
            if self.upload.is_some() && !entries.contains_key(&format!("refs/remotes/origin/{branch}")) {
                entries.retain(|key, _| !key.starts_with(&format!("{CONFIG}branch.{branch}.")));
            }
        }
        let upload = self.upload.clone();
        let state =
            GitState { dir: self.dir.clone(), entries, staged: Staged::default(), upload, is_fetch: false };
        Ok(Some(Arc::clone(self.git_state.get_or_init(|| Arc::new(state)))))
    }

    /// A URL's branches become those of `origin`. Sessions' branches are left out, since each is its owner's.
    fn references(&self) -> Result<Entries> {
        let is_url = matches!(self.source, Source::Url(_));
        let listing = Git::new(&self.dir, "for-each-ref")
            .args(["--format=%(refname) %(objectname) %(symref)", "refs/heads", "refs/remotes", "refs/tags"])
            .run()?;
        let entry = |line: &[u8]| {
            let [name, id, target] = str::from_utf8(line).ok()?.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let branch = name.strip_prefix("refs/heads/");
            let remote_branch = || Some(name.strip_prefix("refs/remotes/")?.split_once('/')?.1);
            let is_of_session =
                branch.or_else(remote_branch).is_some_and(|branch| branch.starts_with(BRANCH_PREFIX));
            let name = branch
                .filter(|_| is_url)
                .map_or(name.to_owned(), |branch| format!("refs/remotes/origin/{branch}"));
            (!is_of_session).then(|| {
                (name, if target.is_empty() { id.to_owned() } else { format!("{SYMBOLIC}{target}") })
            })
        };
        let mut entries: Entries = listing.split(|byte| *byte == b'\n').filter_map(entry).collect();
        let default =
            self.default_branch.as_ref().map(|branch| format!("{SYMBOLIC}refs/remotes/origin/{branch}"));
        entries.extend(default.map(|target| ("refs/remotes/origin/HEAD".to_owned(), target)));
        Ok(entries)
    }

    /// Each remote's address and each branch's upstream, with no credential and no path of this host.
    fn remote_settings(&self) -> Result<Entries> {
        let mut settings = Entries::new();
        if let Source::Url(url) = &self.source {
            settings.insert("remote.origin.url".to_owned(), url.clone());
            settings
                .insert("remote.origin.fetch".to_owned(), "+refs/heads/*:refs/remotes/origin/*".to_owned());
            if let Some(branch) = &self.branch {
                settings.insert(format!("branch.{branch}.remote"), "origin".to_owned());
                settings.insert(format!("branch.{branch}.merge"), format!("refs/heads/{branch}"));
            }
        } else {
            let pattern = r"^(remote\..*\.(url|fetch)|branch\..*\.(remote|merge))$";
            let listing =
                Git::new(&self.dir, "config").args(["--local", "-z", "--get-regexp", pattern]).attempt()?;
            for (name, value) in
                git::fields(&listing.stdout).filter_map(|entry| str::from_utf8(entry).ok()?.split_once('\n'))
            {
                // Of several values, the first is the one that `git clone` wrote.
                settings.entry(name.to_owned()).or_insert_with(|| public_url(value));
            }
        }
        let is_local =
            |url: &str| url.starts_with("file:") || url.starts_with(['/', '.', '~']) || !url.contains(':');
        settings.retain(|name, value| !(name.ends_with(".url") && is_local(value)));
        settings.retain(|name, value| !name.contains(char::is_control) && !value.contains(char::is_control));
        Ok(settings)
    }

    /// The commits at which a shallow clone's history ends.
    fn shallow_commits(&self) -> Result<Option<String>> {
        let usual = [self.dir.join(".git"), self.dir.clone()]
            .into_iter()
            .find(|folder| folder.join("objects/pack").is_dir());
        let file = match usual {
            Some(git_dir) => git_dir.join("shallow"),
            None => {
                let found = Git::new(&self.dir, "rev-parse").args(["--git-path", "shallow"]).run()?;
                self.dir.join(OsStr::from_bytes(found.trim_ascii_end()))
            }
        };
        Ok(fs::read_to_string(file)
            .ok()
            .map(|commits| commits.split_whitespace().collect::<Vec<_>>().join(" ")))
    }

    /// Reads the index for `paths`, which differ from `HEAD` there. `intended` are only to be added.
    pub(super) fn staged(&self, paths: &BTreeSet<&[u8]>, intended: &[&[u8]]) -> Result<Staged> {
        let mut staged = Staged {
            intended: intended.iter().flat_map(|path| [path, &b"\0"[..]].concat()).collect(),
            ..Staged::default()
        };
        if paths.is_empty() {
            return Ok(staged);
        }
        let removal = format!("0 {}\t", "0".repeat(self.commit.len()));
        staged.records.extend(paths.iter().flat_map(|path| [removal.as_bytes(), path, b"\0"].concat()));
        for record in git::fields(&Git::new(&self.dir, "ls-files").args(["--stage", "-z"]).run()?) {
            // Each is `MODE ID STAGE`, a tab and a path.
            let Some(tab) = record.iter().position(|byte| *byte == b'\t') else { continue };
            if paths.contains(&record[tab + 1..]) {
                staged.records.extend([record, b"\0"].concat());
                let head = String::from_utf8_lossy(&record[..tab]);
                staged
                    .blobs
                    .extend(head.split(' ').nth(1).filter(|_| !head.starts_with("16")).map(str::to_owned));
            }
        }
        Ok(staged)
    }
}

impl GitState {
    /// Prints a guest's listing, or fails if the guest has no git.
    pub const READ_LISTING: &str =
        "command -v git >/dev/null || exit 1; [ ! -e .git/rewarm-state ] || cat .git/rewarm-state";
    /// Carries out the update that has been unpacked in the checkout.
    pub const APPLY: &str = ". ./.git/rewarm-incoming/script";

    /// Changes whenever the state does.
    pub fn digest(&self) -> String {
        blake3::hash(listing_of(&self.entries).as_bytes()).to_string()
    }

    pub(super) fn with_staged(&self, staged: Staged) -> Self {
        let mut entries = self.entries.clone();
        if !staged.records.is_empty() || !staged.intended.is_empty() {
            entries.insert(
                INDEX.to_owned(),
                blake3::hash(&[&*staged.records, &staged.intended].join(&b'/')).to_string(),
            );
        }
        Self { entries, staged, ..self.clone() }
    }

    /// For a session, whose `origin` is the repository that it pushes to. So `origin/BRANCH` is where `HEAD` is, even
    /// if the repository is a path with an origin of its own.
    #[must_use]
    pub fn for_session(&self) -> Self {
        let mut state = self.clone();
        if let Some(branch) =
            self.entries[HEAD].strip_prefix(SYMBOLIC).and_then(|name| name.strip_prefix("refs/heads/"))
        {
            let name = format!("refs/remotes/origin/{branch}");
            match &self.upload {
                // Its `HEAD` may not have been pushed.
                Some(upload) => _ = state.entries.entry(name).or_insert_with(|| upload.tree().base.clone()),
                None => _ = state.entries.insert(name, self.entries[COMMIT].clone()),
            }
        }
        state
    }

    /// Moves only the remotes' branches and the tags.
    #[must_use]
    pub fn as_fetch(self) -> Self {
        Self { is_fetch: true, ..self }
    }

    /// What a guest lacks that has this `listing`, which may be hostile. `None` if it lacks nothing.
    pub fn update_from(mut self, listing: &[u8]) -> Option<GitUpdate> {
        let listing = String::from_utf8_lossy(listing);
        let old: Entries = listing
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        if self.is_fetch {
            let is_fetched = |key: &str| {
                key.starts_with("refs/remotes/") || key.starts_with("refs/tags/") || key == SHALLOW
            };
            self.entries.retain(|key, _| is_fetched(key));
            self.entries.extend(
                old.iter()
                    .filter(|(key, _)| !is_fetched(key))
                    .map(|(key, value)| (key.clone(), value.clone())),
            );
        }
        (old != self.entries).then_some(GitUpdate { state: self, old })
    }

    /// Gives a new, empty repository at `clone` this state, without an index.
    pub(super) fn fill(&self, clone: &Path) -> Result<()> {
        // A reflog would record the source's path, and the user's name.
        let settings = ["core.logAllRefUpdates=false", "protocol.file.allow=always", "protocol.version=2"];
        let git = |subcommand| Git::with_settings(clone, &settings, subcommand);
        let direct =
            self.entries.iter().filter(|(key, value)| key.starts_with("refs/") && git::is_object_id(value));
        let packed: String = direct.map(|(name, id)| format!("{id} {name}\n")).collect();
        let ids: BTreeSet<_> = self
            .entries
            .iter()
            .filter(|(key, _)| key.starts_with("refs/") || *key == COMMIT)
            .map(|(_, id)| id)
            .collect();
        let wanted: String =
            ids.into_iter().filter(|id| git::is_object_id(id)).map(|id| format!("{id}\n")).collect();
        // This one keeps the user's configuration, which may be what marks the source as safe to read.
        git("fetch")
            .args([
                "--quiet",
                "--no-tags",
                "--update-shallow",
                "--no-write-fetch-head",
                "--no-auto-gc",
                "--keep",
                "--stdin",
                "--",
            ])
            .arg(&self.dir)
            .input(git::input_of(wanted.as_bytes())?)
            .run()?;
        let write =
            |name: &str, content: &str| fs::write(clone.join(name), content).cannot("write in", clone);
        write(".git/packed-refs", &packed)?;
        write(LISTING_FILE, &listing_of(&self.entries))?;
        write(".git/HEAD", &format!("{}\n", self.entries[HEAD]))?;
        if let Some(commits) = self.entries.get(SHALLOW) {
            write(".git/shallow", &(commits.replace(' ', "\n") + "\n"))?;
        }
        for (key, value) in &self.entries {
            if let Some(name) = key.strip_prefix(CONFIG) {
                git("config").unconfigured().args(["--", name, value]).run()?;
            } else if let Some(target) = value.strip_prefix(SYMBOLIC).filter(|_| key != HEAD) {
                git("symbolic-ref").unconfigured().args([key, target]).run()?;
            }
        }
        Ok(())
    }
}

pub(super) fn listing_of(entries: &Entries) -> String {
    entries.iter().map(|(key, value)| format!("{key}\t{value}\n")).collect()
}
