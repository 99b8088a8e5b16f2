//! What each person's builds reuse: layers, which are snapshots, and uploads, which are disks.
//!
//! Every key is made from its person's name, so nobody can read or replace another's entry.

use std::sync::Arc;
use std::time::SystemTime;

use rewarm_api::{Name, SnapshotId};
use rewarm_daemon::access::Call;
use rewarm_daemon::{Error, Result, State, to_json};
use rewarm_machine::to_the_end;
use rewarm_records::CacheEntry;
use serde::Serialize;

use super::tidying::remove_snapshot;

const MAX_LAYERS: usize = 100;
const MAX_UPLOADS: usize = 1000;
/// What an admin's uploads may take together.
const ADMINS_UPLOAD_BYTES: u64 = 64 << 30;

/// The caller's key for a `kind` of entry that is made from `inputs`.
pub(super) fn key(call: &Call, kind: &str, inputs: &impl Serialize) -> Name {
    let digest = blake3::hash(to_json(&(call.who.scope(), inputs)).as_bytes()).to_hex();
    format!("e2b-{kind}-{:.40}", digest.as_str()).parse().expect("it is short and plain")
}

/// How much the caller's uploads may take together, and so one alone.
pub(super) fn upload_limit(call: &Call) -> Result<u64> {
    Ok(call.quota()?.map_or(ADMINS_UPLOAD_BYTES, |quota| quota.uploads.0))
}

/// Keeps `snapshot` as the layer for `key`, in place of any other.
pub(super) async fn add_layer(call: &Call, key: Name, snapshot: SnapshotId) -> Result<()> {
    let earlier = call.records.use_cache_entry(&key).await?.and_then(|entry| entry.snapshot);
    let entry = CacheEntry {
        key,
        person: call.who.scope(),
        snapshot: Some(snapshot),
        bytes: 0,
        used: SystemTime::now(),
    };
    call.records.put_cache_entry(&entry).await?;
    if let Some(earlier) = earlier {
        remove_snapshot(call, earlier).await?;
    }
    trim(call).await
}

/// Evicts the caller's entries that were used longest ago, until the rest are within the limits.
pub(super) async fn trim(call: &Call) -> Result<()> {
    // Layers count as their owner's snapshots, and must leave room for those that were asked for.
    let max_layers = call.quota()?.map_or(MAX_LAYERS, |quota| MAX_LAYERS.min(quota.snapshots / 2));
    let max_bytes = upload_limit(call)?;
    let entries = call.records.cache_entries(Some(&call.who.scope())).await?;
    let (layers, uploads): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.snapshot.is_some());
    for layer in layers.into_iter().skip(max_layers) {
        evict(call, layer).await?;
    }
    let mut bytes = 0;
    for (index, upload) in uploads.into_iter().enumerate() {
        bytes += upload.bytes;
        if bytes > max_bytes || index >= MAX_UPLOADS {
            evict(call, upload).await?;
        }
    }
    Ok(())
}

pub(super) async fn evict(state: &State, entry: &CacheEntry) -> Result<()> {
    if let Some(snapshot) = entry.snapshot {
        return remove_snapshot(state, snapshot).await;
    }
    let runtime = Arc::clone(&state.runtime);
    let name = entry.key.clone();
    to_the_end(async move {
        let lock = runtime.catalog().lock(&name, || {}).await?;
        if runtime.catalog().find_disk(&name)?.is_some() {
            runtime.catalog().remove(&name, &lock).await?;
        }
        Ok::<_, Error>(runtime.records().remove_cache_entry(&name).await?)
    })
    .await
}
