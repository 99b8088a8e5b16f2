//! One session's log in the database, and its state in memory.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::SystemTime;

use rewarm_fleet::Claim;
use rewarm_images::Reporter;
use rewarm_leases::Runtime;
use rewarm_machine::to_the_end;
use rewarm_records::{Summary, Unit};
use rewarm_types::SessionId;
use rewarm_types::image::Progress;
use rewarm_types::session::{Activity, ActivityKind, Entry, Event};
use tokio::sync::mpsc;

use super::State;
use super::feed::Feed;
use super::redaction::redact;
use crate::redact::Redactor;
use crate::{Error, Result};

const QUEUED_NOTES: usize = 64;

pub(crate) struct Log {
    pub(crate) id: SessionId,
    runtime: Arc<Runtime>,
    state: Mutex<State>,
    /// Held from choosing an event's position until it is in the state. It says whether the last write failed, in which
    /// case the database may have it all the same.
    writer: tokio::sync::Mutex<bool>,
    /// Every write checks it.
    pub(crate) claim: OnceLock<Claim>,
    redactor: Mutex<Arc<Redactor>>,
    feed: Arc<Feed>,
}

impl Log {
    /// A log with no event yet, which is not in the database.
    pub(crate) fn new(id: SessionId, runtime: Arc<Runtime>, feed: Arc<Feed>) -> Arc<Self> {
        let (state, writer, claim, redactor) = Default::default();
        Arc::new(Self { id, runtime, state, writer, claim, redactor, feed })
    }

    /// Without a `claim`, it may only be read.
    pub(crate) async fn load(self: Arc<Self>, claim: Option<Claim>) -> Result<Arc<Self>> {
        claim.map(|claim| self.claim.set(claim));
        self.read_on().await?;
        let is_empty = self.state().len() == 0;
        if is_empty { Err(Error::Unknown(self.id)) } else { Ok(self) }
    }

    /// Takes in what a write that seemed to fail has left in the database.
    pub(crate) async fn settle(&self) -> Result<tokio::sync::MutexGuard<'_, bool>> {
        let mut has_failed = self.writer.lock().await;
        if *has_failed {
            self.read_on().await?;
            *has_failed = false;
        }
        Ok(has_failed)
    }

    async fn read_on(&self) -> Result<()> {
        let known = self.state().len();
        let bodies = self.runtime.records().events(self.id, known, u64::MAX).await?;
        let damaged = |cause| Error::DamagedLog { id: self.id, cause };
        bodies.iter().try_for_each(|body| {
            serde_json::from_str(body).map(|event| self.state().apply(event)).map_err(damaged)
        })
    }

    /// Whether it is known to be another host's now.
    pub(crate) fn has_moved(&self) -> bool {
        self.claim.get().is_some_and(Claim::is_lost)
    }

    /// Gives a new session its claim, and puts any new VM under that.
    async fn claim_for(&self, entries: &[(SystemTime, Entry)]) -> Result<()> {
        if let Some((_, Entry::Created(origin))) = entries.first() {
            let root = origin.ancestors.last().unwrap_or(&self.id);
            _ = self.claim.set(self.runtime.fleet().claim(&Unit::Session(*root)).await?);
        }
        let claim = self.claim.get().ok_or(rewarm_records::Error::Moved(Unit::Session(self.id)))?;
        let mut vm = None;
        for (_, entry) in entries {
            match entry {
                Entry::Machine { vm: new } => vm = *new,
                // Those before were the original's.
                Entry::Forked { .. } => vm = None,
                _ => {}
            }
        }
        match vm {
            Some(vm) => Ok(self.runtime.bind(vm, claim.clone()).await?),
            None => Ok(()),
        }
    }

    /// The time for a new event.
    pub(crate) fn now(&self) -> SystemTime {
        self.runtime.clock().now()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn redactor(&self) -> Arc<Redactor> {
        Arc::clone(&self.redactor.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Keeps these pairs of a name and a value out of all later events.
    pub(crate) fn conceal<'a, 'b>(&self, secrets: impl IntoIterator<Item = (&'a str, &'b str)>) {
        Arc::make_mut(&mut self.redactor.lock().unwrap_or_else(PoisonError::into_inner)).add(secrets);
    }

    /// Returns the event's position. Once called it goes on, even if the caller is cancelled.
    pub(crate) async fn append(self: &Arc<Self>, entry: Entry) -> Result<u64> {
        self.append_all(vec![(self.now(), entry)]).await
    }

    pub(crate) async fn note(self: &Arc<Self>, text: impl Into<String>) -> Result<()> {
        self.append(Entry::Note { text: text.into(), pushing: None }).await.map(drop)
    }

    pub(crate) async fn tell(self: &Arc<Self>, text: impl Into<String>) -> Result<()> {
        self.append(Entry::Told { topic: None, text: text.into() }).await.map(drop)
    }

    /// Appends all or none, and returns the position of the last.
    pub(crate) async fn append_all(self: &Arc<Self>, entries: Vec<(SystemTime, Entry)>) -> Result<u64> {
        let log = Arc::clone(self);
        to_the_end(async move {
            log.claim_for(&entries).await?;
            let mut has_failed = log.settle().await?;
            let redactor = log.redactor();
            entries.iter().try_for_each(|(_, entry)| log.admit(entry))?;
            let first = log.state().len() + 1;
            let events: Vec<_> = (first..)
                .zip(entries)
                .map(|(seq, (time, mut entry))| {
                    redact(&mut entry, &redactor);
                    // Only the writer knows the queue as it is when it is closed.
                    if let Entry::Closed { not_run, is_idle: false } = &mut entry {
                        *not_run = log.state().queued();
                    }
                    Event { seq, time, entry }
                })
                .collect();
            let ends_texts = events.iter().any(|event| {
                matches!(
                    event.entry,
                    Entry::Reply { .. }
                        | Entry::Interrupted { .. }
                        | Entry::ToolResult { .. }
                        | Entry::TurnEnded { .. }
                )
            });
            log.write(events).await.inspect_err(|_| *has_failed = true)?;
            if ends_texts {
                log.feed.clear();
            }
            log.feed.announce_events();
            Ok(log.state().len())
        })
        .await
    }

    /// Refuses an entry that another has made impossible since it was decided on. A fork's first entries are a copy, and
    /// pass.
    fn admit(&self, entry: &Entry) -> Result<()> {
        let state = self.state();
        match *entry {
            Entry::Prompt(_) | Entry::TurnStarted { .. } if state.is_closed => Err(Error::Closed(self.id)),
            Entry::TurnStarted { prompt, .. }
            | Entry::Steered { prompt, .. }
            | Entry::Edited { prompt, .. }
            | Entry::Withdrawn { prompt, .. }
                if state.len() > 0 && !state.queued().contains(&prompt) =>
            {
                Err(Error::NotQueued { id: self.id, prompt })
            }
            _ => Ok(()),
        }
    }

    /// The frequent events leave the summary as it is. The others are written together with the summary of the state
    /// after them, so a failure takes that state back.
    async fn write(&self, events: Vec<Event>) -> Result<()> {
        let records = self.runtime.records();
        let fence = self.claim.get().and_then(Claim::fence);
        if let [Event { entry, .. }] = &events[..]
            && matches!(
                entry,
                Entry::Reply { .. }
                    | Entry::ToolStarted { .. }
                    | Entry::ToolResult { .. }
                    | Entry::Note { .. }
            )
        {
            records.append_events(self.id, &events, None, fence).await?;
            events.into_iter().for_each(|event| self.state().apply(event));
            return Ok(());
        }
        let before = self.state().len();
        let summary = {
            let mut state = self.state();
            events.iter().cloned().for_each(|event| state.apply(event));
            Summary {
                info: state.info(self.id),
                root: state.origin().ancestors.last().copied(),
                first_event: state.event(1).time,
            }
        };
        let written = records.append_events(self.id, &events, Some(summary), fence).await;
        if written.is_err() {
            let mut state = self.state();
            let undone = std::mem::take(&mut *state);
            (1..=before).for_each(|position| state.apply(undone.event(position).clone()));
        }
        Ok(written?)
    }

    /// Makes notes of a build's or a restore's steps.
    pub(crate) fn reporter(self: &Arc<Self>) -> Reporter {
        let log = Arc::clone(self);
        let (sender, mut texts) = mpsc::channel::<String>(QUEUED_NOTES);
        tokio::spawn(async move {
            while let Some(text) = texts.recv().await {
                _ = log.note(text).await;
            }
        });
        Reporter::new(move |progress| {
            if let Progress::Step(text) | Progress::Note(text) = progress {
                _ = sender.try_send(text);
            }
        })
    }

    /// Shows followers what is not logged.
    pub(crate) fn show(&self, kind: ActivityKind, activity: Activity) {
        self.feed.show(kind, activity);
    }

    /// Logs what followers have been shown of a reply that will not be finished.
    pub(crate) async fn keep_interrupted_reply(self: &Arc<Self>) -> Result<()> {
        // A whole reply may be on its way into the log, since an append goes on when its caller is cancelled.
        drop(self.writer.lock().await);
        let so_far = |kind| {
            let mut text = self.feed.so_far(kind);
            // It may have stopped in the middle of a secret.
            text.truncate(text.floor_char_boundary(self.redactor().settled_length(text.as_bytes())));
            text
        };
        let text = so_far(ActivityKind::Replying);
        let thinking = so_far(ActivityKind::Thinking);
        if !text.is_empty() || !thinking.is_empty() {
            self.append(Entry::Interrupted { text, thinking }).await?;
        }
        Ok(())
    }

    /// Waits until `holds` for a state that is in the database.
    pub(crate) async fn wait_until(&self, holds: impl Fn(&State) -> bool) {
        let (_, mut signals) = self.feed.subscribe();
        loop {
            let writer = self.writer.lock().await;
            if holds(&self.state()) {
                return;
            }
            drop(writer);
            _ = signals.recv().await;
        }
    }

    pub(crate) async fn keep_artifact(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        Ok(self.runtime.records().keep_artifact(self.id, name, bytes).await?)
    }

    pub(crate) async fn artifact(&self, name: &str) -> Result<Vec<u8>> {
        let bytes = self.runtime.records().artifact(self.id, name).await?;
        bytes.ok_or_else(|| Error::Missing(format!("artifact `{name}` in {}", self.id)))
    }
}
