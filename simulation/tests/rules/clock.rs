//! A clock that runs like the host's, and that a test can put ahead.

use std::pin::Pin;
use std::time::{Duration, Instant, SystemTime};

use rewarm_machine::Clock;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct FakeClock {
    skipped: watch::Sender<Duration>,
    date_error: watch::Sender<Duration>,
}

impl FakeClock {
    /// Lets time pass at once.
    pub(crate) fn skip(&self, duration: Duration) {
        self.skipped.send_modify(|skipped| *skipped += duration);
    }

    /// Puts the date ahead, with no time having passed.
    pub(crate) fn set_date_error(&self, error: Duration) {
        self.date_error.send_replace(error);
    }
}

impl Clock for FakeClock {
    fn now(&self) -> SystemTime {
        SystemTime::now() + *self.skipped.borrow() + *self.date_error.borrow()
    }

    fn instant(&self) -> Instant {
        Instant::now() + *self.skipped.borrow()
    }

    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let (mut skipped, start) = (self.skipped.subscribe(), self.instant());
        Box::pin(async move {
            loop {
                let passed = Instant::now() + *skipped.borrow_and_update() - start;
                let Some(left) = duration.checked_sub(passed) else { return };
                _ = tokio::time::timeout(left, skipped.changed()).await;
            }
        })
    }
}
