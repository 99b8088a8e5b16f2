//! The route with the host's figures.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rewarm_api::{Currency, Day, ModelSpending, Money, Overview, OverviewQuery, StoreFigures, routes};
use rewarm_machine::{blocking, to_the_end};
use rewarm_records::{DayCounts, DaySpending};

use crate::Result;
use crate::access::Call;
use crate::http::Api;

const DAYS: u32 = 14;
const DAY: Duration = Duration::from_hours(24);

/// Measuring the store reads every tree in it. A result is used again for this many times as long as it took, so that a
/// small store's figures are always new, and a page that stays open costs a large one little.
const REUSE_FACTOR: u32 = 20;
const MAX_REUSE: Duration = Duration::from_mins(5);

struct Measurement {
    figures: StoreFigures,
    began: Instant,
    expires: Instant,
}

/// It is locked while the store is measured.
#[derive(Default)]
struct LatestMeasurement(tokio::sync::Mutex<Option<Measurement>>);

pub(super) fn add(api: &mut Api) {
    api.get(routes::GET_OVERVIEW, overview);
}

async fn overview(call: Call, query: OverviewQuery) -> Result<Overview> {
    let store = to_the_end(store_figures(call.clone(), query)).await?;
    let time = call.runtime.clock().now();
    let first_day = start_of_day(time) - DAY * (DAYS - 1);
    let currency = call.config().unwrap_or_default().sessions.currency.clone();
    let counts = call.records.counts_since(first_day).await?;
    let spending = call.records.spending_since(first_day).await?;
    Ok(Overview {
        time,
        started: call.life.started,
        restores_ms: call.metrics.latest_restores_ms(),
        pool_hits: call.metrics.leases(true).get(),
        pool_misses: call.metrics.leases(false).get(),
        store,
        days: (0..DAYS).map(|index| day(first_day + DAY * index, &counts, &spending, &currency)).collect(),
        models: by_model(spending, &currency),
        currency,
    })
}

async fn store_figures(call: Call, query: OverviewQuery) -> Result<StoreFigures> {
    let asked = Instant::now();
    let latest = call.part::<LatestMeasurement>();
    let mut latest = latest.0.lock().await;
    if let Some(known) = &*latest
        && (known.began >= asked || (!query.measure && asked < known.expires))
    {
        return Ok(known.figures);
    }
    let storage = Arc::clone(&call.storage);
    let began = Instant::now();
    let figures = blocking(move || storage.figures()).await?;
    let expires = Instant::now() + (began.elapsed() * REUSE_FACTOR).min(MAX_REUSE);
    *latest = Some(Measurement { figures, began, expires });
    Ok(figures)
}

/// In UTC.
fn start_of_day(time: SystemTime) -> SystemTime {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds - seconds % DAY.as_secs())
}

fn day(start: SystemTime, counts: &[DayCounts], spending: &[DaySpending], currency: &Currency) -> Day {
    let counts = counts.iter().find(|counts| counts.day == start);
    let is_counted = |spent: &&DaySpending| {
        spent.day == start && spent.currency.as_ref().is_none_or(|unit| unit == currency)
    };
    Day {
        date: format!("{:.10}", humantime::format_rfc3339(start).to_string()),
        sessions: counts.map_or(0, |counts| counts.began),
        merged: counts.map_or(0, |counts| counts.merged),
        // `sum` would give a day without any the cost -0.
        cost: spending
            .iter()
            .filter(is_counted)
            .filter_map(|spent| spent.cost)
            .fold(0.0, |sum, cost| sum + cost),
    }
}

/// A cost that was stored without a unit is taken to be in the `present` one.
fn by_model(spending: Vec<DaySpending>, present: &Currency) -> Vec<ModelSpending> {
    let unit_of = |entry: &ModelSpending| entry.cost.as_ref().map(|cost| cost.currency.clone());
    let mut totals: Vec<ModelSpending> = Vec::new();
    for DaySpending { model, tokens, cost, currency, .. } in spending {
        let cost = cost.map(|amount| Money { amount, currency: currency.unwrap_or_else(|| present.clone()) });
        let entry = ModelSpending { model, tokens, cost };
        match totals.iter_mut().find(|total| total.model == entry.model && unit_of(total) == unit_of(&entry))
        {
            Some(total) => {
                total.tokens += entry.tokens;
                if let Some((sum, more)) = total.cost.as_mut().zip(entry.cost) {
                    sum.amount += more.amount;
                }
            }
            None => totals.push(entry),
        }
    }
    totals.sort_by(|left, right| left.model.cmp(&right.model));
    totals
}
