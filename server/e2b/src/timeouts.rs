//! The timeout that ends or pauses a sandbox.

use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use rewarm_api::{Code, VmId};
use rewarm_daemon::{Error, Result, State};
use rewarm_leases::IfLost;
use rewarm_machine::lock;
use rewarm_records::Change;

use crate::record::{self, LEASE_MARGIN, Record, Sandboxes};

/// The least time between two looks, however many sandboxes change.
const MIN_WAIT: Duration = Duration::from_millis(500);
/// No timer is longer, since the date may jump.
const MAX_WAIT: Duration = Duration::from_secs(30);
const ENDINGS_AT_ONCE: usize = 4;

/// Ends or pauses each sandbox at its timeout, for ever.
pub(crate) async fn enforce(state: &State) {
    let mut changes = state.records.subscribe();
    loop {
        lock(&state.part::<Sandboxes>().notes).retain(|vm, _| state.runtime.has(*vm));
        // A database that cannot be read is for each request to report.
        let wait = end_those_due(state).await.unwrap_or(MAX_WAIT);
        tokio::time::sleep(MIN_WAIT).await;
        let news = changes.wait_for(|change| *change == Change::Sandboxes);
        _ = tokio::time::timeout(wait.saturating_sub(MIN_WAIT), news).await;
    }
}

/// Returns how long it is until the next is due.
async fn end_those_due(state: &State) -> Result<Duration> {
    let Some(first) = state.records.first_sandbox_end().await? else { return Ok(Duration::MAX) };
    let now = state.time.settled();
    if let Ok(wait) = first.duration_since(now) {
        return Ok(wait.min(MAX_WAIT));
    }
    let due = futures_util::stream::iter(state.records.sandboxes_due(now).await?);
    let end = |vm| async move {
        match end(state, vm).await {
            // Its own host sees to one that is elsewhere.
            Err(error) if !error.is_unknown() && error.code != Code::Moving => {
                tracing::warn!("{vm} is past its timeout: {error}");
            }
            _ => {}
        }
    };
    due.for_each_concurrent(ENDINGS_AT_ONCE, end).await;
    Ok(Duration::ZERO)
}

async fn end(state: &State, vm: VmId) -> Result<()> {
    state.runtime.take(vm, IfLost::Take).await.map_err(Error::from)?;
    let _lock = record::lock_record(state, vm).await;
    let is_due = |record: &Record| record.end.is_some_and(|end| end <= SystemTime::now());
    let Some(mut record) = record::find(state, vm).await?.filter(is_due) else { return Ok(()) };
    match state.runtime.info(vm).await {
        Ok(info) if record.pauses_on_timeout => {
            // If the pause fails, it is tried again then.
            record.end = Some(SystemTime::now() + LEASE_MARGIN);
            record::save(state, vm, &record).await?;
            record::pause(state, &info, record).await
        }
        _ => record::remove(state, vm).await,
    }
}
