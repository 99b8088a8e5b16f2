//! Removing what builds leave: results that no tag leads to, old logs, and the VMs of builds that were cut off.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use rewarm_api::SnapshotId;
use rewarm_daemon::{Error, Result, State};
use rewarm_records::BuildState;

use super::{Build, cache, is_lost};

/// How long an unused layer or upload is kept, and the log of a build that has no result.
const LIFE: Duration = Duration::from_hours(7 * 24);
/// How many such logs each person has at most.
const MAX_SPENT_BUILDS: usize = 100;

/// Tidies for everyone. It is at least `now`.
pub(crate) async fn expire(state: &State, now: SystemTime) -> Result<()> {
    tidy_builds(state, None, now).await?;
    for entry in state.records.cache_entries(None).await? {
        if entry.used + LIFE < now {
            cache::evict(state, &entry).await?;
        }
    }
    Ok(())
}

/// A build that another has replaced is removed here and not at once, so that a sandbox that is being made of it starts.
pub(super) async fn tidy_builds(state: &State, person: Option<&str>, now: SystemTime) -> Result<()> {
    let builds: Vec<Build> = state.records.template_builds(person).await?;
    let mut spent_by_person = HashMap::<_, usize>::new();
    for build in builds {
        let is_running = build.state == BuildState::Building && !is_lost(&build, now);
        if is_running || (build.is_tagged && build.snapshot.is_some()) {
            continue;
        }
        if let Some(snapshot) = build.snapshot {
            remove_snapshot(state, snapshot).await?;
        }
        if let Some(vm) = build.vm
            && let Err(error) = state.runtime.remove(vm).await
        {
            // Another host may have it. The row stays until some host has removed it.
            tracing::debug!("cannot remove {vm}, of a build that has ended: {error}");
            continue;
        }
        let spent = spent_by_person.entry(build.person).or_default();
        *spent += 1;
        if *spent > MAX_SPENT_BUILDS || build.seen + LIFE < now {
            state.records.remove_template_build(&build.id).await?;
        }
    }
    Ok(())
}

/// Its owner, or another call, may have removed it already.
pub(super) async fn remove_snapshot(state: &State, id: SnapshotId) -> Result<()> {
    match state.runtime.fleet().remove_snapshot(id).await.map_err(Error::from) {
        Err(failure) if failure.is_unknown() => Ok(()),
        result => result,
    }
}
