//! Bringing a restored workspace from its image's commit to the repository as it is now.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rewarm_guest::protocol::Tool;
use rewarm_machine::Feed;
use rewarm_project::Changes;

use crate::workspace::{run_reported, within_timeout};
use crate::{Reporter, Result, Workspace};

/// Takes in the pack on standard input, then moves the branch `$2`, if any, and the index to commit
/// `$1`. The files are right already. git is told not to look at those of Git LFS, which hold their content.
const MOVE_HEAD: &str = r#"command -v git >/dev/null || exit 0
git index-pack --stdin --fix-thin >/dev/null &&
if [ -n "$2" ]; then
    { read -r head <.git/HEAD && [ "$head" = "ref: refs/heads/$2" ] || git symbolic-ref HEAD "refs/heads/$2"; } &&
    git update-ref HEAD "$1"
else git update-ref --no-deref HEAD "$1"; fi && git read-tree --reset -i "$1" &&
if [ -e .gitattributes ]; then git ls-files -z ':(attr:filter=lfs)' | git update-index -z --assume-unchanged --stdin; fi"#;

impl Workspace {
    /// Brings in `changes`, and [follows](Self::follow) them.
    pub async fn sync(&self, changes: Changes, report: &Reporter) -> Result<()> {
        let paths = changes.paths();
        self.bring_in(changes, report).await?;
        if paths.is_empty() { Ok(()) } else { self.follow(&paths, report).await }
    }

    /// Writes `changes` to the checkout, and does no more.
    pub async fn bring_in(&self, changes: Changes, report: &Reporter) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let count = changes.removed.len() + changes.written.len();
        report.step(format!("Bringing in {count} changed file{}", if count == 1 { "" } else { "s" }));
        within_timeout(&self.recipe, report, self.write_changes(&Arc::new(changes), report)).await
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

    async fn write_changes(&self, changes: &Arc<Changes>, report: &Reporter) -> Result<()> {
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
        if let Some(head) = &changes.head {
            let branch = head.branch.as_deref().unwrap_or_default();
            let command = self.command(["sh", "-c", MOVE_HEAD, "sh", &head.commit, branch]);
            let changes = Arc::clone(changes);
            let pack: Feed = Box::new(move |output: &mut dyn Write| Ok(changes.write_pack(output)?));
            run_reported(&self.machine, "moving the checkout's HEAD", command, Some(pack), report).await?;
        }
        Ok(())
    }
}
