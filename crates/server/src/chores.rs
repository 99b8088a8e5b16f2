//! What the daemon does unasked. Bad settings are reported to each request that needs them, and not here.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_agent_runtime::Pool;
use rewarm_imagebuilder::Reporter;
use tokio::time::sleep;

use crate::api::Caller;
use crate::http::idempotency;
use crate::state::State;
use crate::{Failure, automations, e2b, forge_events, inbox, refresh, slack, threads, web};

const TRIM_INTERVAL: Duration = Duration::from_secs(5);
const POOL_INTERVAL: Duration = Duration::from_secs(1);
/// An image that does not restore should not cost a VM each second.
const POOL_RETRY_INTERVAL: Duration = Duration::from_secs(30);
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);
/// How long webhooks, runs and unanswered questions are remembered.
const RECORD_LIFE: Duration = Duration::from_hours(30 * 24);

/// It never returns.
pub(crate) async fn run(state: &Arc<State>) {
    tokio::join!(
        keep_cache_trimmed(state),
        keep_pools_full(state),
        see_to_sessions(state),
        refresh::follow_schedules(state),
        refresh::keep_collecting(state),
        forget_orphans(state),
        forget_old_records(state),
        inbox::work_through(state),
        automations::keep_running(state),
        threads::keep_telling(state),
        forge_events::keep_reconciling(state),
        e2b::enforce_timeouts(state)
    );
}

/// Other processes add to the cache too, so it is trimmed by the clock.
async fn keep_cache_trimmed(state: &State) {
    loop {
        sleep(TRIM_INTERVAL).await;
        let Ok(config) = state.config(None) else { continue };
        let storage = Arc::clone(&state.storage);
        let trim = move || storage.store().trim_cache(config.cache.max_size.0);
        if let Err(error) = rewarm_machine::blocking(trim).await {
            tracing::warn!("cannot trim the cache: {error}");
        }
        // A disk that stays low is for the next build to report.
        _ = state.runtime.images().make_room(&config.images).await;
    }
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

async fn forget_old_records(state: &State) {
    loop {
        let forget = async {
            state.sweep_owners().await?;
            idempotency::forget_old(state).await?;
            web::browsers::forget_ended(state).await?;
            let oldest = SystemTime::now() - RECORD_LIFE;
            inbox::forget_before(state, oldest).await?;
            slack::forget_before(state, oldest).await?;
            automations::tidy(state, oldest).await?;
            state.trim_audit(state.config(None)?.api.keep_audit).await
        };
        if state.runtime.database().exists()
            && let Err(error) = forget.await
        {
            tracing::warn!("cannot forget old records: {error}");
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
    for (image, size) in config.pool {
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

async fn see_to_sessions(state: &State) {
    let interrupted = state.sessions.interrupted().await.inspect_err(|error| tracing::warn!("{error}"));
    for (id, context) in interrupted.unwrap_or_default() {
        let caller = Caller { context: serde_json::from_str(&context).unwrap_or_default(), keys: None };
        let go_on =
            async { Ok::<_, Failure>(state.sessions.go_on(id, state.environment(caller).await?).await?) };
        if let Err(error) = go_on.await {
            tracing::warn!("{id} cannot go on: {error}");
        }
    }
    loop {
        if let Ok(config) = state.config(None)
            && let Err(error) = state.sessions.remove_closed(config.sessions.keep_closed).await
        {
            tracing::warn!("cannot remove closed sessions: {error}");
        }
        sleep(SWEEP_INTERVAL).await;
    }
}
