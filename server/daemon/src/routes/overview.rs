//! The routes that tell the web app who is there, and how the host is doing.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rewarm_api::{Day, Identity, Nothing, Overview, PullRequestEnd, User, routes};

use crate::access::Call;
use crate::http::Api;
use crate::{Error, Result};

const DAYS: u64 = 14;
/// Measuring the store reads every tree in it.
const MEASURE_LIFE: Duration = Duration::from_mins(5);

/// What the store's owners would take apart, and when that was measured.
#[derive(Default)]
struct UnsharedBytes(tokio::sync::Mutex<Option<(Instant, u64)>>);

pub(super) fn add(api: &mut Api) {
    api.get(routes::GET_IDENTITY, identity);
    api.get(routes::GET_OVERVIEW, overview);
}

async fn identity(call: Call, _: Nothing) -> Result<Identity> {
    // Pages that need no settings still open while those have a mistake.
    let options = call.config().unwrap_or_default().for_sessions();
    let connected = call.records.forges_of(&call.who.user.clone().unwrap_or_else(User::admin)).await?;
    let unconnected = options.forges.into_iter().filter(|(_, entry)| {
        entry.client_secret_file.is_some()
            && entry.forge().is_ok_and(|forge| !connected.iter().any(|url| url == forge.url()))
    });
    Ok(Identity {
        user: call.who.user.clone(),
        admin: call.who.is_admin,
        model: options.sessions.model,
        models: options.models.into_keys().collect(),
        agents: options.agents.into_keys().collect(),
        unconnected: unconnected.map(|(name, _)| name).collect(),
    })
}

async fn overview(call: Call, _: Nothing) -> Result<Overview> {
    let storage = Arc::clone(&call.storage);
    let unshared_bytes = call.part::<UnsharedBytes>();
    let mut measured = unshared_bytes.0.lock().await;
    let known = measured.filter(|(time, _)| time.elapsed() < MEASURE_LIFE);
    let measure = move || {
        let unshared = match known {
            Some(known) => known,
            None => (Instant::now(), storage.usage()?.iter().map(|owner| owner.usage.unique_bytes).sum()),
        };
        Ok::<_, Error>((unshared, storage.store().stats()?))
    };
    let (unshared, stats) = rewarm_machine::blocking(measure).await?;
    *measured = Some(unshared);

    let date = |time| format!("{:.10}", humantime::format_rfc3339(time).to_string());
    let day = |ago| Day {
        date: date(SystemTime::now() - Duration::from_hours(24 * ago)),
        sessions: 0,
        merged: 0,
        cost: 0.0,
    };
    let mut days: Vec<_> = (0..DAYS).rev().map(day).collect();
    for session in call.sessions.created_since(SystemTime::now() - Duration::from_hours(24 * DAYS)).await? {
        let began = date(session.created);
        if let Some(day) = days.iter_mut().find(|day| day.date == began) {
            day.sessions += 1;
            day.merged += usize::from(session.pull_request_end == Some(PullRequestEnd::Merged));
            day.cost += session.cost.unwrap_or(0.0);
        }
    }
    Ok(Overview {
        restores_ms: call.metrics.latest_restores_ms(),
        pool_hits: call.metrics.leases(true).get(),
        pool_misses: call.metrics.leases(false).get(),
        unshared_bytes: unshared.1,
        unique_bytes: stats.unique_bytes,
        stored_bytes: stats.stored_bytes,
        days,
    })
}
