//! `Idempotency-Key`: a creation that is sent again gets the first one's result.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, Uri};
use rewarm_api::Code;
use rewarm_machine::{Locks, to_the_end};
use rewarm_records::Unit;

use crate::access::Call;
use crate::{Error, Result};

const MAX_KEY_BYTES: usize = 255;
/// How long a result is remembered.
pub(crate) const KEY_LIFE: Duration = Duration::from_hours(24);

/// By its caller and key, the lock of each request in progress.
type InProgress = Locks<(String, String)>;

/// Does `work` once for each idempotency key. With a key it goes on even if the caller leaves, and a repeat waits for
/// it. A failure is not remembered.
pub async fn once(
    call: &Call,
    (uri, headers, body): (&Uri, &HeaderMap, &[u8]),
    work: impl Future<Output = Result<String>> + Send + 'static,
) -> Result<String> {
    let Some(key) = headers.get("idempotency-key") else { return work.await };
    let key = key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len())).ok_or_else(|| {
        Error::new(
            Code::BadRequest,
            format!("an idempotency key is from 1 to {MAX_KEY_BYTES} characters of ASCII"),
        )
    })?;
    let person = call.who.scope();
    let key = key.to_owned();
    let state = Arc::clone(&call.state);
    let digest =
        blake3::Hasher::new().update(uri.path().as_bytes()).update(&[0]).update(body).finalize().to_string();
    let guard = state.part::<InProgress>().take((person.clone(), key.clone())).await;
    to_the_end(async move {
        let _guard = guard;
        let _claim = state.runtime.fleet().wait_for(&Unit::Key(format!("{person} {key}")), || {}).await?;
        match state.records.idempotent_result(&person, &key).await? {
            Some((first, result)) if first == digest => return Ok(result),
            Some(_) => {
                return Err(Error::new(Code::KeyReused, "this idempotency key was used for another request"));
            }
            None => {}
        }
        let result = work.await?;
        state.records.keep_idempotent_result(&person, &key, &digest, &result).await?;
        Ok(result)
    })
    .await
}
