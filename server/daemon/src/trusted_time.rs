//! The time, as far as it can be trusted for deleting things. The system's clock may jump either way.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use rewarm_machine::{Clock, lock};

/// A smaller step is an ordinary correction.
const MAX_CORRECTION: Duration = Duration::from_mins(1);
/// How long a jump ahead must last to be believed.
const SETTLING_TIME: Duration = Duration::from_mins(10);

/// Reads the clock, and remembers how it has jumped.
pub struct TrustedTime {
    clock: Arc<dyn Clock>,
    started: Instant,
    readings: Mutex<Readings>,
}

/// Each reading of the system's clock implies a time at which the daemon started. A jump shows as a change of that.
struct Readings {
    earliest_start: SystemTime,
    believed_start: SystemTime,
    /// The daemon's age when the clock jumped ahead of `believed_start`.
    jumped_at: Option<Duration>,
}

impl Readings {
    fn new(start: SystemTime) -> Self {
        Self { earliest_start: start, believed_start: start, jumped_at: None }
    }

    fn take(&mut self, system_time: SystemTime, age: Duration) {
        let start = system_time - age;
        self.earliest_start = self.earliest_start.min(start);
        let is_ahead = start > self.believed_start + MAX_CORRECTION;
        if !is_ahead || age - *self.jumped_at.get_or_insert(age) >= SETTLING_TIME {
            self.believed_start = start;
            self.jumped_at = None;
        }
    }
}

impl TrustedTime {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        Self { started: clock.instant(), readings: Mutex::new(Readings::new(clock.now())), clock }
    }

    /// The time without any jump ahead since the daemon started, so nothing looks older by it than it is.
    pub(crate) fn earliest(&self) -> SystemTime {
        self.read(|readings| readings.earliest_start)
    }

    /// The time without a jump ahead in the last ten minutes, for deadlines that are minutes away.
    pub fn settled(&self) -> SystemTime {
        self.read(|readings| readings.believed_start)
    }

    fn read(&self, start: fn(&Readings) -> SystemTime) -> SystemTime {
        let mut readings = lock(&self.readings);
        let age = self.clock.instant() - self.started;
        readings.take(self.clock.now(), age);
        start(&readings) + age
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_ahead_is_believed_only_once_it_has_lasted_and_never_makes_things_older() {
        let (start, jump) = (SystemTime::now(), Duration::from_hours(40 * 24));
        let mut readings = Readings::new(start);
        let mut offsets_at = |minutes, offset: Duration| {
            let age = Duration::from_mins(minutes);
            readings.take(start + age + offset, age);
            [readings.earliest_start, readings.believed_start].map(|each| each.duration_since(start).unwrap())
        };
        let none = Duration::ZERO;
        assert_eq!([offsets_at(1, jump), offsets_at(2, none), offsets_at(20, jump)], [[none; 2]; 3]);
        assert_eq!([offsets_at(29, jump), offsets_at(30, jump)], [[none; 2], [none, jump]]);
    }
}
