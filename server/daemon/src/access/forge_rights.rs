//! What forges have said of members' rights. Each question uses up a part of that member's own rate limit.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rewarm_sessions::Right;

/// How long a forge's answer is believed without asking again.
const ANSWER_LIFE: Duration = Duration::from_mins(1);
/// How long it stands in while the forge gives none. GitHub's rate limit starts anew each hour.
const OUTAGE_LIFE: Duration = Duration::from_hours(1);

/// A repository's identity, and a digest of the token that asked. So signing in or out takes effect at once.
pub(super) type Question = (String, blake3::Hash);

#[derive(Default)]
pub(super) struct ForgeRights(HashMap<Question, Known>);

struct Known {
    asked: Instant,
    /// The latest that came, and when.
    answer: Option<(Right, Instant)>,
}

impl ForgeRights {
    /// Whether the forge has been asked so lately that it should not be again.
    pub(super) fn is_recent(&self, question: &Question, now: Instant) -> bool {
        self.0.get(question).is_some_and(|known| now - known.asked < ANSWER_LIFE)
    }

    pub(super) fn answer(&self, question: &Question, now: Instant) -> Option<Right> {
        let (right, time) = self.0.get(question)?.answer?;
        (now - time < OUTAGE_LIFE).then_some(right)
    }

    /// `answer` is `None` if the forge was down or busy.
    pub(super) fn record(&mut self, question: Question, answer: Option<Right>, now: Instant) {
        self.0.retain(|_, known| now - known.asked < OUTAGE_LIFE);
        let earlier = self.0.get(&question).and_then(|known| known.answer);
        self.0.insert(question, Known { asked: now, answer: answer.map(|right| (right, now)).or(earlier) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_remembered_too_and_an_answer_outlasts_an_outage_by_an_hour() {
        let (mut rights, start) = (ForgeRights::default(), Instant::now());
        let after = |minutes| start + Duration::from_mins(minutes);
        let [refused, allowed] = ["a", "b"].map(|name| (name.to_owned(), blake3::hash(b"token")));
        rights.record(refused.clone(), Some(Right::None), start);
        assert!(rights.is_recent(&refused, start) && !rights.is_recent(&refused, after(1)));

        rights.record(allowed.clone(), Some(Right::Write), start);
        rights.record(allowed.clone(), None, after(59));
        assert!(rights.is_recent(&allowed, after(59)));
        assert_eq!(
            [59, 60].map(|minutes| rights.answer(&allowed, after(minutes))),
            [Some(Right::Write), None]
        );
    }
}
