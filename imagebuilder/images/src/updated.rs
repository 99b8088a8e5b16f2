//! Keeping the result of `update` for uncommitted files, so that only the first run with a changed lock file waits for it.
//!
//! Each image keeps one such machine, until its next generation.

use std::sync::Arc;

use rewarm_blockstore::{Flushes, Reads};
use rewarm_machine::{Stored, blocking};
use rewarm_project::{Changes, Edits};
use rewarm_records::Updated;

use crate::build::Trial;
use crate::digest::digest_of;
use crate::settings::fit_guest;
use crate::workspace::whole_recipe;
use crate::{Error, Found, Images, Reporter, Result, Settings, Workspace};

impl Images {
    /// If uncommitted files call for `update`, returns a machine in which that has run, and what that still lacks.
    pub(crate) async fn with_update_done(
        &self,
        found: Found,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Found> {
        let Some(changes) = found.changes.as_ref().filter(|changes| !changes.uncommitted().is_empty()) else {
            return Ok(found);
        };
        let build = whole_recipe(&found.lineage.plan)?.build;
        let uncommitted = changes.uncommitted();
        let has_steps = !build.update.is_empty() && build.needs_update(&uncommitted)
            || !build.setup.is_empty() && build.needs_setup(&uncommitted);
        if !has_steps {
            return Ok(found);
        }
        let changes = Arc::new(changes.clone());
        let Some(edits) = edits_of(&changes).await? else { return Ok(found) };

        let name = &found.lineage.image.name;
        let key = digest_of(&(found.snapshot.state, found.launch(settings, Flushes::Ignore)?.policy));
        let earlier = self.catalog.upkeep(name)?.updated;
        if let Some(updated) =
            earlier.clone().filter(|updated| updated.key == key && updated.commit == edits.commit)
            && let Some(kept) = self.going_on_from(updated, &found, &edits).await?
            && kept.changes.as_ref().is_some_and(|rest| !build.needs_update(&rest.paths()))
        {
            return Ok(kept);
        }

        let Stored { snapshot, pins, .. } =
            match Box::pin(self.update(&found, &changes, settings, report)).await {
                // The plain restore rebuilds an image that this host refuses.
                Err(Error::Machine(rewarm_machine::Error::Incompatible(_))) => return Ok(found),
                stored => stored?,
            };
        // A file that was saved meanwhile may be in the machine either way.
        if edits_of(&changes).await.is_ok_and(|now| now.as_ref() == Some(&edits)) {
            let Edits { commit, files, git_digest } = edits;
            let updated = Updated { key, commit, files, git_digest, snapshot: snapshot.clone() };
            self.catalog.change_upkeep(name, |record| record.updated = Some(updated)).await?;
            self.evict(Vec::from_iter(earlier.map(|earlier| earlier.snapshot)), Some(found.snapshot.clone()))
                .await?;
        }
        Ok(Found { _pins: pins, ..Found::new(found.lineage, snapshot) })
    }

    /// `None` if its snapshot is not on this host.
    async fn going_on_from(&self, updated: Updated, found: &Found, now: &Edits) -> Result<Option<Found>> {
        let Updated { commit, files, git_digest, snapshot, .. } = updated;
        let host = Arc::clone(&self.host);
        let lineage = found.lineage.clone();
        let changes = found.changes.clone();
        let now = now.clone();
        blocking(move || {
            let Ok(pins) = snapshot.pin(host.store()) else { return Ok(None) };
            let earlier = Edits { commit, files, git_digest };
            let changes = changes.map(|changes| changes.beyond(&earlier, &now)).transpose()?;
            Ok(Some(Found { changes, _pins: pins, ..Found::new(lineage, snapshot) }))
        })
        .await
    }

    /// No hook runs, since other machines are to be copies of this one.
    async fn update(
        &self,
        found: &Found,
        changes: &Changes,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Stored> {
        let launch = found.launch(settings, Flushes::Ignore)?;
        let policy = launch.policy.clone();
        let plan = &found.lineage.plan;
        let _fetched = self.fleet().supply_for_restore(&found.snapshot).await?;
        let machine = self.host.restore(&found.snapshot, launch).await?;
        fit_guest(&machine, &policy, report).await?;
        let workspace = Workspace::of(machine, plan)?;
        workspace.sync(changes.clone(), report).await?;
        report.step("Keeping that for the next run");
        let typical_commands = workspace.typical_commands();
        let mut stored = workspace.machine.into_snapshot(Some(&found.snapshot)).await?;
        let trial = Trial { host: &self.host, settings, policy: &policy, plan, report };
        trial.run(&mut stored, &typical_commands, Reads::default()).await?;
        Ok(stored)
    }
}

async fn edits_of(changes: &Arc<Changes>) -> Result<Option<Edits>> {
    let changes = Arc::clone(changes);
    Ok(blocking(move || changes.edits()).await?)
}
