//! `filesystem.Filesystem`: describing, moving and watching files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::{self, Request};
use axum::response::{IntoResponse, Response};
use rewarm_api::{Code, FileEntry};
use rewarm_daemon::{Error, Result};
use rewarm_guest::protocol::{Change, FileRequest};
use rewarm_machine::lock;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::entrance::Sandbox;
use crate::{connect, rights, unsupported};

const MAX_WATCHERS: usize = 64;
/// The rest wait for the next poll.
const MAX_POLLED_EVENTS: usize = 4096;
/// How long a poll waits for an event that is on its way.
const POLL_PATIENCE: Duration = Duration::from_millis(10);
/// The end of the year 9999, which is the last that the protocol has.
const LAST_UNIX_MS: u64 = 253_402_300_799_000;

/// Any request.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct About {
    path: String,
    depth: u32,
    source: String,
    destination: String,
    recursive: bool,
    watcher_id: String,
}

pub(crate) async fn serve(
    sandbox: Sandbox,
    extract::Path(method): extract::Path<String>,
    request: Request,
) -> Result<Response> {
    if method == "WatchDir" {
        return watch(sandbox, request).await;
    }
    let About { path, depth, source, destination, recursive, watcher_id } =
        connect::whole(&sandbox.call, request).await?;
    let one = async |request| {
        Ok::<_, Error>(json!({ "entry": describe(&sandbox.paths().await?.entry(request).await?) }))
    };
    let answer = match &*method {
        "Stat" => one(FileRequest::Stat { path }).await?,
        "MakeDir" => json!({ "entry": describe(&rights::make_folder(&sandbox, path).await?) }),
        "Move" => one(FileRequest::Move { from: source, to: destination }).await?,
        "Remove" => sandbox.paths().await?.entries(FileRequest::Remove { path }).await.map(|_| json!({}))?,
        "ListDir" => {
            let entries =
                sandbox.paths().await?.entries(FileRequest::List { path, depth: depth.max(1) }).await?;
            json!({ "entries": Vec::from_iter(entries.iter().map(describe)) })
        }
        "CreateWatcher" => json!({ "watcherId": create_watcher(&sandbox, path, recursive).await? }),
        "GetWatcherEvents" => json!({ "events": poll(&sandbox, &watcher_id).await? }),
        "RemoveWatcher" => {
            let mut notes = lock(&sandbox.memory.notes);
            notes
                .entry(sandbox.id)
                .or_default()
                .watchers
                .remove(&watcher_id)
                .map(|_| json!({}))
                .ok_or_else(no_watcher)?
        }
        _ => return Err(unsupported("this call")),
    };
    Ok(Json(answer).into_response())
}

pub(crate) fn name_of(entry: &FileEntry) -> String {
    Path::new(&entry.path).file_name().map_or_else(|| entry.path.clone(), |name| name.display().to_string())
}

/// E2B gives it as an absolute path.
fn link_target(entry: &FileEntry) -> Option<String> {
    let target = Path::new(&entry.path).parent()?.join(entry.link.as_ref()?);
    Some(target.components().collect::<PathBuf>().display().to_string())
}

fn describe(entry: &FileEntry) -> Value {
    let bit = |(index, letter): (usize, char)| if entry.mode & (0o400 >> index) == 0 { '-' } else { letter };
    let kind = if entry.link.is_some() {
        'L'
    } else if entry.is_folder {
        'd'
    } else {
        '-'
    };
    let modified = SystemTime::UNIX_EPOCH + Duration::from_millis(entry.modified_unix_ms.min(LAST_UNIX_MS));
    json!({
        "name": name_of(entry),
        "type": if entry.is_folder { "FILE_TYPE_DIRECTORY" } else { "FILE_TYPE_FILE" },
        "path": entry.path,
        "size": entry.size.to_string(),
        "mode": entry.mode,
        "permissions": String::from_iter([kind].into_iter().chain("rwxrwxrwx".chars().enumerate().map(bit))),
        "owner": entry.owner,
        "group": entry.group,
        "modifiedTime": humantime::format_rfc3339_millis(modified).to_string(),
        "symlinkTarget": link_target(entry),
    })
}

fn event((change, name): (Change, String)) -> Value {
    let kind = match change {
        Change::Created => "EVENT_TYPE_CREATE",
        Change::Written => "EVENT_TYPE_WRITE",
        Change::Removed => "EVENT_TYPE_REMOVE",
        Change::Renamed => "EVENT_TYPE_RENAME",
        Change::Attributes => "EVENT_TYPE_CHMOD",
    };
    json!({ "name": name, "type": kind })
}

async fn watch(sandbox: Sandbox, request: Request) -> Result<Response> {
    let limit = connect::timeout(request.headers());
    let About { path, recursive, .. } = connect::only(&sandbox.call, request).await?;
    let mut changes = sandbox.paths().await?.watch(path, recursive).await?;
    Ok(connect::stream(sandbox.call, (limit, json!({ "keepalive": {} })), |outbox| async move {
        outbox.send(json!({ "start": {} })).await;
        while let Some(change) = changes.change().await? {
            outbox.send(json!({ "filesystem": event(change) })).await;
        }
        Ok(())
    }))
}

async fn create_watcher(sandbox: &Sandbox, path: String, recursive: bool) -> Result<String> {
    let changes = sandbox.paths().await?.watch(path, recursive).await?;
    let id = format!("{:016x}", rand::random::<u64>());
    let mut notes = lock(&sandbox.memory.notes);
    let watchers = &mut notes.entry(sandbox.id).or_default().watchers;
    if watchers.len() >= MAX_WATCHERS {
        return Err(Error::new(
            Code::QuotaExceeded,
            format!("the sandbox has {MAX_WATCHERS} watchers, the limit"),
        ));
    }
    watchers.insert(id.clone(), Arc::new(changes.into()));
    Ok(id)
}

async fn poll(sandbox: &Sandbox, id: &str) -> Result<Vec<Value>> {
    let watcher = lock(&sandbox.memory.notes).entry(sandbox.id).or_default().watchers.get(id).cloned();
    let mut changes = watcher.ok_or_else(no_watcher)?.lock_owned().await;
    let mut events = Vec::new();
    let deadline = tokio::time::Instant::now() + POLL_PATIENCE;
    while events.len() < MAX_POLLED_EVENTS
        && let Ok(change) = tokio::time::timeout_at(deadline, changes.change()).await
    {
        match change {
            Ok(Some(change)) => events.push(event(change)),
            Err(failure) if events.is_empty() => return Err(failure),
            _ => break,
        }
    }
    Ok(events)
}

fn no_watcher() -> Error {
    Error::new(Code::NotFound, "there is no such watcher; a pause or a restart of the daemon ends them")
}
