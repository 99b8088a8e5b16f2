//! Recognizing a repository that was renamed or transferred. Its events have the new name, and images and sessions the old.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rewarm_daemon::{Result, State};
use rewarm_forge::{Account, Error as ForgeError, Project, Purpose};
use rewarm_sessions::ForgeOptions;
use rewarm_types::Source;
use serde_json::Value;

use super::replies;

/// A GitHub App gets the events of many repositories that have no image, and each would cost a request for every image.
const MEMORY_TIME: Duration = Duration::from_hours(1);

/// By [`Source::identity`], the id that the forge last gave. A repository keeps its id under a new name.
#[derive(Default)]
struct KnownIds(Mutex<HashMap<String, KnownId>>);

struct KnownId {
    /// `None` if the operator's token does not reach it.
    id: Option<u64>,
    time: Instant,
}

impl KnownIds {
    fn current(&self) -> MutexGuard<'_, HashMap<String, KnownId>> {
        let mut ids = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        ids.retain(|_, known| known.time.elapsed() < MEMORY_TIME);
        ids
    }
}

/// Whether `source` is a former address of the repository that the event `payload` is about.
pub(super) async fn is_former_address(
    state: &State,
    options: &ForgeOptions,
    payload: &Value,
    source: &Source,
) -> Result<bool> {
    let forge = options.forge()?;
    let (Some(project), Some(wanted)) =
        (forge.project(&source.to_string()), payload["repository"]["id"].as_u64())
    else {
        return Ok(false);
    };
    let known_ids = state.part::<KnownIds>();
    // A match is always confirmed, since a new repository may have taken the old name.
    if known_ids.current().get(&source.identity()).is_some_and(|known| known.id != Some(wanted)) {
        return Ok(false);
    }
    let operators_token = match replies::operator_token(state, options, &project, Purpose::Read).await {
        Err(failure) if !failure.may_pass() => None,
        token => token?,
    };
    let is_operators = operators_token.is_some();
    let sender = state.sessions.user_with(forge.url(), payload["sender"]["id"].as_u64().unwrap_or(0)).await?;
    let token = match sender {
        Some(user) if !is_operators => state.sessions.token(&user, source).await?,
        _ => operators_token,
    };
    let Some(token) = token else { return Ok(false) };
    let id = id_of(&Account::new(forge, &token, state.sessions.http().await?.clone()), &project).await?;
    // What one sender cannot see, the next may.
    if id.is_some() || is_operators {
        known_ids.current().insert(source.identity(), KnownId { id, time: Instant::now() });
    }
    Ok(id == Some(wanted))
}

async fn id_of(account: &Account, project: &Project) -> Result<Option<u64>, ForgeError> {
    match account.repository(project).await {
        Err(error) if !error.may_pass() => Ok(None),
        repository => Ok(Some(repository?.id)),
    }
}
