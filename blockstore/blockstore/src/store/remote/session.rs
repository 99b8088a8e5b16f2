//! The requests of one operation. They run on a runtime of their own, and are awaited by blocking.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use object_store::path::Path as Key;
use object_store::{GetOptions, ListResult, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use super::failure::{describe, is_absent_object};
use super::{Remote, UNCONDITIONAL};
use crate::Meter;
use crate::error::{Context, Result};
use crate::format::narrow;
use crate::pack::FrameRef;
use crate::store::inventory::metadata;

/// How often a wait looks for cancellation.
const POLL: Duration = Duration::from_millis(50);
/// How many downloads are under way at once.
const WINDOW: usize = 8;
const DELETES_AT_ONCE: usize = 16;

/// Shared and never dropped, so that a `Remote` can be dropped anywhere, inside another runtime too.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).max_blocking_threads(16).thread_name("remote").enable_all().build()
});

pub(super) struct Session<'a> {
    pub remote: &'a Remote,
    pub meter: &'a Meter,
    pub requests: AtomicU64,
    pub sent_bytes: AtomicU64,
    pub received_bytes: AtomicU64,
}

/// A request under way. Dropping it abandons the request.
pub(super) struct Request<T> {
    action: &'static str,
    object: String,
    answer: Receiver<object_store::Result<T>>,
    task: AbortHandle,
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// An object in a list.
pub(super) struct Entry {
    /// Without its folder.
    pub name: String,
    pub size: u64,
    /// By the remote's clock.
    pub modified: SystemTime,
}

/// What to read of an object.
pub(super) enum Part {
    Whole { max_bytes: u64 },
    Range(Range<u64>),
}

pub(super) enum Download {
    /// Of a range, fewer bytes than were asked for if the object ends early.
    Bytes(Vec<u8>),
    Absent,
    TooLarge,
}

impl<'a> Session<'a> {
    pub(super) fn new(remote: &'a Remote, meter: &'a Meter) -> Self {
        Self { remote, meter, requests: 0.into(), sent_bytes: 0.into(), received_bytes: 0.into() }
    }

    pub(super) fn start_get(&self, object: &str, part: Part) -> Result<Request<Download>> {
        self.start("read", object, &self.remote.clients.reads, |client, key| async move {
            let (range, max_bytes) = match part {
                Part::Whole { max_bytes } => (None, max_bytes),
                Part::Range(range) => (Some(range.clone()), range.end - range.start),
            };
            let start = range.as_ref().map(|range| range.start);
            match client.get_opts(&key, GetOptions::new().with_range(range)).await {
                Ok(found) if found.range.end - found.range.start > max_bytes => Ok(Download::TooLarge),
                Ok(found) => Ok(Download::Bytes(found.bytes().await?.into())),
                Err(error) if is_absent_object(&error) => Ok(Download::Absent),
                // A range that starts past the end has no error of its own, so it is told by its text.
                Err(error) if start.is_some() && is_past_end(&error) => Ok(Download::Bytes(Vec::new())),
                Err(error) => Err(error),
            }
        })
    }

    /// Returns `None` if there is no such object.
    pub(super) fn finish_get(&self, request: &Request<Download>) -> Result<Option<Vec<u8>>> {
        match self.wait(request)? {
            Download::Bytes(bytes) => {
                self.received_bytes.fetch_add(bytes.len() as u64, Relaxed);
                Ok(Some(bytes))
            }
            Download::Absent => Ok(None),
            Download::TooLarge => Err(self.remote.damaged(&request.object, 0, "it is too large")),
        }
    }

    pub(super) fn get(&self, object: &str, part: Part) -> Result<Option<Vec<u8>>> {
        self.finish_get(&self.start_get(object, part)?)
    }

    /// Downloads several parts at a time, and visits them in order.
    pub(super) fn get_each<T>(
        &self,
        parts: impl IntoIterator<Item = (T, String, Part)>,
        mut visit: impl FnMut(T, Option<Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        let (mut parts, mut started) = (parts.into_iter().fuse(), VecDeque::new());
        loop {
            for (item, object, part) in parts.by_ref().take(WINDOW - started.len()) {
                started.push_back((item, self.start_get(&object, part)?));
            }
            let Some((item, request)) = started.pop_front() else { return Ok(()) };
            visit(item, self.finish_get(&request)?)?;
        }
    }

    /// Writes objects, each only once the one before it is durable.
    pub(super) fn start_put(&self, objects: Vec<(String, Vec<u8>)>) -> Result<Request<()>> {
        let first = objects.first().map(|(object, _)| object.clone()).unwrap_or_default();
        self.requests.fetch_add((objects.len() as u64).saturating_sub(1), Relaxed);
        self.sent_bytes.fetch_add(objects.iter().map(|(_, bytes)| bytes.len() as u64).sum(), Relaxed);
        let objects: Vec<_> = objects.into_iter().map(|(object, bytes)| (self.key(&object), bytes)).collect();
        self.start("write", &first, &self.remote.clients.uploads, |client, _| async move {
            for (key, bytes) in objects {
                client.put_opts(&key, bytes.into(), PutMode::Overwrite.into()).await?;
            }
            Ok(())
        })
    }

    /// Writes an object, or returns false if it exists.
    pub(super) fn create(&self, object: &str, bytes: Vec<u8>) -> Result<bool> {
        let request =
            self.start("write", object, &self.remote.clients.uploads, |client, key| async move {
                match client.put_opts(&key, bytes.into(), PutMode::Create.into()).await {
                    Err(object_store::Error::AlreadyExists { .. }) => Ok(Some(false)),
                    Err(error) if describe(&error).contains("501 Not Implemented") => Ok(None),
                    result => result.map(|_| Some(true)),
                }
            })?;
        self.wait(&request)?.ok_or_else(|| self.remote.location.error(UNCONDITIONAL))
    }

    /// Writes an empty object, and returns the time that the remote gave it.
    pub(super) fn touch(&self, object: &str) -> Result<SystemTime> {
        self.wait(&self.start("write", object, &self.remote.clients.reads, |client, key| async move {
            client.put(&key, Vec::new().into()).await?;
            Ok(client.head(&key).await?.last_modified.into())
        })?)
    }

    /// Deletes several objects at a time. One that is gone already is no failure.
    pub(super) fn delete_each(&self, objects: impl IntoIterator<Item = String>) -> Result<()> {
        Vec::from_iter(objects).chunks(DELETES_AT_ONCE).try_for_each(|batch| {
            let started: Vec<_> =
                batch.iter().map(|object| self.start_delete(object)).collect::<Result<_>>()?;
            started.iter().try_for_each(|request| self.wait(request))
        })
    }

    fn start_delete(&self, object: &str) -> Result<Request<()>> {
        self.start("delete", object, &self.remote.clients.reads, |client, key| async move {
            client
                .delete(&key)
                .await
                .or_else(|error| if is_absent_object(&error) { Ok(()) } else { Err(error) })
        })
    }

    /// The objects directly under `folder`.
    pub(super) fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let entries = self.list_all(folder)?.objects.into_iter().filter_map(|found| {
            let name = found.location.filename()?.to_owned();
            Some(Entry { name, size: found.size, modified: found.last_modified.into() })
        });
        Ok(entries.collect())
    }

    /// The names of the objects and folders directly under `folder`, including any that cannot be read.
    pub(super) fn children(&self, folder: &str) -> Result<Vec<String>> {
        let Some(root) = &self.remote.clients.folder else {
            let found = self.list_all(folder)?;
            let keys = found.objects.into_iter().map(|object| object.location).chain(found.common_prefixes);
            return Ok(keys.filter_map(|key| Some(key.filename()?.to_owned())).collect());
        };
        // `object_store` leaves out the files that it cannot inspect, and takes a dangling link for an empty folder.
        let path = root.join(folder);
        if metadata(&path)?.is_none() {
            return Ok(Vec::new());
        }
        let entries = std::fs::read_dir(&path).context("list", &path)?;
        entries
            .map(|entry| Ok(entry.context("list", &path)?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn list_all(&self, folder: &str) -> Result<ListResult> {
        self.wait(&self.start("list", folder, &self.remote.clients.reads, |client, key| async move {
            client.list_with_delimiter(Some(&key)).await
        })?)
    }

    pub(super) fn wait<T>(&self, request: &Request<T>) -> Result<T> {
        let cause = loop {
            match request.answer.recv_timeout(POLL) {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => break describe(&error),
                Err(RecvTimeoutError::Timeout) => self.meter.advance(0)?,
                Err(RecvTimeoutError::Disconnected) => {
                    break "the request ended without an answer".to_owned();
                }
            }
        };
        Err(self.remote.location.error(format!("cannot {} {}: {cause}", request.action, request.object)))
    }

    fn key(&self, object: &str) -> Key {
        object.split('/').fold(self.remote.clients.prefix.clone(), Key::join)
    }

    fn start<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        action: &'static str,
        object: &str,
        client: &Arc<dyn ObjectStore>,
        request: impl FnOnce(Arc<dyn ObjectStore>, Key) -> F,
    ) -> Result<Request<T>> {
        self.meter.advance(0)?;
        let runtime =
            RUNTIME.as_ref().map_err(|error| self.remote.location.error(format!("no thread: {error}")))?;
        self.requests.fetch_add(1, Relaxed);
        let (sender, answer) = mpsc::channel();
        let request = request(Arc::clone(client), self.key(object));
        let task = runtime.spawn(async move { drop(sender.send(request.await)) }).abort_handle();
        Ok(Request { action, object: object.to_owned(), answer, task })
    }
}

fn is_past_end(error: &object_store::Error) -> bool {
    let cause = describe(error);
    cause.contains("416 Range Not Satisfiable") || cause.starts_with("Wanted range starting at")
}

/// The frame `at`, out of the bytes of its pack from `start` on.
pub(super) fn cut(bytes: &[u8], start: u64, at: FrameRef) -> std::result::Result<&[u8], &'static str> {
    let from: usize = narrow(u64::from(at.offset) - start);
    bytes.get(from..from + at.len as usize).ok_or("it is truncated")
}
