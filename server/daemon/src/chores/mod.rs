//! What the daemon does unasked. Bad settings are reported to each request that needs them, and not here.

mod collecting;
mod expiry;
mod pools;
mod refresh;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;

use crate::settings::stored;
use crate::{Chore, PeerTask, State, backup, fleet};

const ORPHAN_SWEEP_INTERVAL: Duration = Duration::from_hours(1);

/// Makes a [`Chore`] of each async function of the state.
#[macro_export]
macro_rules! chores {
    ($state:expr, $($chore:path),* $(,)?) => {
        vec![$({
            let state = std::sync::Arc::clone($state);
            Box::pin(async move { $chore(&state).await }) as $crate::Chore
        }),*]
    };
}

/// Runs each chore as a task of its own, so that none waits for another. They end when the result is dropped.
pub(crate) fn together(chores: Vec<Chore>) -> impl Future<Output = ()> {
    JoinSet::from_iter(chores).join_all().map(drop)
}

/// Runs all of this host's chores, for ever.
pub(crate) async fn run(state: &Arc<State>) {
    let mut chores = chores!(
        state,
        keep_deadlines,
        backup::keep_copy,
        collecting::keep_room,
        pools::keep_full,
        go_on_with_turns,
        refresh::follow_schedules,
        refresh::follow_paths,
        refresh::settle_builds,
        stored::keep_loaded,
        lead,
    );
    chores.extend(state.options.services.iter().flat_map(|service| service.host_chores(state)));
    together(chores).await;
}

/// What only one host of a fleet does.
async fn lead(state: &Arc<State>) {
    let start = || {
        let mut chores = chores!(state, expiry::keep_expiring, forget_orphans);
        chores.extend(fleet::chores::of_leader(state));
        chores.extend(state.options.services.iter().flat_map(|service| service.fleet_chores(state)));
        together(chores)
    };
    fleet::leading::as_leader(state, start).await;
}

async fn keep_deadlines(state: &State) {
    state.runtime.keep_deadlines().await;
}

async fn forget_orphans(state: &State) {
    loop {
        if let Ok(schedules) = state.config().and_then(|config| state.schedules(&config))
            && let Err(error) =
                state.runtime.images().forget_orphans(|name| schedules.contains_key(name)).await
        {
            tracing::warn!("cannot forget failed builds: {error}");
        }
        tokio::time::sleep(ORPHAN_SWEEP_INTERVAL).await;
    }
}

async fn go_on_with_turns(state: &Arc<State>) {
    for id in
        state.sessions.interrupted().await.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default()
    {
        if let Err(error) = state.perform(PeerTask::GoOn(id)).await {
            tracing::warn!("{id} cannot go on: {error}");
        }
    }
}
