//! What the daemon does unasked. Bad settings are reported to each request that needs them, and not here.

use std::sync::Arc;
use std::time::Duration;

use rewarm_images::Reporter;
use rewarm_leases::Pool;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::api::Duty;
use crate::fleet::{Errand, duties};

use crate::state::State;
use crate::{Failure, automations, collecting, e2b, expiry, forge_events, inbox, refresh, threads};

const POOL_INTERVAL: Duration = Duration::from_secs(1);
/// An image that does not restore should not cost a VM each second.
const POOL_RETRY_INTERVAL: Duration = Duration::from_secs(30);
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

/// Runs each chore as a task of its own, since one may block on a fleet's database. It never returns.
macro_rules! together {
    ($state:expr, $($chore:path),* $(,)?) => {{
        let mut tasks = JoinSet::new();
        $({
            let state = Arc::clone($state);
            tasks.spawn(async move { $chore(&state).await });
        })*
        async move {
            tasks.join_all().await;
        }
    }};
}

/// It never returns.
pub(crate) async fn run(state: &Arc<State>) {
    together!(
        state,
        collecting::keep_room,
        keep_pools_full,
        go_on_with_turns,
        refresh::follow_schedules,
        refresh::keep_collecting,
        e2b::enforce_timeouts,
        duties::keep_reporting,
        duties::keep_store,
        lead,
    )
    .await;
}

/// What only one host of a fleet does.
async fn lead(state: &Arc<State>) {
    let chores = || {
        together!(
            state,
            expiry::keep_expiring,
            forget_orphans,
            inbox::work_through,
            automations::keep_running,
            threads::keep_telling,
            forge_events::keep_reconciling,
            duties::rescue_sessions,
            duties::keep_bucket,
        )
    };
    duties::as_leader(state, chores).await;
}

async fn forget_orphans(state: &State) {
    loop {
        if let Ok(schedules) = state.schedules(None)
            && let Err(error) = state.runtime.images().forget_orphans(|name| schedules.contains_key(name))
        {
            tracing::warn!("cannot forget failed builds: {error}");
        }
        sleep(SWEEP_INTERVAL).await;
    }
}

async fn keep_pools_full(state: &State) {
    loop {
        sleep(POOL_INTERVAL).await;
        if let Err(error) = tend_pools(state).await {
            tracing::warn!("cannot fill a pool: {error}");
            sleep(POOL_RETRY_INTERVAL).await;
        }
    }
}

/// A pool runs on the engine that its image was built for.
async fn tend_pools(state: &State) -> Result<(), Failure> {
    let Ok(config) = state.config(None) else { return Ok(()) };
    let mut pools = Vec::new();
    for (image, size) in config.pool.into_iter().filter(|_| state.duty() == Duty::Ready) {
        let Some(current) =
            state.runtime.images().get(&image).ok().and_then(|image| image.generation(None).ok().cloned())
        else {
            continue;
        };
        let context = crate::api::Context {
            engine: current.snapshot.platform.engine().into(),
            ..state.options.context.clone()
        };
        pools.push(Pool { image, size, settings: state.settings(context, &Reporter::new(drop)).await? });
    }
    Ok(state.runtime.tend_pools(&pools).await?)
}

async fn go_on_with_turns(state: &Arc<State>) {
    for id in
        state.sessions.interrupted().await.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default()
    {
        if let Err(error) = state.errand(Errand::GoOn(id)).await {
            tracing::warn!("{id} cannot go on: {error}");
        }
    }
}
