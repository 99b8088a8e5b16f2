//! When to try again what has failed for a reason that may pass.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// How often to try. With waits that double from a second to four minutes, that is about an hour.
const MAX_ATTEMPTS: u32 = 22;

/// How often each thing has failed, and when it is due again.
pub(crate) struct Retries<Key>(HashMap<Key, (u32, Instant)>);

impl<Key: Eq + Hash> Retries<Key> {
    pub(crate) fn new() -> Self {
        Self(HashMap::new())
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_due(&self, key: &Key) -> bool {
        self.0.get(key).is_none_or(|(_, due)| *due <= Instant::now())
    }

    pub(crate) fn is_last_attempt(&self, key: &Key) -> bool {
        self.0.get(key).is_some_and(|(failures, _)| *failures >= MAX_ATTEMPTS)
    }

    pub(crate) fn note_failure(&mut self, key: Key) {
        let failures = self.0.get(&key).map_or(0, |(failures, _)| *failures);
        self.0.insert(key, (failures + 1, Instant::now() + Duration::from_secs(1 << failures.min(8))));
    }

    pub(crate) fn retain(&mut self, is_pending: impl Fn(&Key) -> bool) {
        self.0.retain(|key, _| is_pending(key));
    }

    /// How long it is until the first is due.
    pub(crate) fn wait(&self) -> Duration {
        let first = self.0.values().map(|(_, due)| *due).min();
        first.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()))
    }
}
