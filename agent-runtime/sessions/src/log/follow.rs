//! Following a log from a cursor. A follower that falls behind reads on from the database, so it misses no event
//! and holds up nobody.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::broadcast;

use super::store::read;
use crate::{Error, Result, SessionId, SessionState, Sessions};

const QUEUED_SIGNALS: usize = 256;
/// In a fleet a session may move, and its new host signals nothing here.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const PAGE_EVENTS: i64 = 1000;

/// A piece of a reply that is on its way. It is not logged, and a slow follower may miss it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// The log's length when the reply was asked for.
    pub after: u64,
    /// Where in the reply's text it starts, in bytes. A new attempt starts at 0 again.
    pub offset: usize,
    /// The text.
    pub text: String,
}

#[derive(Clone)]
pub(crate) enum Signal {
    Appended,
    Activity(Activity),
}

/// The channel of each session that someone writes or follows.
#[derive(Default)]
pub(crate) struct Feeds(Mutex<HashMap<SessionId, Weak<broadcast::Sender<Signal>>>>);

impl Feeds {
    pub(crate) fn of(&self, id: SessionId) -> Arc<broadcast::Sender<Signal>> {
        let mut feeds = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        feeds.retain(|_, feed| feed.strong_count() > 0);
        let feed = feeds
            .get(&id)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Arc::new(broadcast::Sender::new(QUEUED_SIGNALS)));
        feeds.insert(id, Arc::downgrade(&feed));
        feed
    }
}

/// What a follower gets next.
pub enum Update {
    /// [`Event`](crate::Event)s, as JSON.
    Events(Vec<Box<RawValue>>),
    /// More of a reply.
    Activity(Activity),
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
    _feed: Arc<broadcast::Sender<Signal>>,
}

impl Sessions {
    /// Follows a session's events after position `after`.
    pub fn follow(self: &Arc<Self>, id: SessionId, after: u64) -> Follower {
        let _feed = self.feeds.of(id);
        Follower {
            sessions: Arc::clone(self),
            id,
            cursor: after,
            is_behind: true,
            signals: _feed.subscribe(),
            _feed,
        }
    }

    /// Up to a thousand [`Event`](crate::Event)s after position `after`, as JSON.
    pub async fn events(&self, id: SessionId, after: u64) -> Result<Vec<Box<RawValue>>> {
        let bodies = read(self.pool().await?, id, after, PAGE_EVENTS).await?;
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
            let patience =
                if self.sessions.runtime.fleet().is_some() { POLL_INTERVAL } else { Duration::MAX };
            match tokio::time::timeout(patience, self.signals.recv()).await {
                Ok(Ok(Signal::Activity(activity))) => return Ok(Update::Activity(activity)),
                Ok(Ok(Signal::Appended) | Err(_)) => self.is_behind = true,
                Err(_) => {
                    self.is_behind = self
                        .sessions
                        .events(self.id, self.cursor)
                        .await
                        .is_ok_and(|events| !events.is_empty())
                }
            }
        }
    }
}
