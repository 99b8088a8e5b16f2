//! Freeing what nothing needs any more, unasked: by the clock, and when the disk is low.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use crate::Result;
use crate::http::metered;
use crate::settings::config::Config;
use crate::state::State;

/// Other processes fill the disk and the cache without a word, so those are looked at this often.
const TICK: Duration = Duration::from_secs(5);
/// On a disk that stays low, collections take at most this small a part of the time.
const LOW_DISK_SHARE: u32 = 20;
/// A collection reads every tree in the store, so one serves for the generations that many builds have dropped.
const DROPPED_INTERVAL: Duration = Duration::from_mins(30);

/// Locked during a collection that the daemon began itself.
#[derive(Default)]
struct Collecting(tokio::sync::Mutex<()>);

impl State {
    async fn collect(&self) -> Result<()> {
        let collecting = self.part::<Collecting>();
        let _guard = collecting.0.lock().await;
        let storage = Arc::clone(&self.storage);
        let collected = metered::unattended(move |meter| storage.collect(meter, |_, _| {})).await?;
        if collected.freed_bytes > 0 {
            tracing::info!("a collection freed {}", ByteSize(collected.freed_bytes));
        }
        self.peering.iter().for_each(|peering| peering.owes_unpinning.store(true, Ordering::SeqCst));
        Ok(())
    }

    /// Collects the store when nobody waits for the result, and logs a failure.
    pub(crate) async fn collect_or_warn(&self) {
        if let Err(error) = self.collect().await {
            tracing::warn!("cannot collect the store: {error}");
        }
    }

    /// Frees the generations that builds have dropped, if there are any.
    pub(super) async fn collect_dropped(&self) -> Result<()> {
        if self.runtime.images().take_garbage() {
            return self.collect().await;
        }
        // A collection that another task has begun may be the one for them.
        drop(self.part::<Collecting>().0.lock().await);
        Ok(())
    }
}

/// Collects the store and trims the cache when that is due, for ever.
pub(super) async fn keep_room(state: &State) {
    let mut last_ended = Instant::now();
    let mut last_took = Duration::ZERO;
    let mut last_for_dropped: Option<Instant> = None;
    loop {
        tokio::time::sleep(TICK).await;
        state.records.reserve_room().await;
        let Ok(config) = state.config() else { continue };
        let interval = match state.peering {
            Some(_) => config.store.collect_every.min(config.fleet.collect_every),
            None => config.store.collect_every,
        };
        let is_pressing =
            last_ended.elapsed() >= last_took * LOW_DISK_SHARE && is_low_on_room(state, &config).await;
        let has_dropped = last_for_dropped.is_none_or(|time| time.elapsed() >= DROPPED_INTERVAL)
            && state.runtime.images().take_garbage();
        // Garbage goes before the cache, which restores need.
        if is_pressing || has_dropped || last_ended.elapsed() >= interval {
            let started = Instant::now();
            state.collect_or_warn().await;
            last_ended = Instant::now();
            last_took = last_ended - started;
            last_for_dropped = has_dropped.then_some(last_ended).or(last_for_dropped);
        }
        trim_cache(state, &config).await;
    }
}

async fn is_low_on_room(state: &State, config: &Arc<Config>) -> bool {
    let runtime = Arc::clone(&state.runtime);
    let config = Arc::clone(config);
    rewarm_machine::blocking(move || runtime.images().is_low_on_room(&config.images)).await
}

async fn trim_cache(state: &State, config: &Config) {
    let storage = Arc::clone(&state.storage);
    let max_bytes = config.cache.max_size.0;
    if let Err(error) = rewarm_machine::blocking(move || storage.store().trim_cache(max_bytes)).await {
        tracing::warn!("cannot trim the cache: {error}");
    }
    // A disk that stays low is for the next build to report.
    _ = state.runtime.images().make_room(&config.images).await;
}
