//! Time, as an interface, so that the rules that depend on it are tested without waiting.

use std::pin::Pin;
use std::time::{Duration, Instant, SystemTime};

/// Tells the time, and waits.
pub trait Clock: Send + Sync {
    /// The date and time. It may jump either way.
    fn now(&self) -> SystemTime;

    /// A reading that never jumps, for measuring how long something lasts.
    fn instant(&self) -> Instant;

    /// Returns once `duration` has passed.
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>>;
}

/// The host's own clock.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(tokio::time::sleep(duration))
    }
}

impl dyn Clock {
    /// `None` if `work` took longer than `limit`.
    pub async fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.sleep(limit) => None,
        }
    }
}
