//! A repository to change, and a stand-in for the guest that receives it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rewarm_project::{Changes, GitState, Recipe, RecipeText, Repository, System};
use rewarm_types::Source;
use tempfile::TempDir;

pub(crate) struct Fixture {
    pub(crate) scratch: TempDir,
    pub(crate) dir: PathBuf,
}

impl Fixture {
    pub(crate) fn empty() -> Self {
        let scratch = TempDir::new().unwrap();
        let dir = scratch.path().canonicalize().unwrap().join("my project");
        fs::create_dir(&dir).unwrap();
        git(&dir, &["init", "--initial-branch=trunk"]);
        Self { scratch, dir }
    }

    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let fixture = Self::empty();
        for (name, content) in files {
            fixture.write(name, content);
        }
        fixture.commit();
        fixture
    }

    pub(crate) fn write(&self, name: impl AsRef<Path>, content: &str) {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn git(&self, arguments: &[&str]) -> String {
        git(&self.dir, arguments)
    }

    pub(crate) fn commit(&self) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "--message=Change"]);
        self.git(&["rev-parse", "HEAD"])
    }

    pub(crate) fn path(&self) -> Source {
        Source::Path(self.dir.clone())
    }

    pub(crate) fn url(&self) -> Source {
        Source::Url(format!("file://{}", self.dir.display()))
    }

    pub(crate) fn try_open(
        &self,
        source: &Source,
        reference: Option<&str>,
    ) -> rewarm_project::Result<Repository> {
        Repository::open(source, reference, &self.scratch.path().join("mirrors"))
    }

    pub(crate) fn open(&self, source: &Source) -> Repository {
        self.try_open(source, None).unwrap()
    }
}

pub(crate) fn git(dir: &Path, arguments: &[&str]) -> String {
    let output = Command::new("git")
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .current_dir(dir)
        .args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

pub(crate) fn sh(dir: &Path, script: &str) -> String {
    git(dir, &["-c", &format!("alias.script=!set -e; {script}"), "script"])
}

/// The recipe that a project of these files gets.
pub(crate) fn detect(files: &[(&str, &str)]) -> RecipeText {
    let fixture = Fixture::with(files);
    fixture.open(&fixture.path()).recipe(None).unwrap()
}

/// Why it gets none.
pub(crate) fn refusal(files: &[(&str, &str)]) -> String {
    let fixture = Fixture::with(files);
    fixture.open(&fixture.path()).recipe(None).unwrap_err().to_string()
}

pub(crate) fn packages(recipe: &Recipe) -> &[String] {
    let System::Debian(spec) = &recipe.base.system else { panic!("{recipe:?}") };
    &spec.packages
}

/// Such as `trixie node=22`.
pub(crate) fn system(recipe: &Recipe) -> String {
    let System::Debian(spec) = &recipe.base.system else { panic!("{recipe:?}") };
    recipe
        .base
        .tools
        .iter()
        .fold(spec.suite.clone(), |text, (tool, versions)| format!("{text} {}={versions}", tool.name()))
}

pub(crate) struct Guest {
    pub(crate) dir: TempDir,
    pub(crate) commit: String,
    pub(crate) git_digest: String,
}

impl Guest {
    pub(crate) fn new(repository: &Repository) -> Self {
        let mut stream = Vec::new();
        repository.write_checkout(&mut stream).unwrap();
        let dir = TempDir::new().unwrap();
        tar::Archive::new(stream.as_slice()).unpack(&dir).unwrap();
        let git_digest = repository.git_state().unwrap().map(|state| state.digest()).unwrap_or_default();
        Self { dir, commit: repository.commit().to_owned(), git_digest }
    }

    pub(crate) fn sync(&self, repository: &Repository) -> Changes {
        self.take(self.lacks(repository))
    }

    pub(crate) fn lacks(&self, repository: &Repository) -> Changes {
        repository.changes_since(&self.commit, &self.git_digest).unwrap().unwrap()
    }

    pub(crate) fn take(&self, changes: Changes) -> Changes {
        for path in &changes.removed {
            let path = self.dir.path().join(path);
            if path.symlink_metadata().is_ok() {
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
            }
        }
        let mut stream = Vec::new();
        changes.write_tar(&mut stream).unwrap();
        tar::Archive::new(stream.as_slice()).unpack(&self.dir).unwrap();
        changes.git.clone().into_iter().for_each(|state| self.update_git(state));
        changes
    }

    pub(crate) fn update_git(&self, state: GitState) {
        let Some(update) = state.update_from(self.sh(GitState::READ_LISTING).as_bytes()) else { return };
        let mut stream = Vec::new();
        update.write_tar(&self.commit, &mut stream).unwrap();
        tar::Archive::new(stream.as_slice()).unpack(&self.dir).unwrap();
        self.sh(GitState::APPLY);
    }

    pub(crate) fn sh(&self, script: &str) -> String {
        sh(self.dir.path(), script)
    }

    pub(crate) fn git(&self, arguments: &[&str]) -> String {
        git(self.dir.path(), arguments)
    }

    pub(crate) fn files(&self) -> BTreeMap<PathBuf, String> {
        files(self.dir.path())
    }
}

/// Describes each file and link outside `.git`.
pub(crate) fn files(dir: &Path) -> BTreeMap<PathBuf, String> {
    let entries = walkdir::WalkDir::new(dir).into_iter().filter_entry(|entry| entry.file_name() != ".git");
    let describe = |entry: walkdir::DirEntry| {
        let description = if entry.path_is_symlink() {
            format!("link to {:?}", fs::read_link(entry.path()).unwrap())
        } else {
            let kind = if entry.metadata().unwrap().mode() & 0o100 == 0 { "file" } else { "program" };
            format!("{kind} {}", fs::read_to_string(entry.path()).unwrap())
        };
        (entry.path().strip_prefix(dir).unwrap().to_owned(), description)
    };
    entries.map(Result::unwrap).filter(|entry| !entry.file_type().is_dir()).map(describe).collect()
}
