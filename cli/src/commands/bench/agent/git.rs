//! Runs git in one folder, whatever repository the environment points at.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, bail};
use rewarm_api::{Code, Failure};
use rewarm_types::public_url;

/// git sets these for hooks and aliases, from which rewarm may be run.
const MISLEADING_VARIABLES: [&str; 8] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

const SETTINGS: [&str; 7] = [
    "core.hooksPath=/dev/null",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.file.allow=always",
    // Earlier versions cannot fetch a commit that no branch ends in.
    "protocol.version=2",
    "user.name=rewarm",
    "user.email=rewarm@localhost",
];

pub(super) struct Git {
    pub(super) folder: PathBuf,
}

impl Git {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    /// The folder, as an argument for git in another.
    pub(super) fn address(&self) -> Result<&str> {
        self.folder.to_str().with_context(|| format!("the path {} is not UTF-8", self.folder.display()))
    }

    /// Returns the output, without its last newline.
    pub(super) fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, b"")?).trim_end_matches('\n').to_owned())
    }

    pub(super) fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        // Unlike a pipe, a file holds any amount.
        let mut input_file = tempfile::tempfile()?;
        input_file.write_all(input)?;
        input_file.rewind()?;
        let mut git = Command::new("git");
        for name in MISLEADING_VARIABLES {
            git.env_remove(name);
        }
        git.arg("--no-replace-objects").arg("-C").arg(&self.folder);
        git.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        let output = git.stdin(input_file).output().context("running git")?;
        if !output.status.success() {
            // git repeats a URL with its credentials.
            let complaint = String::from_utf8_lossy(&output.stderr);
            let words: Vec<_> = complaint.split_whitespace().map(public_url).collect();
            bail!(Failure::new(
                Code::BadRepository,
                format!("git {} failed: {}", arguments[0], words.join(" "))
            ));
        }
        Ok(output.stdout)
    }
}

/// The records of output that was asked for with `-z`.
pub(super) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}
