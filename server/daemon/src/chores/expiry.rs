//! Deleting what has been kept for as long as the settings say.
//!
//! Each rule has a cutoff, the time now less how long it keeps things. A wrong clock or a half-written settings file
//! can move that ahead for a while. So a rule acts only on the earliest cutoff that it has seen in a whole grace period,
//! and that period is counted in ticks of a running daemon, which no clock can skip.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_api::SessionState;
use serde::{Deserialize, Serialize};

use crate::fleet::PeerTask;
use crate::http::idempotency;
use crate::settings::config::Config;
use crate::state::State;
use crate::{Result, to_json};

/// Where the grace periods are saved, in the data directory, so that daemons that run only briefly add up to one.
const WATCHES_FILE: &str = "state/expiry.json";
const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_SAVE: u32 = 60;
/// How long webhooks, runs, decisions on memories and unanswered questions are remembered.
const RECORD_LIFE: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Rule {
    PausedVms,
    IdleSessions,
    ClosedSessions,
    Audit,
    Records,
}

/// One rule's grace period so far.
#[derive(Serialize, Deserialize)]
struct Watch {
    #[serde(with = "humantime_serde")]
    cutoff: SystemTime,
    #[serde(with = "humantime_serde")]
    watched: Duration,
}

#[derive(Default, Serialize, Deserialize)]
struct Watches(BTreeMap<Rule, Watch>);

impl Watches {
    /// Counts one tick. At the end of a grace period, returns the time before which things are to go.
    fn tick(&mut self, rule: Rule, now: SystemTime, life: Duration, grace: Duration) -> Option<SystemTime> {
        let cutoff = now.checked_sub(life).unwrap_or(SystemTime::UNIX_EPOCH).max(SystemTime::UNIX_EPOCH);
        let watch = self.0.entry(rule).or_insert(Watch { cutoff, watched: Duration::ZERO });
        watch.cutoff = watch.cutoff.min(cutoff);
        watch.watched += TICK;
        // What is kept only briefly gets no longer a grace than that.
        let is_over = watch.watched > grace.min(life);
        is_over.then(|| self.0.remove(&rule)).flatten().map(|watch| watch.cutoff)
    }
}

/// Deletes what has been kept for long enough, for ever.
pub(crate) async fn keep_expiring(state: &Arc<State>) {
    let path = state.options.data_dir.join(WATCHES_FILE);
    // Losing the file only starts each period again.
    let stored = tokio::fs::read(&path).await.unwrap_or_default();
    let mut watches: Watches = serde_json::from_slice(&stored).unwrap_or_default();
    loop {
        for _ in 0..TICKS_PER_SAVE {
            state.runtime.clock().sleep(TICK).await;
            let Ok(config) = state.config() else { continue };
            for (rule, life) in lives(state, &config) {
                if let Some(cutoff) =
                    watches.tick(rule, state.time.earliest(), life, config.store.expiry_grace)
                    && let Err(error) = expire(state, rule, cutoff).await
                {
                    tracing::warn!("cannot expire {}: {error}", to_json(&rule));
                }
            }
        }
        _ = tokio::fs::write(&path, to_json(&watches)).await;
    }
}

fn lives(state: &State, config: &Config) -> [(Rule, Duration); 5] {
    let retention = state.own_settings.retention(config);
    [
        (Rule::IdleSessions, config.sessions.close_after),
        (Rule::PausedVms, retention.paused),
        (Rule::ClosedSessions, retention.closed),
        (Rule::Audit, config.api.keep_audit),
        (Rule::Records, RECORD_LIFE),
    ]
}

async fn expire(state: &Arc<State>, rule: Rule, cutoff: SystemTime) -> Result<()> {
    match rule {
        Rule::PausedVms => {
            // A session keeps what its VM has as a snapshot.
            close_idle_sessions(state, cutoff).await?;
            Ok(state.runtime.remove_paused_before(cutoff).await?)
        }

        Rule::IdleSessions => close_idle_sessions(state, cutoff).await,
        Rule::ClosedSessions => Ok(state.sessions.remove_closed_before(cutoff).await?),
        Rule::Audit => Ok(state.records.trim_audit(cutoff).await?),
        Rule::Records => {
            let now = cutoff + RECORD_LIFE;
            state.records.forget_idempotent_results(now - idempotency::KEY_LIFE).await?;
            for service in state.options.services {
                service.expire(state, now).await?;
            }
            state.records.forget_deliveries(cutoff).await?;
            state.records.forget_decisions(cutoff).await?;
            state.records.forget_waiting_prompts(cutoff).await?;
            Ok(state.records.forget_runs(cutoff).await?)
        }
    }
}

async fn close_idle_sessions(state: &Arc<State>, cutoff: SystemTime) -> Result<()> {
    for id in state.records.sessions_unchanged_since(SessionState::Idle, cutoff).await? {
        if let Err(error) = state.perform(PeerTask::CloseIfIdle(id, cutoff)).await {
            tracing::warn!("cannot close {id}, which is idle: {error}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    /// The cutoffs that three hours of ticks act on, given each second's clock and setting.
    fn cutoffs(at: impl Fn(u32) -> (SystemTime, Duration)) -> Vec<SystemTime> {
        let mut watches = Watches::default();
        let tick = |second| {
            let (now, life) = at(second);
            // Each minute another daemon takes over.
            if second % 60 == 0 {
                watches = serde_json::from_str(&to_json(&watches)).unwrap();
            }
            watches.tick(Rule::PausedVms, now, life, Duration::from_hours(1))
        };
        (0..3 * 3601).filter_map(tick).collect()
    }

    #[test]
    fn a_clock_or_a_setting_that_is_wrong_for_less_than_the_grace_period_expires_nothing_early() {
        let start = SystemTime::now();
        let right = |second| (start + TICK * second, DAY * 365);
        assert_eq!(cutoffs(right), [0, 3601, 7202].map(|second| start + TICK * second - DAY * 365));
        for wrong in [0..5, 3599..3604, 100..3700] {
            let ahead =
                cutoffs(
                    |second| {
                        if wrong.contains(&second) { (start + DAY * 400, DAY * 365) } else { right(second) }
                    },
                );
            let shorter =
                cutoffs(|second| if wrong.contains(&second) { (start, DAY * 30) } else { right(second) });
            assert_eq!(ahead.len() + shorter.len(), 6);
            assert!(ahead.iter().chain(&shorter).all(|cutoff| *cutoff < start - DAY * 364), "{wrong:?}");
        }
    }

    #[test]
    fn keeping_things_for_ever_expires_nothing() {
        assert_eq!(cutoffs(|_| (SystemTime::now(), Duration::MAX)), [SystemTime::UNIX_EPOCH; 3]);
    }
}
