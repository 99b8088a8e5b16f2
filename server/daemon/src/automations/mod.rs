//! Automations: sessions that start by themselves. An event becomes a run, or joins one with its fingerprint.

mod queue;
mod rule;
mod trigger;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_leases::{from_unix_ms, unix_ms};
use serde::{Deserialize, Serialize};

pub(crate) use self::queue::{keep_running, tidy};
pub(crate) use self::rule::Rule;
pub(crate) use self::trigger::{Occurrence, Trigger};
use crate::access::Call;
use crate::api::{AutomationInfo, MAX_PROMPT_BYTES, Name, NewRun, Page, RunInfo, SessionId};
use crate::http::{Api, Paging, admin};
use crate::inbox::{self, Delivery};
use crate::state::State;
use crate::threads::Place;
use crate::{Code, Failure, to_json};

const DAY: Duration = Duration::from_hours(24);

/// What a run's session is to be given.
#[derive(Serialize, Deserialize)]
struct Task {
    prompt: String,
    place: Option<Place>,
    reference: Option<String>,
    #[serde(default)]
    is_untrusted: bool,
}

pub(crate) fn add(api: &mut Api) {
    api.get(admin("/v1/automations", "listAutomations", "List automations"), list);
    api.post(
        admin("/v1/automations/{name}/runs", "runAutomation", "Run one now, past its filter").creating(),
        run_now,
    );
    api.get(admin("/v1/automation-runs", "listAutomationRuns", "List runs, newest first"), runs);
    let route =
        admin("/v1/deliveries", "listDeliveries", "List the webhooks that have arrived, newest first");
    api.get(route, |call, paging| async move { inbox::list(&call, paging).await });
}

fn find(state: &State, name: &Name) -> Result<Rule, Failure> {
    let unknown =
        || Failure::new(Code::NotFound, format!("`{name}` is not under [automations] in config.toml"));
    state.config(None)?.automations.remove(name).ok_or_else(unknown)
}

/// For an automation's own webhook.
pub(crate) async fn handle(state: &Arc<State>, name: &Name, delivery: &Delivery) -> Result<String, Failure> {
    let rule = find(state, name)?;
    fire(state, (name, &rule), &delivery.id, rule.trigger.read(&delivery.payload)).await
}

/// Returns what came of it. The same `delivery` again does nothing more.
pub(crate) async fn fire(
    state: &State,
    (name, rule): (&Name, &Rule),
    delivery: &str,
    occurrence: Occurrence,
) -> Result<String, Failure> {
    if occurrence.asks_nothing || !rule.accepts(&occurrence)? {
        return Ok(format!("{name} filtered it out"));
    }
    let fingerprint = rule
        .fingerprint(&occurrence)?
        .map_or_else(|| delivery.to_owned(), |text| blake3::hash(text.as_bytes()).to_string());
    let (_alone, now) = (state.firing.take(name.clone()).await, SystemTime::now());
    let query = sqlx::query(
        "UPDATE runs SET occurrences = occurrences + CASE WHEN last_delivery = $3 THEN 0 ELSE 1 END, last_delivery = $3, last_ms = $4
         WHERE automation = $1 AND fingerprint = $2 AND (last_delivery = $3 OR (last_ms > $5 AND state <> 'failed'))
         AND (state <> 'skipped' OR created_ms > $5)",
    );
    let since = unix_ms(now.checked_sub(rule.group_for).unwrap_or(SystemTime::UNIX_EPOCH));
    let query = query.bind(name.to_string()).bind(&fingerprint).bind(delivery).bind(unix_ms(now)).bind(since);
    if query.execute(state.pool().await?).await?.rows_affected() > 0 {
        return Ok(format!("{name} has a run for it already"));
    }
    let query = sqlx::query_scalar(
        "SELECT COUNT(*) FROM runs WHERE automation = $1 AND state <> 'skipped' AND created_ms > $2",
    );
    let today: i64 =
        query.bind(name.to_string()).bind(unix_ms(now - DAY)).fetch_one(state.pool().await?).await?;
    let obstacle = (today >= rule.max_runs_per_day.into())
        .then(|| format!("it has had its {} runs in a day", rule.max_runs_per_day));
    let run = enqueue(state, (name, rule), (delivery, &fingerprint), occurrence, obstacle).await?;
    Ok(run
        .error
        .map_or_else(|| format!("{name} has a new run"), |error| format!("{name} does not run: {error}")))
}

async fn enqueue(
    state: &State,
    (name, rule): (&Name, &Rule),
    (delivery, fingerprint): (&str, &str),
    occurrence: Occurrence,
    obstacle: Option<String>,
) -> Result<RunInfo, Failure> {
    let (run_state, error, prompt) = match (obstacle, rule.prompt(&occurrence)) {
        (Some(obstacle), _) => ("skipped", Some(obstacle), String::new()),
        (None, Err(failure)) => ("failed", Some(failure.message), String::new()),
        (None, Ok(prompt)) if prompt.len() > MAX_PROMPT_BYTES => {
            ("failed", Some("the prompt is longer than 1 MiB, the limit".to_owned()), String::new())
        }
        (None, Ok(prompt)) => ("queued", None, prompt),
    };
    let Occurrence { title, place, reference, is_untrusted, .. } = occurrence;
    // PostgreSQL's text cannot hold it.
    let title = title.replace('\0', " ");
    let (id, now) = (SessionId::random().to_string(), unix_ms(SystemTime::now()));
    sqlx::query(
        "INSERT INTO runs (id, automation, fingerprint, state, created_ms, occurrences, last_ms, last_delivery, title, error, body)
         VALUES ($1, $2, $3, $4, $5, 1, $5, $6, $7, $8, $9)",
    )
    .bind(id)
    .bind(name.to_string())
    .bind(fingerprint)
    .bind(run_state)
    .bind(now)
    .bind(delivery)
    .bind(&title)
    .bind(&error)
    .bind(to_json(&Task { prompt, place, reference, is_untrusted }))
    .execute(state.pool().await?)
    .await?;
    state.runtime.database().sync().await?;
    describe((name.to_string(), title, run_state.to_owned(), error, 1, now, None))
}

pub(crate) async fn is_run(state: &State, session: SessionId) -> Result<bool, Failure> {
    let query = sqlx::query("SELECT id FROM runs WHERE id = $1").bind(session.to_string());
    Ok(query.fetch_optional(state.pool().await?).await?.is_some())
}

async fn list(call: Call, paging: Paging) -> Result<Page<AutomationInfo>, Failure> {
    let describe = |(name, mut rule): (Name, Rule)| AutomationInfo {
        trigger: rule.trigger.kind().to_owned(),
        path: rule.trigger.secret_file().map(|_| format!("/hooks/automations/{name}")),
        next: rule.next_after(SystemTime::now()),
        name,
        image: rule.image,
        user: rule.user,
    };
    paging.page(call.config(None)?.automations.into_iter().map(describe), |info| info.name.to_string())
}

async fn run_now(call: Call, NewRun { event }: NewRun) -> Result<RunInfo, Failure> {
    let name = call.part("name").parse()?;
    let (rule, alone) = (find(&call, &name)?, SessionId::random().to_string());
    let mut occurrence = rule.trigger.read(&event);
    if event.is_null() {
        "Started by hand".clone_into(&mut occurrence.title);
    }
    enqueue(&call, (&name, &rule), (&alone, &alone), occurrence, None).await
}

type Row = (String, String, String, Option<String>, i64, i64, Option<String>);

fn describe(
    (automation, title, state, error, occurrences, created_ms, session): Row,
) -> Result<RunInfo, Failure> {
    Ok(RunInfo {
        automation,
        title,
        state: serde_json::from_value(state.into()).map_err(|error| Failure::new(Code::Damaged, error))?,
        error,
        occurrences: occurrences.unsigned_abs(),
        created: from_unix_ms(created_ms),
        session: session.and_then(|id| id.parse().ok()),
    })
}

async fn runs(call: Call, paging: Paging) -> Result<Page<RunInfo>, Failure> {
    let (time, id) = paging
        .cursor
        .as_deref()
        .map_or(Some(("9999999999999999", "")), |cursor| cursor.split_once('_'))
        .unwrap_or_default();
    let query = sqlx::query_as(
        "SELECT runs.id, automation, title, runs.state, error, occurrences, created_ms, sessions.id FROM runs
         LEFT JOIN sessions ON sessions.id = runs.id WHERE (created_ms, runs.id) < ($1, $2) ORDER BY created_ms DESC, runs.id DESC LIMIT $3",
    );
    let query = query
        .bind(time.parse::<i64>().map_err(Failure::malformed)?)
        .bind(id)
        .bind(i64::from(paging.limit()?));
    let rows: Vec<(String, _, _, _, _, _, _, _)> = query.fetch_all(call.pool().await?).await?;
    let next = rows.get(usize::from(paging.limit()?) - 1).map(|row| format!("{}_{}", row.6, row.0));
    let items = rows.into_iter().map(|row| describe((row.1, row.2, row.3, row.4, row.5, row.6, row.7)));
    Ok(Page::new(items.collect::<Result<_, _>>()?, next))
}
