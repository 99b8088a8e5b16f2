//! One session's log in the database, and its state in memory.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::SystemTime;

use rewarm_fleet::Claim;
use rewarm_images::{Progress, Reporter};
use rewarm_leases::{Runtime, to_the_end, unix_ms};
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyPool};
use tokio::sync::{broadcast, mpsc};

use super::follow::Signal;
use super::{Activity, Entry, Event, State};
use crate::index::update_columns;
use crate::redact::Redactor;
use crate::{Error, Result, SessionId, to_json};

const QUEUED_NOTES: usize = 64;

pub(crate) struct Log {
    pub(crate) id: SessionId,
    runtime: Arc<Runtime>,
    state: Mutex<State>,
    /// Held from choosing an event's position until it is in the state. It says whether the last write failed, in which
    /// case the database may have it all the same.
    writer: tokio::sync::Mutex<bool>,
    /// In a fleet, every write checks it.
    pub(crate) claim: OnceLock<Claim>,
    redactor: Mutex<Arc<Redactor>>,
    feed: Arc<broadcast::Sender<Signal>>,
}

impl Log {
    /// A log with no event yet, which is not in the database.
    pub(crate) fn new(
        id: SessionId,
        runtime: Arc<Runtime>,
        feed: Arc<broadcast::Sender<Signal>>,
    ) -> Arc<Self> {
        let (state, writer, claim, redactor) = Default::default();
        Arc::new(Self { id, runtime, state, writer, claim, redactor, feed })
    }

    /// Without a `claim`, a member may only read it.
    pub(crate) async fn load(self: Arc<Self>, claim: Option<Claim>) -> Result<Arc<Self>> {
        claim.map(|claim| self.claim.set(claim));
        self.read_on().await?;
        let is_empty = self.state().len() == 0;
        if is_empty { Err(Error::Unknown(self.id.to_string())) } else { Ok(self) }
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
        let bodies = read(self.pool().await?, self.id, known, i64::MAX).await?;
        let damaged = |cause| Error::DamagedLog { id: self.id, cause };
        bodies.iter().try_for_each(|body| {
            serde_json::from_str(body).map(|event| self.state().apply(event)).map_err(damaged)
        })
    }

    /// Whether it is known to be another host's now.
    pub(crate) fn has_moved(&self) -> bool {
        self.claim.get().is_some_and(|claim| claim.lost().is_cancelled())
    }

    /// In a fleet, gives a new session its claim, and puts any new VM under that.
    async fn claim_for(&self, entries: &[(SystemTime, Entry)]) -> Result<()> {
        let Some(fleet) = self.runtime.fleet() else { return Ok(()) };
        if let Some((_, Entry::Created(origin))) = entries.first() {
            _ = self.claim.set(fleet.claim(&origin.ancestors.last().unwrap_or(&self.id).to_string()).await?);
        }
        let claim = self.claim.get().ok_or_else(|| rewarm_fleet::Error::Moved(self.id.to_string()))?;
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
            Some(vm) => Ok(self.runtime.bind(&vm.to_string(), claim.clone()).await?),
            None => Ok(()),
        }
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
        self.append_all(vec![(SystemTime::now(), entry)]).await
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
            let (mut has_failed, redactor) = (log.settle().await?, log.redactor());
            let (first, is_closed) = {
                let state = log.state();
                (state.len() + 1, state.is_closed)
            };
            if is_closed
                && entries
                    .iter()
                    .any(|(_, entry)| matches!(entry, Entry::Prompt(_) | Entry::TurnStarted { .. }))
            {
                return Err(Error::Closed(log.id));
            }
            let events: Vec<_> = (first..)
                .zip(entries)
                .map(|(seq, (time, mut entry))| {
                    entry.redact(&redactor);
                    // Only the writer knows the queue as it is when it is closed.
                    if let Entry::Closed { not_run, is_idle: false } = &mut entry {
                        *not_run = log.state().queued();
                    }
                    Event { seq, time, entry }
                })
                .collect();
            log.write(events).await.inspect_err(|_| *has_failed = true)?;
            _ = log.feed.send(Signal::Appended);
            Ok(log.state().len())
        })
        .await
    }

    /// The frequent events leave the summary as it is. The others are written together with the summary of the state
    /// after them, so a failure takes that state back.
    async fn write(&self, events: Vec<Event>) -> Result<()> {
        let (pool, id) = (self.pool().await?, self.id.to_string());
        let insert = |event: &Event| {
            let query = sqlx::query("INSERT INTO events (session, seq, body) VALUES ($1, $2, $3)");
            query.bind(id.clone()).bind(event.seq.cast_signed()).bind(to_json(event))
        };
        if let [event] = &events[..]
            && matches!(
                event.entry,
                Entry::Reply { .. }
                    | Entry::ToolStarted { .. }
                    | Entry::ToolResult { .. }
                    | Entry::Note { .. }
            )
        {
            match self.claim.get() {
                Some(_) => self.commit(pool, vec![insert(event)]).await?,
                None => _ = insert(event).execute(pool).await?,
            }
            events.into_iter().for_each(|event| self.state().apply(event));
            return Ok(());
        }
        let inserts: Vec<_> = events.iter().map(insert).collect();
        let (before, info, root) = {
            let mut state = self.state();
            let before = state.len();
            events.into_iter().for_each(|event| state.apply(event));
            (before, state.info(self.id), state.origin().ancestors.last().map(SessionId::to_string))
        };
        let summary = to_json(&info);
        let columns = update_columns(&info, self.state().event(1).time, &summary);
        let row = sqlx::query(
            "INSERT INTO sessions (id, state, updated_ms, summary, context, root) VALUES ($1, $2, $3, $4, '{}', $5)
             ON CONFLICT (id) DO UPDATE SET state = $2, updated_ms = $3, summary = $4",
        );
        let row = row.bind(&id).bind(info.state.name()).bind(unix_ms(info.updated)).bind(summary).bind(root);
        self.commit(pool, [row, columns].into_iter().chain(inserts).collect()).await.inspect_err(|_| {
            let mut state = self.state();
            let undone = std::mem::take(&mut *state);
            (1..=before).for_each(|position| state.apply(undone.event(position).clone()));
        })
    }

    async fn commit(&self, pool: &AnyPool, queries: Vec<Query<'_, Any, AnyArguments>>) -> Result<()> {
        let mut transaction = pool.begin().await?;
        if let Some(claim) = self.claim.get() {
            claim.fence(&mut transaction).await?;
        }
        for query in queries {
            query.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Makes notes of a build's or a restore's steps.
    pub(crate) fn reporter(self: &Arc<Self>) -> Reporter {
        let (log, (sender, mut texts)) = (Arc::clone(self), mpsc::channel::<String>(QUEUED_NOTES));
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
    pub(crate) fn show(&self, activity: Activity) {
        _ = self.feed.send(Signal::Activity(activity));
    }

    /// Waits until `holds` for a state that is in the database.
    pub(crate) async fn wait_until(&self, holds: impl Fn(&State) -> bool) {
        let mut signals = self.feed.subscribe();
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
        let query = sqlx::query(
            "INSERT INTO artifacts (session, name, bytes) VALUES ($1, $2, $3)
             ON CONFLICT (session, name) DO UPDATE SET bytes = $3",
        );
        query.bind(self.id.to_string()).bind(name).bind(bytes).execute(self.pool().await?).await?;
        Ok(())
    }

    pub(crate) async fn artifact(&self, name: &str) -> Result<Vec<u8>> {
        let query = sqlx::query_scalar("SELECT bytes FROM artifacts WHERE session = $1 AND name = $2");
        let bytes = query.bind(self.id.to_string()).bind(name).fetch_optional(self.pool().await?).await?;
        bytes.ok_or_else(|| Error::Missing(format!("artifact `{name}` in {}", self.id)))
    }

    async fn pool(&self) -> Result<&AnyPool> {
        Ok(self.runtime.database().pool().await?)
    }
}

/// The JSON of up to `limit` events after position `after`.
pub(crate) async fn read(pool: &AnyPool, id: SessionId, after: u64, limit: i64) -> Result<Vec<String>> {
    let query =
        sqlx::query_scalar("SELECT body FROM events WHERE session = $1 AND seq > $2 ORDER BY seq LIMIT $3");
    Ok(query
        .bind(id.to_string())
        .bind(i64::try_from(after).unwrap_or(i64::MAX))
        .bind(limit)
        .fetch_all(pool)
        .await?)
}
