//! Automations: sessions that start by themselves. An event becomes a run, or joins one with its fingerprint.

mod health;
mod queue;
mod sentry;

pub(crate) mod trigger;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_api::{
    AutomationInfo, Code, MAX_PROMPT_BYTES, Name, NewRun, Nothing, Page, Paging, RunInfo, RunListing,
    RunState, SessionId, routes,
};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::{Api, Paged};
use rewarm_daemon::settings::automation::Rule;
use rewarm_daemon::{Error, Result, State};
use rewarm_machine::Locks;
use rewarm_records::{Listing, Order, RunCause, RunFilter};
use serde::{Deserialize, Serialize};

pub(crate) use self::queue::{close_unattended, keep_running};
use self::trigger::Occurrence;
use crate::inbox::Delivery;
use crate::slack::files::File;
use crate::threads::Place;

const DAY: Duration = Duration::from_hours(24);
/// The largest event that a run keeps, so that a retry can make its prompt anew.
const MAX_KEPT_EVENT_BYTES: usize = 256 << 10;

/// What follows an automation's name when its filter has refused an event.
pub(crate) const FILTERED_OUT: &str = "filtered it out";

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
    /// The JSON of the variables that the prompt was made of, unless they are too large.
    #[serde(default)]
    event: Option<String>,
}

impl Task {
    /// It has no prompt yet.
    fn of(occurrence: &mut Occurrence) -> Self {
        Self {
            prompt: String::new(),
            place: occurrence.place.take(),
            reference: occurrence.reference.take(),
            is_untrusted: occurrence.is_untrusted,
            files: std::mem::take(&mut occurrence.files),
            event: serde_json::to_string(occurrence).ok().filter(|json| json.len() <= MAX_KEPT_EVENT_BYTES),
        }
    }

    fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| Error::new(Code::Damaged, error))
    }
}

/// Held for an automation while an event joins or starts a run.
#[derive(Default)]
struct Firing(Locks<Name>);

pub(crate) fn add(api: &mut Api) {
    api.get(routes::LIST_AUTOMATIONS, list);
    api.post(routes::RUN_AUTOMATION, run_now);
    api.get(routes::LIST_AUTOMATION_RUNS, runs);
    api.post(routes::RETRY_RUN, retry);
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
        return Ok(format!("{name} {FILTERED_OUT}"));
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

async fn prompt_for(rule: &Rule, occurrence: &Occurrence) -> Result<String> {
    let prompt = rule.prompt(occurrence).await?;
    if prompt.len() > MAX_PROMPT_BYTES {
        return Err(Error::new(Code::BadRequest, "the prompt is longer than 1 MiB, the limit"));
    }
    Ok(prompt)
}

/// Adds a run. With an `obstacle` it is skipped.
async fn enqueue(
    state: &State,
    rule: &Rule,
    cause: RunCause<'_>,
    mut occurrence: Occurrence,
    obstacle: Option<String>,
) -> Result<RunInfo> {
    let mut task = Task::of(&mut occurrence);
    let (run_state, error) = match (obstacle, prompt_for(rule, &occurrence).await) {
        (Some(obstacle), _) => (RunState::Skipped, Some(obstacle)),
        (None, Err(failure)) => (RunState::Failed, Some(failure.message)),
        (None, Ok(prompt)) => {
            task.prompt = prompt;
            (RunState::Queued, None)
        }
    };
    let is_usable = run_state == RunState::Queued || task.event.is_some();
    let run = rewarm_records::NewRun {
        cause,
        title: &occurrence.title,
        state: run_state,
        error: error.as_deref(),
        task: is_usable.then_some(&task),
    };
    let id = state.records.add_run(run).await?;
    Ok(RunInfo {
        id,
        automation: cause.automation.to_string(),
        title: occurrence.title,
        state: run_state,
        can_retry: is_usable && error.is_some(),
        error,
        question: None,
        occurrences: 1,
        created: cause.time,
        session: None,
        retried_as: None,
    })
}

async fn list(call: Call, paging: Paging) -> Result<Page<AutomationInfo>> {
    let config = call.config()?;
    let Page { items, next, .. } = paging.page(&config.automations, |(name, _)| name.to_string())?;
    let newest = Listing { order: Order::NewestFirst, limit: Some(1), ..Listing::default() };
    let mut automations = Vec::new();
    for (name, rule) in items {
        let filter = RunFilter { automation: Some(name.clone()), state: None };
        let latest_run = call.records.runs(&newest, filter).await?.pop().map(|(_, run)| run);
        let health = health::examine(&call.state, &config, rule, latest_run.as_ref()).await;
        automations.push(AutomationInfo {
            name: name.clone(),
            trigger: rule.trigger.kind().to_owned(),
            path: rule.trigger.is_posted_to().then(|| format!("/hooks/automations/{name}")),
            next: rule.next_after(SystemTime::now()),
            image: rule.image.clone(),
            user: rule.user.clone(),
            problems: health.problems,
            can_run: health.can_run,
            latest_run,
        });
    }
    Ok(Page::new(automations, next))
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

async fn find_run(state: &State, id: SessionId) -> Result<RunInfo> {
    state.records.run(id).await?.ok_or_else(|| Error::new(Code::NotFound, format!("there is no run `{id}`")))
}

/// Queues a run's event again, under the automation as it is now. A run is retried once, however often this is called.
async fn retry(call: Call, _: Nothing) -> Result<RunInfo> {
    let id = call.path_part("run").parse().map_err(|error| Error::new(Code::NotFound, error))?;
    let earlier = find_run(&call, id).await?;
    if let Some((fingerprint, task)) = call.records.run_to_retry(id).await? {
        let name = earlier.automation.parse()?;
        let rule = find(&call, &name)?;
        let mut task = Task::parse(&task)?;
        if let Some(event) = &task.event {
            task.prompt = prompt_for(&rule, &serde_json::from_str(event).map_err(Error::malformed)?).await?;
        }
        let delivery = format!("retry {id}");
        let cause = RunCause {
            automation: &name,
            fingerprint: &fingerprint,
            delivery: &delivery,
            time: SystemTime::now(),
        };
        let run = rewarm_records::NewRun {
            cause,
            title: &earlier.title,
            state: RunState::Queued,
            error: None,
            task: Some(&task),
        };
        call.records.add_retry(id, run).await?;
    }
    let why = match (find_run(&call, id).await?.retried_as, earlier.state) {
        (Some(retry), _) => return find_run(&call, retry).await,
        (None, RunState::Failed | RunState::Skipped) => "its event was not kept".to_owned(),
        (None, state) => format!("it is {}, and has not failed", state.name()),
    };
    Err(Error::new(Code::WrongState, format!("the run {id} cannot be retried: {why}")))
}

async fn runs(
    call: Call,
    RunListing { limit, cursor, automation, state }: RunListing,
) -> Result<Page<RunInfo>> {
    let paging = Paging { limit, cursor };
    let listing = paging.listing(None, Order::NewestFirst)?;
    paging.page_of(call.records.runs(&listing, RunFilter { automation, state }).await?)
}
