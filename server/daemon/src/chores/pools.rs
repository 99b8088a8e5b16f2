//! Keeping the pools of warm VMs as the settings want them.

use std::time::Duration;

use rewarm_api::HostState;
use rewarm_images::Reporter;
use rewarm_leases::Pool;
use rewarm_records::Change;

use crate::{Result, State};

/// A lease's first command goes before the restore that replaces its VM in the pool.
const REFILL_DELAY: Duration = Duration::from_millis(500);
/// How long warm VMs go without a look when nothing changes. One may have ended, or waited long enough for its user.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);
/// An image that does not restore should not cost a VM each second.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// Keeps the pools of warm VMs full, for ever.
pub(super) async fn keep_full(state: &State) {
    let mut changes = state.records.subscribe();
    loop {
        tokio::time::sleep(REFILL_DELAY).await;
        if let Err(error) = tend_pools(state).await {
            tracing::warn!("cannot fill a pool: {error}");
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        let news = changes.wait_for(|change| {
            matches!(change, Change::Vms | Change::Names | Change::Settings | Change::Hosts)
        });
        _ = tokio::time::timeout(RECHECK_INTERVAL, news).await;
    }
}

/// A pool runs on the engine that its image was built for.
async fn tend_pools(state: &State) -> Result<()> {
    let Ok(config) = state.config() else { return Ok(()) };
    let mut pools = Vec::new();
    for (image, size) in config.pool.clone().into_iter().filter(|_| state.host_state() == HostState::Ready) {
        let Some(current) =
            state.runtime.images().get(&image).ok().and_then(|image| image.generation(None).ok().cloned())
        else {
            continue;
        };
        let context =
            rewarm_api::Context { engine: current.snapshot.engine().into(), ..state.options.context.clone() };
        pools.push(Pool { image, size, settings: state.settings(context, &Reporter::new(drop)).await? });
    }
    Ok(state.runtime.tend_pools(&pools).await?)
}
