//! Freeing what nothing needs any more, unasked: by the clock, and when the disk is low.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use crate::config::Config;
use crate::state::State;
use crate::{Failure, metered};

const TICK: Duration = Duration::from_secs(5);
/// On a disk that stays low, collections take at most this small a part of the time.
const LOW_DISK_SHARE: u32 = 20;

impl State {
    pub(crate) async fn collect(&self) -> Result<(), Failure> {
        let _collecting = self.collecting.lock().await;
        let storage = Arc::clone(&self.storage);
        let collected = metered::unattended(move |meter| storage.collect(meter)).await?;
        if collected.freed_bytes > 0 {
            tracing::info!("a collection freed {}", ByteSize(collected.freed_bytes));
        }
        Ok(())
    }

    /// For a collection that nobody waits for.
    pub(crate) async fn collect_or_warn(&self) {
        if let Err(error) = self.collect().await {
            tracing::warn!("cannot collect the store: {error}");
        }
    }
}

/// It never returns. Other processes add to the cache too, so that is trimmed by the clock as well.
pub(crate) async fn keep_room(state: &State) {
    let mut last_ended = Instant::now();
    let mut last_took = Duration::ZERO;
    loop {
        tokio::time::sleep(TICK).await;
        state.runtime.database().reserve_room();
        let Ok(config) = state.config(None) else { continue };
        let is_pressing = state.runtime.images().is_low_on_room(&config.images)
            && last_ended.elapsed() >= last_took * LOW_DISK_SHARE;
        // Garbage goes before the cache, which restores need.
        if is_pressing || last_ended.elapsed() >= config.store.collect_every {
            let started = Instant::now();
            state.collect_or_warn().await;
            last_ended = Instant::now();
            last_took = last_ended - started;
        }
        trim_cache(state, &config).await;
    }
}

async fn trim_cache(state: &State, config: &Config) {
    let (storage, max_bytes) = (Arc::clone(&state.storage), config.cache.max_size.0);
    if let Err(error) = rewarm_machine::blocking(move || storage.store().trim_cache(max_bytes)).await {
        tracing::warn!("cannot trim the cache: {error}");
    }
    // A disk that stays low is for the next build to report.
    _ = state.runtime.images().make_room(&config.images).await;
}
