//! Automations: sessions that start by themselves. An event becomes a run, or joins one with its fingerprint.

mod queue;
mod sentry;

pub(crate) mod trigger;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_api::{
    AutomationInfo, Code, MAX_PROMPT_BYTES, Name, NewRun, Page, Paging, RunInfo, RunState, SessionId, routes,
};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::{Api, Paged};
use rewarm_daemon::settings::automation::Rule;
use rewarm_daemon::{Error, Result, State};
use rewarm_machine::Locks;
use rewarm_records::{Order, RunCause};
use serde::{Deserialize, Serialize};

pub(crate) use self::queue::{close_unattended, keep_running};
use self::trigger::Occurrence;
use crate::inbox::Delivery;
use crate::slack::files::File;
use crate::threads::Place;

const DAY: Duration = Duration::from_hours(24);

/// What a run's session is to be given.
#[derive(Serialize, Deserialize)]
struct Task {
    prompt: String,
    place: Option<Place>,
    reference: Option<String>,
    #[serde(default)]
    is_untrusted: bool,
    #[serde(default)]
    files: Vec<File>,
}

/// Held for an automation while an event joins or starts a run.
#[derive(Default)]
struct Firing(Locks<Name>);

pub(crate) fn add(api: &mut Api) {
    api.get(routes::LIST_AUTOMATIONS, list);
    api.post(routes::RUN_AUTOMATION, run_now);
    api.get(routes::LIST_AUTOMATION_RUNS, runs);
}

fn find(state: &State, name: &Name) -> Result<Rule> {
    let unknown =
        || Error::new(Code::NotFound, format!("`{name}` is not under [automations] in config.toml"));
    state.config()?.automations.get(name).cloned().ok_or_else(unknown)
}

/// Handles what was posted to an automation's own webhook.
pub(crate) async fn handle(state: &Arc<State>, name: &Name, delivery: &Delivery) -> Result<String> {
    let rule = find(state, name)?;
    fire(state, (name, &rule), &delivery.id, trigger::read(&rule.trigger, &delivery.payload)).await
}

/// Returns what came of it. The same `delivery` again does nothing more.
pub(crate) async fn fire(
    state: &State,
    (name, rule): (&Name, &Rule),
    delivery: &str,
    occurrence: Occurrence,
) -> Result<String> {
    if occurrence.asks_nothing || !rule.accepts(&occurrence)? {
        return Ok(format!("{name} filtered it out"));
    }
    let fingerprint = rule
        .fingerprint(&occurrence, occurrence.fingerprint.as_ref())?
        .map_or_else(|| delivery.to_owned(), |text| blake3::hash(text.as_bytes()).to_string());
    let _lock = state.part::<Firing>().0.take(name.clone()).await;
    let now = SystemTime::now();
    let cause = RunCause { automation: name, fingerprint: &fingerprint, delivery, time: now };
    if state
        .records
        .join_run(cause, now.checked_sub(rule.group_for).unwrap_or(SystemTime::UNIX_EPOCH))
        .await?
    {
        return Ok(format!("{name} has a run for it already"));
    }
    let obstacle = (state.records.count_runs(name, now - DAY).await? >= rule.max_runs_per_day)
        .then(|| format!("it has had its {} runs in a day", rule.max_runs_per_day));
    let run = enqueue(state, rule, cause, occurrence, obstacle).await?;
    Ok(run
        .error
        .map_or_else(|| format!("{name} has a new run"), |error| format!("{name} does not run: {error}")))
}

async fn enqueue(
    state: &State,
    rule: &Rule,
    cause: RunCause<'_>,
    occurrence: Occurrence,
    obstacle: Option<String>,
) -> Result<RunInfo> {
    let (run_state, error, prompt) = match (obstacle, rule.prompt(&occurrence).await) {
        (Some(obstacle), _) => (RunState::Skipped, Some(obstacle), String::new()),
        (None, Err(failure)) => (RunState::Failed, Some(failure.message), String::new()),
        (None, Ok(prompt)) if prompt.len() > MAX_PROMPT_BYTES => {
            (RunState::Failed, Some("the prompt is longer than 1 MiB, the limit".to_owned()), String::new())
        }
        (None, Ok(prompt)) => (RunState::Queued, None, prompt),
    };
    let Occurrence { title, place, reference, is_untrusted, files, .. } = occurrence;
    let task = Task { prompt, place, reference, is_untrusted, files };
    let run = rewarm_records::NewRun {
        cause,
        title: &title,
        state: run_state,
        error: error.as_deref(),
        task: &task,
    };
    state.records.add_run(run).await?;
    let automation = cause.automation.to_string();
    Ok(RunInfo {
        automation,
        title,
        state: run_state,
        error,
        occurrences: 1,
        created: cause.time,
        session: None,
    })
}

async fn list(call: Call, paging: Paging) -> Result<Page<AutomationInfo>> {
    let describe = |(name, rule): (Name, Rule)| AutomationInfo {
        trigger: rule.trigger.kind().to_owned(),
        path: rule.trigger.is_posted_to().then(|| format!("/hooks/automations/{name}")),
        next: rule.next_after(SystemTime::now()),
        name,
        image: rule.image,
        user: rule.user,
    };
    paging.page(call.config()?.automations.clone().into_iter().map(describe), |info| info.name.to_string())
}

async fn run_now(call: Call, NewRun { event }: NewRun) -> Result<RunInfo> {
    let name = call.path_part("name").parse()?;
    let rule = find(&call, &name)?;
    let alone = SessionId::random().to_string();
    let mut occurrence = trigger::read(&rule.trigger, &event);
    if event.is_null() {
        "Started by hand".clone_into(&mut occurrence.title);
    }
    let cause =
        RunCause { automation: &name, fingerprint: &alone, delivery: &alone, time: SystemTime::now() };
    enqueue(&call, &rule, cause, occurrence, None).await
}

async fn runs(call: Call, paging: Paging) -> Result<Page<RunInfo>> {
    paging.page_of(call.records.runs(&paging.listing(None, Order::NewestFirst)?).await?)
}
