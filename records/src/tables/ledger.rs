//! The ledger: what was spent on models, how many sessions began, and how many pull requests were merged.
//!
//! Rows are only added, and none depends on a session's row. So no removal or rewind changes a figure.

use std::time::{Duration, SystemTime};

use rewarm_types::model::Usage;
use rewarm_types::session::{Entry, Event, PullRequestEnd};
use rewarm_types::{Currency, SessionId};

use crate::sql::{Statement, sql, unreadable};
use crate::{Records, Result, Topic};

const NANOS_PER_UNIT: f64 = 1e9;
/// The most that one reply counts for. A broken provider may report any number of tokens, and sums must not overflow.
const MAX_COST: f64 = 1e5;
const MAX_TOKENS: u64 = 1 << 32;

/// One reply of a model.
pub struct Booking {
    /// A second booking with the same id changes nothing.
    pub id: String,
    /// When the reply came.
    pub time: SystemTime,
    /// The session that asked for it.
    pub session: SessionId,
    /// That session's parent, if it is a child.
    pub parent: Option<SessionId>,
    /// The model's name.
    pub model: String,
    /// Its tokens.
    pub usage: Usage,
    /// `None` if the model has no prices.
    pub cost: Option<f64>,
    /// The unit of that cost, if it is known.
    pub currency: Option<Currency>,
}

/// What one model took on one day, in one currency.
pub struct DaySpending {
    /// The start of the day, in UTC.
    pub day: SystemTime,
    /// The model's name.
    pub model: String,
    /// Its tokens of all kinds.
    pub tokens: u64,
    /// `None` if it had no prices.
    pub cost: Option<f64>,
    /// `None` for a cost from before costs had units.
    pub currency: Option<Currency>,
}

/// What sessions did on one day.
pub struct DayCounts {
    /// The start of the day, in UTC.
    pub day: SystemTime,
    /// How many began, without their children.
    pub began: u64,
    /// How many had their pull request merged.
    pub merged: u64,
}

/// What a session and its children took.
pub struct SessionSpending {
    /// How many replies they got.
    pub replies: u32,
    /// The tokens of those.
    pub usage: Usage,
    /// `None` if no model had prices.
    pub cost: Option<f64>,
}

/// What is counted once for each session.
#[derive(Clone, Copy)]
pub(crate) enum Milestone {
    Began,
    Merged,
}

impl Milestone {
    pub(crate) fn insertion(self, session: SessionId, time: SystemTime) -> Statement {
        let kind = match self {
            Self::Began => "began",
            Self::Merged => "merged",
        };
        let text =
            "INSERT INTO milestones (session, kind, time_ms) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        sql!(text, session, kind, time)
    }
}

/// What to write together with `events`. A fork's first events are copies, up to the last one, which says so.
pub(super) fn milestone_of(session: SessionId, events: &[Event]) -> Option<Statement> {
    let last = events.last()?;
    let milestone = match (&events.first()?.entry, &last.entry) {
        (Entry::Created(origin), _) if origin.ancestors.is_empty() => Milestone::Began,
        (_, Entry::PullRequestEnded { end: PullRequestEnd::Merged }) => Milestone::Merged,
        _ => return None,
    };
    Some(milestone.insertion(session, last.time))
}

impl Booking {
    pub(crate) fn insertion(&self) -> Statement {
        #[allow(clippy::cast_possible_truncation, reason = "it is clamped first")]
        let nanos = self.cost.map(|cost| (cost.clamp(0.0, MAX_COST) * NANOS_PER_UNIT).round() as i64);
        sql!(
            "INSERT INTO bookings
                 (id, time_ms, session, parent, model, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_nanos, currency)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING",
            self.id,
            self.time,
            self.session,
            self.parent,
            self.model,
            self.usage.input_tokens.min(MAX_TOKENS),
            self.usage.output_tokens.min(MAX_TOKENS),
            self.usage.cache_read_tokens.min(MAX_TOKENS),
            self.usage.cache_write_tokens.min(MAX_TOKENS),
            nanos,
            self.currency.as_ref().map(Currency::to_string),
        )
    }
}

#[allow(clippy::cast_precision_loss, reason = "a sum stays exact to far below a cent")]
fn cost_of(nanos: i64) -> f64 {
    nanos as f64 / NANOS_PER_UNIT
}

/// The start of the day that is `number` days after the first of 1970.
fn day_at(number: u32) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_hours(24) * number
}

impl Records {
    /// Adds a booking.
    pub async fn book(&self, booking: &Booking) -> Result<()> {
        booking.insertion().run(self.pool()?).await?;
        self.publish(Topic::Costs);
        Ok(())
    }

    /// Counts the merge of a pull request whose session has been removed. Returns false if no such session ever began, if
    /// it still exists, or if its merge has been counted.
    pub async fn book_late_merge(&self, session: SessionId, time: SystemTime) -> Result<bool> {
        let text = "INSERT INTO milestones (session, kind, time_ms)
                    SELECT session, 'merged', $2 FROM milestones
                    WHERE session = $1 AND kind = 'began' AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = $1)
                    ON CONFLICT DO NOTHING";
        let is_booked = self.write(sql!(text, session, time)).await? > 0;
        self.publish(Topic::Costs);
        Ok(is_booked)
    }

    /// What was spent from `time` on.
    pub async fn spending_since(&self, time: SystemTime) -> Result<Vec<DaySpending>> {
        let text = "SELECT time_ms / 86400000, model, currency,
                        CAST(SUM(input_tokens + output_tokens + cache_read_tokens + cache_write_tokens) AS BIGINT),
                        CAST(SUM(cost_nanos) AS BIGINT)
                    FROM bookings WHERE time_ms >= $1 GROUP BY 1, 2, 3, cost_nanos IS NULL";
        let rows: Vec<(_, _, Option<String>, _, Option<i64>)> = sql!(text, time).all(self.pool()?).await?;
        let mut spending = Vec::new();
        for (day, model, currency, tokens, nanos) in rows {
            let currency = currency.map(Currency::try_from).transpose().map_err(unreadable)?;
            spending.push(DaySpending {
                day: day_at(day),
                model,
                tokens,
                cost: nanos.map(cost_of),
                currency,
            });
        }
        Ok(spending)
    }

    /// What sessions did from `time` on.
    pub async fn counts_since(&self, time: SystemTime) -> Result<Vec<DayCounts>> {
        let text = "SELECT time_ms / 86400000, COUNT(*) FILTER (WHERE kind = 'began'), COUNT(*) FILTER (WHERE kind = 'merged')
                    FROM milestones WHERE time_ms >= $1 GROUP BY 1";
        let rows = sql!(text, time).all(self.pool()?).await?;
        Ok(rows
            .into_iter()
            .map(|(day, began, merged)| DayCounts { day: day_at(day), began, merged })
            .collect())
    }

    /// What a session and its children have taken from `time` on, even if they are gone.
    pub async fn spending_of(&self, session: SessionId, time: SystemTime) -> Result<SessionSpending> {
        let text = "SELECT input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_nanos
                    FROM bookings WHERE time_ms >= $2 AND (session = $1 OR parent = $1)";
        let rows: Vec<(u64, u64, u64, u64, Option<i64>)> =
            sql!(text, session, time).all(self.pool()?).await?;
        let mut spent = SessionSpending { replies: 0, usage: Usage::default(), cost: None };
        for (input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, nanos) in rows {
            spent.replies += 1;
            spent.usage += Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens };
            spent.cost = nanos.map(|nanos| cost_of(nanos) + spent.cost.unwrap_or(0.0)).or(spent.cost);
        }
        Ok(spent)
    }
}
