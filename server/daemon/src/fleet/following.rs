//! Taking up what other hosts write to the names. A new generation becomes current here once its data has come.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rewarm_api::Name;
use rewarm_blockstore::ManifestId;
use rewarm_machine::{Snapshot, blocking};
use rewarm_records::{Change, Image, NameChange, Record, Revised};
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::Prefetch;
use crate::{Result, State};

const RETRY_INTERVAL: Duration = Duration::from_secs(3);
const FETCHES_AT_ONCE: usize = 2;

/// A write that is being taken up. Dropping it gives that up.
struct Pending {
    revision: i64,
    _task: AbortOnDropHandle<()>,
    is_done: Arc<AtomicBool>,
}

/// Fetches the images that were there before this daemon.
pub(super) async fn fetch_present(state: &State) {
    for image in state.runtime.images().list() {
        if let Some(snapshot) = wanted(state, &image, None).await
            && let Err(error) = state.runtime.fleet().prefetch(snapshot).await
        {
            tracing::warn!("cannot fetch {}: {error}", image.name);
        }
    }
}

/// Takes up each write to the names, for ever.
pub(super) async fn follow(state: &Arc<State>) {
    let Ok(peering) = state.peering() else { return };
    let mut changes = state.records.subscribe();
    let mut seen = peering.revision.load(Ordering::SeqCst);
    let room = Arc::new(Semaphore::new(FETCHES_AT_ONCE));
    let done = Arc::new(Notify::new());
    // A later write to a name ends the wait for an earlier one.
    let mut pending = HashMap::<Name, Pending>::new();
    loop {
        let written = state.records.names_since(seen).await;
        // The heartbeat reports an outage.
        let patience = if written.is_ok() { Duration::MAX } else { RETRY_INTERVAL };
        for change in written.unwrap_or_default() {
            seen = change.revision();
            match change {
                NameChange::Upkeep(_) => state.runtime.catalog().apply(change),
                NameChange::Record(revised) => {
                    drop(pending.insert(revised.name.clone(), begin(state, revised, &room, &done)))
                }
            }
        }
        pending.retain(|_, pending| !pending.is_done.load(Ordering::SeqCst));
        let taken_up = pending.values().map(|pending| pending.revision - 1).min().unwrap_or(seen);
        if peering.revision.swap(taken_up, Ordering::SeqCst) != taken_up {
            state.records.announce(Change::Hosts);
        }
        tokio::select! {
            () = done.notified() => {}
            _ = tokio::time::timeout(patience, changes.wait_for(|change| *change == Change::Names)) => {}
        }
    }
}

fn begin(state: &Arc<State>, revised: Revised<Record>, room: &Arc<Semaphore>, done: &Arc<Notify>) -> Pending {
    let state = Arc::clone(state);
    let room = Arc::clone(room);
    let done = Arc::clone(done);
    let revision = revised.revision;
    let is_done = Arc::<AtomicBool>::default();
    let mark = Arc::clone(&is_done);
    let task = tokio::spawn(async move {
        while let Err(failure) = take_up(&state, &room, &revised).await {
            tracing::warn!("{} stays as it was here: {failure}", revised.name);
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        mark.store(true, Ordering::SeqCst);
        done.notify_one();
    });
    Pending { revision, _task: AbortOnDropHandle::new(task), is_done }
}

async fn take_up(state: &State, room: &Semaphore, revised: &Revised<Record>) -> Result<()> {
    let current_here = || current(&state.runtime.images().get(&revised.name).ok()?);
    let before = current_here();
    let mut _pins = Vec::new();
    if let Some(Ok(Record::Image(image))) = &revised.record
        && current(image) != before
        && let Some(snapshot) = wanted(state, image, before.as_ref()).await
    {
        let _room = room.acquire().await;
        _pins = state.runtime.fleet().prefetch(snapshot).await?;
    }
    state.runtime.catalog().apply(NameChange::Record(revised.clone()));
    // What is current now may be a later write of this host's own.
    Ok(state.runtime.images().evict(Vec::from_iter(before), current_here()).await?)
}

pub(super) fn current(image: &Image) -> Option<Snapshot> {
    Some(image.generation(None).ok()?.snapshot.clone())
}

/// An image's current snapshot, if this host is to have it ready.
async fn wanted(state: &State, image: &Image, before: Option<&Snapshot>) -> Option<Snapshot> {
    let wants_all = state.config().unwrap_or_default().fleet.prefetch == Prefetch::All;
    if !wants_all && !is_ready_here(state, before?.memory).await {
        return None;
    }
    let snapshot = current(image)?;
    snapshot.obstacle(&state.platform().await?).is_none().then_some(snapshot)
}

/// Whether this host has a memory ready to map.
pub(super) async fn is_ready_here(state: &State, memory: ManifestId) -> bool {
    let store = Arc::clone(state.runtime.fleet().store());
    blocking(move || store.is_materialized(memory)).await
}
