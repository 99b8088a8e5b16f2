//! Keeping this host's copies of the fleet's records. A new generation becomes current here once its data has come.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rewarm_fleet::{Change, blocking};
use rewarm_machine::Snapshot;
use rewarm_records::{Image, Record};
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::Prefetch;
use crate::Failure;
use crate::state::State;

const INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(3);
const FETCHES_AT_ONCE: usize = 2;

/// Applies every record at once, before the daemon serves.
pub(super) async fn catch_up(state: &State) -> Result<(), Failure> {
    let member = state.member()?;
    for change in member.fleet.changes(0).await? {
        let revision = change.revision;
        apply(state, change).await?;
        member.revision.store(revision, Ordering::SeqCst);
    }
    Ok(())
}

/// Fetches the images that were there before this daemon.
pub(super) async fn fetch_present(state: &State) {
    for image in state.runtime.images().list().unwrap_or_default() {
        if let Some(snapshot) = wanted(state, &image, None).await
            && let Err(error) = state.runtime.host().prefetch(snapshot).await
        {
            tracing::warn!("cannot fetch {}: {error}", image.name);
        }
    }
}

/// It returns only on a single host.
pub(super) async fn follow(state: Arc<State>) {
    let Some(member) = &state.member else { return };
    let (mut seen, room, done) = (
        member.revision.load(Ordering::SeqCst),
        Arc::new(Semaphore::new(FETCHES_AT_ONCE)),
        Arc::new(Notify::new()),
    );
    // By path, the changes that are being applied. A later one ends the earlier.
    let mut pending = HashMap::<String, (i64, AbortOnDropHandle<()>)>::new();
    loop {
        _ = tokio::time::timeout(INTERVAL, done.notified()).await;
        // The heartbeat reports an outage.
        for change in member.fleet.changes(seen).await.unwrap_or_default() {
            let (path, state, room, done) =
                (change.path.clone(), Arc::clone(&state), Arc::clone(&room), Arc::clone(&done));
            seen = change.revision;
            let task = tokio::spawn(async move {
                while let Err(failure) = take_up(&state, &room, &change).await {
                    tracing::warn!("{} stays as it was here: {failure}", change.path);
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                done.notify_one();
            });
            pending.insert(path, (seen, AbortOnDropHandle::new(task)));
        }
        pending.retain(|_, (_, task)| !task.is_finished());
        let applied = pending.values().map(|(revision, _)| revision - 1).min().unwrap_or(seen);
        if member.revision.swap(applied, Ordering::SeqCst) != applied {
            member.news.notify_one();
        }
    }
}

async fn take_up(state: &State, room: &Semaphore, change: &Change) -> Result<(), Failure> {
    let name = change.path.strip_prefix("names/").and_then(|file| file.strip_suffix(".json")?.parse().ok());
    let current_here = || current(&state.runtime.images().get(name.as_ref()?).ok()?);
    let before = current_here();
    let image = match change.body.as_deref().filter(|_| name.is_some()).map(Record::decode) {
        Some(Ok(Record::Image(image))) => Some(image),
        _ => None,
    };
    let after = image.as_ref().and_then(current);
    let mut _pins = Vec::new();
    if let Some(image) = image.filter(|_| after != before)
        && let Some(snapshot) = wanted(state, &image, before.as_ref()).await
    {
        let _room = room.acquire().await;
        _pins = state.runtime.host().prefetch(snapshot).await?;
    }
    apply(state, change.clone()).await?;
    // The change may be older than what this host has written itself.
    let kept = current_here();
    Ok(before.map_or(Ok(()), |before| before.evict(state.storage.store(), kept.as_ref()))?)
}

async fn apply(state: &State, change: Change) -> Result<(), Failure> {
    let catalog = Arc::clone(state.runtime.catalog());
    Ok(blocking(move || catalog.mirror(change)).await?)
}

pub(super) fn current(image: &Image) -> Option<Snapshot> {
    Some(image.generation(None).ok()?.snapshot.clone())
}

/// An image's current snapshot, if this host is to have it ready.
async fn wanted(state: &State, image: &Image, before: Option<&Snapshot>) -> Option<Snapshot> {
    let is_used = before.is_some_and(|before| state.storage.store().is_materialized(before.memory));
    let wants_all = || state.config(None).unwrap_or_default().fleet.prefetch == Prefetch::All;
    let snapshot = current(image).filter(|_| is_used || wants_all())?;
    snapshot.obstacle(&state.platform().await?).is_none().then_some(snapshot)
}
