//! What a host among others does unasked: for itself, and as the one that does the fleet's chores.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::post;
use futures_util::StreamExt;
use rewarm_api::{SessionId, Topic, VmState};
use rewarm_records::{Change, Unit};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::{PeerTask, following, peers, tasks};
use crate::{Chore, Result, State, chores};

/// How often a host looks at what changes without a word: its load, its cache, and the damage that VM processes find.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A session that lacks its model's key stays an orphan, and is tried again this often.
const ORPHAN_RETRY_INTERVAL: Duration = Duration::from_secs(10);
const RESCUES_AT_ONCE: usize = 16;
/// How long a silent host's store can still count on the bucket.
const HOST_LIFE: Duration = Duration::from_hours(24);

/// Makes this host known to the others.
pub(crate) async fn begin(state: &State) -> Result<()> {
    if let Some(peering) = &state.peering {
        peering.revision.store(state.runtime.catalog().first_revision(), Ordering::SeqCst);
        state.report_now().await?;
        tracing::info!("in the fleet as {}", peering.membership.host());
    }
    Ok(())
}

/// Starts what a host among others does for itself. It goes on while the daemon stops, and ends with the result.
pub(crate) fn start(state: &Arc<State>, router: &Router, connections: &TaskTracker) -> JoinSet<()> {
    if state.peering.is_none() {
        return JoinSet::new();
    }
    let mut running = JoinSet::from_iter(chores!(
        state,
        keep_alive,
        keep_reporting,
        keep_store,
        keep_mending,
        State::keep_ending_revoked,
        crate::routes::changes::keep_relaying,
        following::follow,
        following::fetch_present,
    ));
    let router = Router::new()
        .route(tasks::PATH, post(tasks::serve))
        .with_state(Arc::clone(state))
        .fallback_service(router.clone());
    let serve = peers::serve(Arc::clone(state), router, connections.clone());
    running.spawn(async move { _ = serve.await.inspect_err(|failure| tracing::error!("{failure}")) });
    running
}

/// What one of several hosts does for all.
pub(crate) fn of_leader(state: &Arc<State>) -> Vec<Chore> {
    if state.peering.is_some() { chores!(state, rescue_sessions, keep_bucket) } else { Vec::new() }
}

async fn keep_alive(state: &State) {
    let Ok(peering) = state.peering() else { return };
    Arc::clone(&peering.membership).keep_alive().await;
    tracing::error!("{}", rewarm_fleet::Error::Forgotten);
    state.stopping.cancel();
}

async fn keep_reporting(state: &State) {
    let mut changes = state.records.subscribe();
    let load = || (state.runtime.load(), state.runtime.rules().max_vms, state.runtime.list_warm());
    let mut reported = load();
    loop {
        _ = timeout(LOOK_INTERVAL, changes.wait_for(|change| *change == Change::Hosts)).await;
        let latest = load();
        if latest == reported {
            _ = state.report().await;
        } else if state.report_now().await.is_ok() {
            // The pages that show hosts read their reports, so they are told once the new one is in.
            state.records.publish(Topic::Hosts);
            reported = latest;
        }
    }
}

async fn keep_store(state: &State) {
    let Ok(peering) = state.peering() else { return };
    let look = async || {
        peering.membership.report_damage().await?;
        // The defaults could free what the settings keep.
        let Ok(config) = state.config() else { return Ok(()) };
        peering.membership.trim(config.fleet.store_size.0).await?;
        if peering.owes_unpinning.swap(false, Ordering::SeqCst) {
            let is_done = peering.membership.unpin_unneeded().await;
            peering.owes_unpinning.fetch_or(!matches!(is_done, Ok(true)), Ordering::SeqCst);
            is_done?;
        }
        Ok::<_, rewarm_fleet::Error>(())
    };
    loop {
        sleep(2 * LOOK_INTERVAL).await;
        state.records.answers().await;
        _ = look().await.inspect_err(|error| tracing::warn!("cannot look after the store: {error}"));
    }
}

async fn keep_mending(state: &State) {
    let Ok(peering) = state.peering() else { return };
    let mut changes = state.records.subscribe();
    loop {
        while let Err(error) = peering.membership.mend().await {
            tracing::warn!("cannot mend the bucket: {error}");
            sleep(2 * LOOK_INTERVAL).await;
            state.records.answers().await;
        }
        changes.wait_for(|change| *change == Change::Damage).await;
    }
}

/// Has each turn go on whose host is lost or has handed it over.
async fn rescue_sessions(state: &Arc<State>) {
    let Some(host) = state.runtime.fleet().host() else { return };
    let mut changes = state.records.subscribe();
    let mut tried = HashMap::<SessionId, Instant>::new();
    let rescue = |id| async move {
        let rescued = state.perform(PeerTask::GoOn(id)).await;
        rescued
            .inspect_err(|failure| tracing::warn!("{id} cannot go on yet: {failure}"))
            .is_ok()
            .then(|| (id, Instant::now()))
    };
    loop {
        let orphans = state.records.orphaned_sessions(host).await;
        let is_settled = orphans.as_ref().is_ok_and(Vec::is_empty);
        let orphans = orphans.unwrap_or_default();
        tried.retain(|id, time| time.elapsed() < ORPHAN_RETRY_INTERVAL && orphans.contains(id));
        let rescues: Vec<_> = orphans.into_iter().filter(|id| !tried.contains_key(id)).map(rescue).collect();
        let rescued: Vec<_> =
            futures_util::stream::iter(rescues).buffer_unordered(RESCUES_AT_ONCE).collect().await;
        tried.extend(rescued.into_iter().flatten());
        if is_settled {
            changes
                .wait_for(|change| matches!(change, Change::HostLost | Change::Claim(Unit::Session(_))))
                .await;
        } else {
            sleep(LOOK_INTERVAL).await;
        }
    }
}

async fn keep_bucket(state: &State) {
    let Ok(peering) = state.peering() else { return };
    let mut changes = state.records.subscribe();
    let mut collected = Instant::now();
    loop {
        // The defaults could free what the settings keep.
        let rules = state.config().map(|config| config.fleet.clone()).ok();
        let wait = rules.as_ref().map_or(Duration::MAX, |rules| {
            rules.collect_every.max(LOOK_INTERVAL).saturating_sub(collected.elapsed())
        });
        let is_due = timeout(wait, changes.wait_for(|change| *change == Change::Settings)).await.is_err();
        let Some(rules) = rules.filter(|_| is_due) else { continue };
        collected = Instant::now();
        let collect = async {
            state.records.forget_old_hosts(HOST_LIFE, peering.membership.host()).await?;
            peering.membership.collect(rules.keep_deleted).await
        };
        _ = collect.await.inspect_err(|error| tracing::warn!("cannot collect the bucket: {error}"));
    }
}

/// Lets go of all but the VMs that only this host can go on with, whose claims stay for the next daemon.
pub(crate) async fn leave(state: &State) -> Result<()> {
    let Some(peering) = &state.peering else { return Ok(()) };
    let claims = || -> Vec<_> {
        state.runtime.claimed().iter().filter_map(|(_, unit)| state.runtime.fleet().held(unit)).collect()
    };
    // These are never dropped, since that would release them, whatever happens below.
    let mut kept = std::mem::ManuallyDrop::new(claims());
    for (vm, _) in state.runtime.claimed().into_iter().filter(|(vm, _)| vm.state == VmState::Paused) {
        state.runtime.hand_over(vm.id).await?;
    }
    *kept = claims();
    peering.membership.release_dropped().await?;
    state.report_now().await
}
