//! How fast each caller may send requests.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rewarm_api::Code;
use rewarm_machine::lock;

use crate::{Error, Result};

/// A caller who has been quiet may send this long's worth at once.
const BURST: Duration = Duration::from_secs(2);

/// For each caller, when their requests so far will have been paid for.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<HashMap<String, Instant>>);

impl Throttle {
    pub(crate) fn admit(&self, caller: String, per_second: u32) -> Result<()> {
        self.admit_at(Instant::now(), caller, per_second)
    }

    fn admit_at(&self, now: Instant, caller: String, per_second: u32) -> Result<()> {
        let mut debts = lock(&self.0);
        if debts.len() == debts.capacity() {
            debts.retain(|_, paid| *paid > now);
        }
        let paid = debts.entry(caller).or_insert(now);
        let next = now.max(*paid) + Duration::from_secs(1) / per_second;
        if next > now + BURST {
            let message = format!("too many requests: the limit is {per_second} a second");
            return Err(Error::new(Code::TooManyRequests, message));
        }
        *paid = next;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_two_seconds_worth_and_spends_nobody_elses_share() {
        let (throttle, start) = (Throttle::default(), Instant::now());
        let admitted = |after_ms, caller: &str| {
            let now = start + Duration::from_millis(after_ms);
            (0..100).filter(|_| throttle.admit_at(now, caller.to_owned(), 10).is_ok()).count()
        };
        assert_eq!(
            [admitted(0, "a"), admitted(0, "b"), admitted(500, "a"), admitted(60_000, "a")],
            [20, 20, 5, 20]
        );
    }
}
