//! Schedules, and taking runs from their queue to their end. People go first: a run starts only with room to spare.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_agent_runtime::{from_unix_ms, unix_ms};
use serde_json::Value;

use super::{DAY, Rule, Task, find, fire};
use crate::access::Call;
use crate::api::{Name, Prompt, SessionId, SessionState, TurnOutcome};
use crate::fleet::Errand;
use crate::state::State;
use crate::{Code, Failure};

const TICK: Duration = Duration::from_millis(500);

/// It never returns.
pub(crate) async fn keep_running(state: &Arc<State>) {
    let mut checked = BTreeMap::new();
    loop {
        tokio::time::sleep(TICK).await;
        let Ok(config) = state.config(None) else { continue };
        if config.automations.is_empty() && !state.runtime.database().exists() {
            continue;
        }
        let step = async {
            follow_schedules(state, &config.automations, &mut checked).await?;
            advance(state, config.sessions.max_automations).await
        };
        if let Err(error) = step.await {
            tracing::warn!("automations are held up: {error}");
            tokio::time::sleep(60 * TICK).await;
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
        let since = match checked.insert(name.clone(), now) {
            Some(since) => since,
            None => {
                let query =
                    sqlx::query_scalar("SELECT COALESCE(MAX(last_ms), $2) FROM runs WHERE automation = $1");
                from_unix_ms(
                    query.bind(name.to_string()).bind(unix_ms(now)).fetch_one(state.pool().await?).await?,
                )
            }
        };
        if let Some(due) = rule.next_after(since).filter(|due| *due <= now) {
            fire(state, (name, rule), &format!("cron {}", unix_ms(due)), rule.trigger.read(&Value::Null))
                .await?;
        }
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

async fn advance(state: &Arc<State>, limit: usize) -> Result<(), Failure> {
    let (pool, mut working, mut is_one_starting) = (state.pool().await?, 0, false);
    for id in
        sqlx::query_scalar::<_, String>("SELECT id FROM runs WHERE state = 'working'").fetch_all(pool).await?
    {
        match state.sessions.show(session_id(&id)?).await {
            Err(rewarm_session::Error::Unknown(_)) => {
                mark(state, &id, "failed", Some("its session was removed".to_owned())).await?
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
    let query = sqlx::query_as(
        "SELECT id, automation, body FROM runs WHERE state = 'queued' ORDER BY created_ms LIMIT 1",
    );
    let Some((id, name, body)): Option<(String, String, String)> = query.fetch_optional(pool).await? else {
        return Ok(());
    };
    match start(state, &id, &name, &body).await {
        Ok(()) => mark(state, &id, "working", None).await,
        Err(failure) => mark(state, &id, "failed", Some(failure.message)).await,
    }
}

async fn start(state: &Arc<State>, id: &str, name: &str, body: &str) -> Result<(), Failure> {
    let (id, rule) = (session_id(id)?, find(state, &name.parse()?)?);
    let Task { prompt, place, reference } =
        serde_json::from_str(body).map_err(|error| Failure::new(Code::Damaged, error))?;
    let prompt = Prompt { model: rule.model, budget: rule.budget, ..Prompt::new(rule.user.clone(), prompt) };
    let call = Call::on_behalf(state, &rule.user);
    call.start_once(id, (rule.image, reference), rule.agent, prompt.caused_by(format!("run {name}"))).await?;
    match place {
        Some(place) => place.follow(state, id, true).await,
        None => Ok(()),
    }
}

/// Closes the sessions of runs that nobody has taken up for a day, and forgets the runs from before `time`.
pub(crate) async fn tidy(state: &Arc<State>, time: SystemTime) -> Result<(), Failure> {
    let query = sqlx::query_scalar(
        "SELECT runs.id FROM runs JOIN sessions ON sessions.id = runs.id WHERE sessions.state = 'idle' AND updated_ms < $1",
    );
    let ids: Vec<String> =
        query.bind(unix_ms(SystemTime::now() - DAY)).fetch_all(state.pool().await?).await?;
    for id in ids {
        if state.sessions.show(session_id(&id)?).await?.pull_request.is_none() {
            state.errand(Errand::Close(session_id(&id)?)).await?;
        }
    }
    let query = sqlx::query("DELETE FROM runs WHERE last_ms < $1 AND state NOT IN ('queued', 'working')");
    Ok(query.bind(unix_ms(time)).execute(state.pool().await?).await.map(drop)?)
}
