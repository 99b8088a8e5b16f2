//! Schedules, and taking runs from their queue to their end. People go first: a run starts only with room to spare.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rewarm_leases::{from_unix_ms, unix_ms};
use serde_json::Value;

use super::{DAY, Rule, Task, find, fire};
use crate::access::{Call, Opening};
use crate::api::{Name, Prompt, SessionId, SessionState, TurnOutcome};
use crate::fleet::Errand;
use crate::state::State;
use crate::{Code, Failure};

const TICK: Duration = Duration::from_millis(500);
/// With waits that double from a second to four minutes, about an hour.
const MAX_ATTEMPTS: u32 = 22;

/// The runs that could not start for a reason that may pass: how often each was tried, and when it is due again.
type Retries = HashMap<String, (u32, Instant)>;

/// It never returns.
pub(crate) async fn keep_running(state: &Arc<State>) {
    let mut checked = BTreeMap::new();
    let mut retries = Retries::new();
    loop {
        tokio::time::sleep(TICK).await;
        let Ok(config) = state.config(None) else { continue };
        if config.automations.is_empty() && !state.runtime.database().exists() {
            continue;
        }
        let step = async {
            follow_schedules(state, &config.automations, &mut checked).await?;
            advance(state, config.sessions.max_automations, &mut retries).await
        };
        if let Err(error) = step.await {
            tracing::warn!("automations are held up: {error}");
            tokio::time::sleep(10 * TICK).await;
        }
    }
}

/// Times that were missed while no daemon ran come to one run.
async fn follow_schedules(
    state: &State,
    rules: &BTreeMap<Name, Rule>,
    checked: &mut BTreeMap<Name, SystemTime>,
) -> Result<(), Failure> {
    let now = SystemTime::now();
    checked.retain(|name, _| rules.contains_key(name));
    for (name, rule) in rules.iter().filter(|(_, rule)| rule.next_after(now).is_some()) {
        let since = match checked.get(name) {
            Some(since) => *since,
            None => {
                let query =
                    sqlx::query_scalar("SELECT COALESCE(MAX(last_ms), $2) FROM runs WHERE automation = $1");
                from_unix_ms(
                    query.bind(name.to_string()).bind(unix_ms(now)).fetch_one(state.pool().await?).await?,
                )
            }
        };
        // The cursor moves only once the run is recorded, so one that an outage keeps from that is due again.
        checked.insert(name.clone(), since);
        if let Some(due) = rule.next_after(since).filter(|due| *due <= now) {
            match fire(
                state,
                (name, rule),
                &format!("cron {}", unix_ms(due)),
                rule.trigger.read(&Value::Null),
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
    Ok(())
}

async fn mark(state: &State, id: &str, run_state: &str, error: Option<String>) -> Result<(), Failure> {
    let query = sqlx::query("UPDATE runs SET state = $2, error = $3, body = '' WHERE id = $1");
    Ok(query.bind(id).bind(run_state).bind(error).execute(state.pool().await?).await.map(drop)?)
}

fn session_id(id: &str) -> Result<SessionId, Failure> {
    id.parse().map_err(|error| Failure::new(Code::Damaged, error))
}

async fn advance(state: &Arc<State>, limit: usize, retries: &mut Retries) -> Result<(), Failure> {
    let (pool, mut working, mut is_one_starting) = (state.pool().await?, 0, false);
    for id in
        sqlx::query_scalar::<_, String>("SELECT id FROM runs WHERE state = 'working'").fetch_all(pool).await?
    {
        match state.sessions.show(session_id(&id)?).await {
            Err(rewarm_sessions::Error::Unknown(_)) => {
                mark(state, &id, "failed", Some("its session was removed".to_owned())).await?
            }
            Err(error @ rewarm_sessions::Error::DamagedLog { .. }) => {
                mark(state, &id, "failed", Some(error.to_string())).await?
            }
            Err(error) => return Err(error.into()),
            Ok(session) if session.state == SessionState::Working => {
                working += 1;
                is_one_starting |= session.vm.is_none();
            }
            Ok(session) => {
                // Nobody waits to answer it, so it keeps no place. A prompt wakes it.
                if let Some(vm) = session.vm {
                    _ = state.errand(Errand::Pause(vm)).await;
                }
                match session.outcome {
                    Some(TurnOutcome::Delivered | TurnOutcome::Answered | TurnOutcome::Question) => {
                        mark(state, &id, "done", None).await?
                    }
                    _ => mark(state, &id, "failed", session.message).await?,
                }
            }
        }
    }
    // One that has no VM yet is not counted among those that run.
    if working >= limit || is_one_starting || !state.has_room_to_spare().await? {
        return Ok(());
    }
    start_next(state, retries).await
}

/// Starts the oldest run that is not waiting to be tried again.
async fn start_next(state: &Arc<State>, retries: &mut Retries) -> Result<(), Failure> {
    let query = sqlx::query_as(
        "SELECT id, automation, body FROM runs WHERE state = 'queued' ORDER BY created_ms LIMIT $1",
    );
    let limit = i64::try_from(retries.len() + 1).unwrap_or(i64::MAX);
    let queued: Vec<(String, String, String)> = query.bind(limit).fetch_all(state.pool().await?).await?;
    let is_due = |id: &String| retries.get(id).is_none_or(|(_, due)| *due <= Instant::now());
    let Some((id, name, body)) = queued.into_iter().find(|(id, ..)| is_due(id)) else { return Ok(()) };
    let attempts = retries.remove(&id).map_or(0, |(attempts, _)| attempts);
    match start(state, &id, &name, &body).await {
        Ok(()) => mark(state, &id, "working", None).await,
        Err(failure) if failure.may_pass() && attempts < MAX_ATTEMPTS => {
            let wait = Duration::from_secs(1 << attempts.min(8));
            retries.insert(id.clone(), (attempts + 1, Instant::now() + wait));
            let query =
                sqlx::query("UPDATE runs SET error = $2 WHERE id = $1").bind(id).bind(failure.message);
            Ok(query.execute(state.pool().await?).await.map(drop)?)
        }
        Err(failure) => mark(state, &id, "failed", Some(failure.message)).await,
    }
}

async fn start(state: &Arc<State>, id: &str, name: &str, body: &str) -> Result<(), Failure> {
    let (id, rule) = (session_id(id)?, find(state, &name.parse()?)?);
    let Task { prompt, place, reference, is_untrusted } =
        serde_json::from_str(body).map_err(|error| Failure::new(Code::Damaged, error))?;
    let prompt = Prompt { model: rule.model, budget: rule.budget, ..Prompt::new(rule.user.clone(), prompt) };
    let call = Call::on_behalf(state, &rule.user);
    let opening = Opening { reference, agent: rule.agent, is_untrusted, ..Opening::of(rule.image) };
    call.start_once(id, opening, prompt.caused_by(format!("run {name}"))).await?;
    match place {
        Some(place) => place.follow(state, id, true).await,
        None => Ok(()),
    }
}

/// Closes the sessions of runs that nobody has taken up in the day before `now`, and forgets the runs from before `time`.
pub(crate) async fn tidy(state: &Arc<State>, now: SystemTime, time: SystemTime) -> Result<(), Failure> {
    let query = sqlx::query_scalar(
        "SELECT runs.id FROM runs JOIN sessions ON sessions.id = runs.id WHERE sessions.state = 'idle' AND updated_ms < $1",
    );
    let ids: Vec<String> = query.bind(unix_ms(now - DAY)).fetch_all(state.pool().await?).await?;
    for id in ids {
        if state.sessions.show(session_id(&id)?).await?.pull_request.is_none() {
            state.errand(Errand::Close(session_id(&id)?)).await?;
        }
    }
    let query = sqlx::query("DELETE FROM runs WHERE last_ms < $1 AND state NOT IN ('queued', 'working')");
    Ok(query.bind(unix_ms(time)).execute(state.pool().await?).await.map(drop)?)
}
