//! Following a log from a cursor. A follower that falls behind reads on from the database, so it misses no event
//! and holds up nobody.

use std::sync::Arc;

use rewarm_records::Change;
use rewarm_types::SessionId;
use rewarm_types::session::{Activity, ActivityKind, SessionState};
use serde_json::value::RawValue;
use tokio::sync::broadcast;

use super::feed::{Feed, Signal, Unlogged};
use crate::{Error, Result, Sessions};

const PAGE_EVENTS: u64 = 1000;

/// What a follower gets next.
pub enum Update {
    /// [`Event`](rewarm_types::session::Event)s, as JSON.
    Events(Vec<Box<RawValue>>),
    /// More of a reply, of the thinking before it, or of a command's output.
    Activity(ActivityKind, Activity),
    /// It has had every event, and no prompt is left to work on. This comes once each time.
    AtRest,
}

/// A cursor in a session's log.
pub struct Follower {
    sessions: Arc<Sessions>,
    id: SessionId,
    cursor: u64,
    is_behind: bool,
    signals: broadcast::Receiver<Signal>,
    /// What was on its way before `signals` began. It is passed on after the events.
    missed: Unlogged,
    feed: Arc<Feed>,
}

impl Sessions {
    /// Follows a session's events after position `after`.
    pub fn follow(self: &Arc<Self>, id: SessionId, after: u64) -> Follower {
        let feed = self.feeds.of(id);
        let (missed, signals) = feed.subscribe();
        Follower { sessions: Arc::clone(self), id, cursor: after, is_behind: true, signals, missed, feed }
    }

    /// Wakes the followers of the sessions that other hosts write, or that are removed. It never returns.
    pub(crate) async fn relay_changes(self: Arc<Self>) {
        let mut changes = self.records().subscribe();
        loop {
            let feeds = match changes.next().await {
                Change::Session(id) if !self.is_written_here(id) => Vec::from_iter(self.feeds.existing(id)),
                Change::Missed => self.feeds.all(),
                _ => continue,
            };
            feeds.iter().for_each(|feed| feed.announce_events());
        }
    }

    /// Up to a thousand [`Event`](rewarm_types::session::Event)s after position `after`, as JSON.
    pub async fn events(&self, id: SessionId, after: u64) -> Result<Vec<Box<RawValue>>> {
        let bodies = self.records().events(id, after, PAGE_EVENTS).await?;
        if bodies.is_empty() {
            self.show(id).await?;
        }
        bodies.into_iter().map(|body| RawValue::from_string(body).map_err(Error::Record)).collect()
    }
}

impl Follower {
    /// Waits for news.
    pub async fn next(&mut self) -> Result<Update> {
        loop {
            if self.is_behind {
                // The state is read first, so that no event from before it is missed.
                let is_working = self.sessions.show(self.id).await?.state == SessionState::Working;
                let events = self.sessions.events(self.id, self.cursor).await?;
                if !events.is_empty() {
                    self.cursor += events.len() as u64;
                    return Ok(Update::Events(events));
                }
                self.is_behind = false;
                if !is_working {
                    return Ok(Update::AtRest);
                }
            }
            if !self.missed.is_empty() {
                let (kind, so_far) = self.missed.remove(0);
                return Ok(Update::Activity(kind, so_far));
            }
            match self.signals.recv().await {
                Ok(Signal::Activity(kind, activity)) => return Ok(Update::Activity(kind, activity)),
                Ok(Signal::Appended) => self.is_behind = true,
                Err(_) => {
                    (self.missed, self.signals) = self.feed.subscribe();
                    self.is_behind = true;
                }
            }
        }
    }
}
