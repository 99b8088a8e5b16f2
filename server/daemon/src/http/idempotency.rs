//! `Idempotency-Key`: a creation that is sent again gets the first one's result.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, Uri};
use rewarm_fleet::Turns;
use rewarm_leases::{to_the_end, unix_ms};

use crate::access::Call;
use crate::state::State;
use crate::{Code, Failure};

const MAX_KEY_BYTES: usize = 255;
const KEY_LIFE: Duration = Duration::from_hours(24);

/// By its caller and key, the lock of each request in progress.
pub(crate) type InProgress = Turns<(String, String)>;

/// With a key, `work` goes on even if the caller leaves, and a repeat waits for it. A failure is not remembered.
pub(crate) async fn once(
    call: &Call,
    (uri, headers, body): (&Uri, &HeaderMap, &[u8]),
    work: impl Future<Output = Result<String, Failure>> + Send + 'static,
) -> Result<String, Failure> {
    let Some(key) = headers.get("idempotency-key") else { return work.await };
    let key = key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len())).ok_or_else(|| {
        Failure::new(
            Code::BadRequest,
            format!("an idempotency key is from 1 to {MAX_KEY_BYTES} characters of ASCII"),
        )
    })?;
    let (person, key, state) = (call.who.scope(), key.to_owned(), Arc::clone(&call.state));
    let digest =
        blake3::Hasher::new().update(uri.path().as_bytes()).update(&[0]).update(body).finalize().to_string();
    let turn = state.in_progress.take((person.clone(), key.clone())).await;
    to_the_end(async move {
        let (_turn, pool) = (turn, state.pool().await?);
        let _claim = state.exclude_peers(&format!("key {person} {key}")).await?;
        let query = sqlx::query_as("SELECT request_digest, body FROM idempotent_results WHERE person = $1 AND name = $2");
        match query.bind(&person).bind(&key).fetch_optional(pool).await? {
            Some::<(String, String)>((first, result)) if first == digest => return Ok(result),
            Some(_) => return Err(Failure::new(Code::KeyReused, "this idempotency key was used for another request")),
            None => {}
        }
        let result = work.await?;
        let query = sqlx::query(
            "INSERT INTO idempotent_results (person, name, request_digest, created_ms, body) VALUES ($1, $2, $3, $4, $5)",
        );
        query.bind(person).bind(key).bind(digest).bind(unix_ms(SystemTime::now())).bind(&result).execute(pool).await?;
        Ok(result)
    })
    .await
}

pub(crate) async fn forget_old(state: &State) -> Result<(), Failure> {
    let query = sqlx::query("DELETE FROM idempotent_results WHERE created_ms < $1");
    query.bind(unix_ms(SystemTime::now() - KEY_LIFE)).execute(state.pool().await?).await?;
    Ok(())
}
