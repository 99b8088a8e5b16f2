//! Schedules, and taking runs from their queue to their end. People go first: a run starts only with room to spare.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_api::{Code, Name, Prompt, RunState, SessionId, SessionInfo, SessionState, TurnOutcome};
use rewarm_daemon::access::{Call, Opening};
use rewarm_daemon::{Error, PeerTask, Result, State};
use rewarm_records::{Change, QueuedRun, unix_ms};
use serde_json::Value;

use super::{DAY, Rule, Task, find, fire, trigger};
use crate::retries::Retries;
use crate::slack::Slack;
use crate::slack::files::{Reader, attach};

/// The least time between two looks at the queue.
const MIN_WAIT: Duration = Duration::from_millis(500);
/// No timer is longer, since the date may jump.
const MAX_WAIT: Duration = Duration::from_mins(1);
/// How soon a queued run looks for room again. Nothing announces room on another host.
const ROOM_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How much of a question a run shows.
const MAX_QUESTION_CHARS: usize = 500;

/// What the queue waits for.
#[derive(Default)]
struct Pending {
    /// The sessions of the runs that work, or that a further prompt would take up again.
    followed: Vec<SessionId>,
    has_queued: bool,
}

/// Follows the automations' schedules and starts their runs, for ever.
pub(crate) async fn keep_running(state: &Arc<State>) {
    let mut changes = state.records.subscribe();
    let mut checked = BTreeMap::new();
    let mut retries = Retries::new();
    loop {
        let step = async {
            // A mistake in the settings is for each request to report.
            let Ok(config) = state.config() else { return Ok((Pending::default(), MAX_WAIT)) };
            let wait = follow_schedules(state, &config.automations, &mut checked).await?;
            Ok((advance(state, config.sessions.max_automations, &mut retries).await?, wait))
        };
        let (Pending { followed, has_queued }, wait) = step.await.unwrap_or_else(|error: Error| {
            tracing::warn!("automations are held up: {error}");
            (Pending::default(), RETRY_INTERVAL)
        });
        let wait = if has_queued { wait.min(ROOM_INTERVAL) } else { wait };
        let news = changes.wait_for(|change| match change {
            Change::Session(id) => followed.contains(id),
            other => matches!(other, Change::Runs | Change::Settings),
        });
        tokio::time::sleep(MIN_WAIT).await;
        _ = tokio::time::timeout(wait.saturating_sub(MIN_WAIT), news).await;
    }
}

/// Times that were missed while no daemon ran come to one run. Returns how long it is until the next is due.
async fn follow_schedules(
    state: &State,
    rules: &BTreeMap<Name, Rule>,
    checked: &mut BTreeMap<Name, SystemTime>,
) -> Result<Duration> {
    let now = SystemTime::now();
    checked.retain(|name, _| rules.contains_key(name));
    for (name, rule) in rules.iter().filter(|(_, rule)| rule.next_after(now).is_some()) {
        let since = match checked.get(name) {
            Some(since) => *since,
            None => state.records.last_occurrence(name).await?.unwrap_or(now),
        };
        // The cursor moves only once the run is recorded, so one that an outage keeps from that is due again.
        checked.insert(name.clone(), since);
        if let Some(due) = rule.next_after(since).filter(|due| *due <= now) {
            match fire(
                state,
                (name, rule),
                &format!("cron {}", unix_ms(due)),
                trigger::read(&rule.trigger, &Value::Null),
            )
            .await
            {
                Err(failure) if failure.code == Code::BadRequest => {
                    tracing::warn!("{name} does not run: {failure}")
                }
                fired => drop(fired?),
            }
        }
        checked.insert(name.clone(), now);
    }
    let waits = rules.values().filter_map(|rule| rule.next_after(now)?.duration_since(now).ok());
    Ok(waits.min().map_or(Duration::MAX, |wait| wait.min(MAX_WAIT)))
}

async fn advance(state: &Arc<State>, limit: usize, retries: &mut Retries<SessionId>) -> Result<Pending> {
    let mut followed = Vec::new();
    for (id, has_changed) in state.records.stopped_runs().await? {
        followed.push(id);
        if has_changed && follow(state, id).await?.is_some() {
            state.records.mark_run(id, RunState::Working, None).await?;
        }
    }
    let mut working = Vec::new();
    for id in state.records.working_runs().await? {
        followed.push(id);
        working.extend(follow(state, id).await?);
    }
    let is_one_starting = working.iter().any(|session| session.vm.is_none());
    let queued = state.records.queued_runs(retries.count() + 1).await?;
    retries.retain(|id| queued.iter().any(|run| run.id == *id));
    // One that has no VM yet is not counted among those that run.
    if let Some(run) = queued.iter().find(|run| retries.is_due(&run.id))
        && working.len() < limit
        && !is_one_starting
        && state.has_room_to_spare().await?
    {
        try_to_start(state, run, retries).await?;
    }
    Ok(Pending { followed, has_queued: !queued.is_empty() })
}

/// Returns a run's session while that is working. Otherwise it records how the session has left the run.
async fn follow(state: &Arc<State>, id: SessionId) -> Result<Option<SessionInfo>> {
    let error = match state.sessions.show(id).await {
        Ok(session) if session.state == SessionState::Working => return Ok(Some(session)),
        Ok(session) => return record_end_of_turn(state, session).await.map(|()| None),
        Err(rewarm_sessions::Error::Unknown(_)) => "its session was removed".to_owned(),
        Err(error @ rewarm_sessions::Error::DamagedLog { .. }) => error.to_string(),
        Err(error) => return Err(error.into()),
    };
    state.records.mark_run(id, RunState::Failed, Some(&error)).await?;
    Ok(None)
}

async fn record_end_of_turn(state: &Arc<State>, session: SessionInfo) -> Result<()> {
    // Nobody waits at the end of the first turn, so it keeps no place. A later one is a person's, who may still be using
    // the VM.
    if let Some(vm) = session.vm.filter(|_| session.turns <= 1) {
        _ = state.perform(PeerTask::Pause(vm)).await;
    }
    let (end, remark) = match session.outcome {
        Some(TurnOutcome::Delivered | TurnOutcome::Answered) => {
            return Ok(state.records.mark_run(session.id, RunState::Done, None).await?);
        }
        Some(TurnOutcome::Question) if session.takes_prompts() => {
            (RunState::Waiting, session.message.map(|question| format!("{question:.MAX_QUESTION_CHARS$}")))
        }
        Some(TurnOutcome::Question) => {
            (RunState::Failed, Some("its session was closed before anyone answered its question".to_owned()))
        }
        _ => (RunState::Failed, session.message),
    };
    Ok(state.records.mark_run_stopped(session.id, end, remark.as_deref(), session.updated).await?)
}

async fn try_to_start(state: &Arc<State>, run: &QueuedRun, retries: &mut Retries<SessionId>) -> Result<()> {
    let (next, error) = match start(state, run).await {
        Ok(()) => (RunState::Working, None),
        Err(failure) if failure.may_pass() && !retries.is_last_attempt(&run.id) => {
            retries.note_failure(run.id);
            (RunState::Queued, Some(failure.message))
        }
        Err(failure) => (RunState::Failed, Some(failure.message)),
    };
    Ok(state.records.mark_run(run.id, next, error.as_deref()).await?)
}

async fn start(state: &Arc<State>, run: &QueuedRun) -> Result<()> {
    let id = run.id;
    let name = &run.automation;
    let rule = find(state, name)?;
    let Task { prompt, place, reference, is_untrusted, files, .. } = Task::parse(&run.task)?;
    let mut prompt =
        Prompt { model: rule.model, budget: rule.budget, ..Prompt::new(rule.user.clone(), prompt) };
    if !files.is_empty() {
        attach(&Slack::new(state).await?, &files, Reader::of(rule.agent.as_deref()), &mut prompt).await?;
    }
    let call = Call::on_behalf(state, &rule.user);
    let opening = Opening { reference, agent: rule.agent, is_untrusted, ..Opening::of(rule.image) };
    call.start_once(id, opening, prompt.caused_by(format!("run {name}"))).await?;
    match place {
        Some(place) => place.follow(state, id, true).await,
        None => Ok(()),
    }
}

/// Closes the sessions of runs that nobody has taken up in the day before `now`.
pub(crate) async fn close_unattended(state: &Arc<State>, now: SystemTime) -> Result<()> {
    for id in state.records.runs_idle_since(now - DAY).await? {
        if state.sessions.show(id).await?.pull_request.is_none() {
            state.perform(PeerTask::Close(id)).await?;
        }
    }
    Ok(())
}
