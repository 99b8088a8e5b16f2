//! Why connections and lookups that the policy allowed have failed.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How many are kept for a failed step's error.
const MAX_KEPT: usize = 8;

/// The guest must not decide how fast the daemon's log grows, so it gets this many lines in each period.
const LINES_PER_PERIOD: u32 = 32;
const PERIOD: Duration = Duration::from_mins(1);

/// One VM's failures. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct FailureLog(Arc<Mutex<Record>>);

#[derive(Debug, Default)]
struct Record {
    guest: String,
    /// Distinct, and oldest first.
    latest: VecDeque<String>,
    period_began: Option<Instant>,
    lines_in_period: u32,
    unlogged: u64,
}

impl FailureLog {
    pub(crate) fn new(guest: String) -> Self {
        Self(Arc::new(Mutex::new(Record { guest, ..Record::default() })))
    }

    /// `subject` is such as "a connection to example.com:443".
    pub(crate) fn record(&self, subject: impl Display, cause: impl Display) {
        let line = format!("{subject} failed: {cause}");
        let mut record = self.lock();
        if record.period_began.is_none_or(|began| began.elapsed() >= PERIOD) {
            record.period_began = Some(Instant::now());
            record.lines_in_period = 0;
        }
        if record.lines_in_period < LINES_PER_PERIOD {
            record.lines_in_period += 1;
            let unlogged = Some(std::mem::take(&mut record.unlogged)).filter(|count| *count > 0);
            tracing::info!(parent: None, guest = record.guest, unlogged, "{line}");
        } else {
            record.unlogged += 1;
        }
        record.latest.retain(|kept| *kept != line);
        if record.latest.len() == MAX_KEPT {
            record.latest.pop_front();
        }
        record.latest.push_back(line);
    }

    pub(crate) fn take(&self) -> Vec<String> {
        self.lock().latest.drain(..).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Where one connection's failure goes.
#[derive(Clone)]
pub(crate) struct Witness {
    pub(crate) log: FailureLog,
    /// The name or the address, with the port.
    pub(crate) server: String,
}

impl Witness {
    pub(crate) fn record(&self, cause: impl Display) {
        self.log.record(format_args!("a connection to {}", self.server), cause);
    }
}
