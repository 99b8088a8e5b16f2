//! Bringing a restored workspace from its image's commit to the repository as it is now.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rewarm_guest::protocol::{Stream, Tool};
use rewarm_project::{Changes, GitState};

use crate::workspace::{run_reported, within_timeout};
use crate::{Reporter, Result, Workspace};

/// A guest is not trusted to keep its listing of references short.
const MAX_LISTING_BYTES: usize = 64 << 20;

impl Workspace {
    /// Brings in `changes`, and [follows](Self::follow) them.
    pub async fn sync(&self, changes: Changes, report: &Reporter) -> Result<()> {
        let paths = changes.paths();
        self.bring_in(changes, report).await?;
        if paths.is_empty() { Ok(()) } else { self.follow(&paths, report).await }
    }

    /// Writes `changes` to the checkout, and does no more.
    pub async fn bring_in(&self, mut changes: Changes, report: &Reporter) -> Result<()> {
        let git = changes.git.take();
        let changes = Arc::new(changes);
        if changes.has_files() {
            let count = changes.removed.len() + changes.written.len();
            report.step(format!("Bringing in {count} changed file{}", if count == 1 { "" } else { "s" }));
            within_timeout(&self.recipe, report, self.write_files(&changes, report)).await?;
        }
        match git {
            Some(state) => self.update_git(state, &changes.known_commit, report).await,
            None => Ok(()),
        }
    }

    /// Gives the checkout's git `state`, if the guest has git. The files are right already, and it has `known_commit`.
    pub async fn update_git(&self, state: GitState, known_commit: &str, report: &Reporter) -> Result<()> {
        let update = async {
            let mut listing = Vec::new();
            let keep = |stream, bytes: &[u8]| {
                if stream == Stream::Stdout && listing.len() < MAX_LISTING_BYTES {
                    listing.extend_from_slice(bytes);
                }
            };
            let has_git = self.machine.run(self.shell(GitState::READ_LISTING), None, keep).await? == 0;
            let Some(update) = state.update_from(&listing).filter(|_| has_git) else { return Ok(()) };
            let known_commit = known_commit.to_owned();
            self.run_tool(
                Tool::Unpack,
                Box::new(move |output| Ok(update.write_tar(&known_commit, output)?)),
                report,
            )
            .await?;
            run_reported(
                &self.machine,
                "updating the checkout's git",
                self.shell(GitState::APPLY),
                None,
                report,
            )
            .await
        };
        within_timeout(&self.recipe, report, update).await
    }

    /// Runs the steps that these changed files call for, and restarts the services.
    pub async fn follow(&self, changed: &[PathBuf], report: &Reporter) -> Result<()> {
        let build = &self.recipe.build;
        let follow = async {
            if build.needs_setup(changed) {
                self.run_steps("setup", &build.setup, report).await?;
            }
            if build.needs_update(changed) {
                self.run_steps("update", &build.update, report).await?;
            }
            self.restart_services(&self.recipe.services, report).await?;
            self.run_steps("migrate", &build.migrate, report).await
        };
        within_timeout(&self.recipe, report, follow).await
    }

    async fn write_files(&self, changes: &Arc<Changes>, report: &Reporter) -> Result<()> {
        // Removals go first, so that a file can take the place of a folder.
        if !changes.removed.is_empty() {
            let paths: Vec<_> =
                changes.removed.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]).collect();
            let paths = paths.concat();
            self.run_tool(Tool::Remove, Box::new(move |output| Ok(output.write_all(&paths)?)), report)
                .await?;
        }
        if !changes.written.is_empty() {
            let changes = Arc::clone(changes);
            self.run_tool(Tool::Unpack, Box::new(move |output| Ok(changes.write_tar(output)?)), report)
                .await?;
        }
        Ok(())
    }
}
