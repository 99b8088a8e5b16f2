//! What a session's writer tells its followers, and the texts that are on their way to the log.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use rewarm_machine::lock;
use rewarm_types::SessionId;
use rewarm_types::session::{Activity, ActivityKind};
use tokio::sync::broadcast;

const QUEUED_SIGNALS: usize = 256;
/// Of a command's output that is longer than this, a late follower gets the end.
const KEPT_OUTPUT_BYTES: usize = 64 << 10;
/// The same for a reply or its thinking, which a model's limit on output keeps far shorter.
const KEPT_REPLY_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) enum Signal {
    Appended,
    Activity(ActivityKind, Activity),
}

/// The texts that are on their way, each as one piece, in the order in which they began.
pub(crate) type Unlogged = Vec<(ActivityKind, Activity)>;

/// One session's channel.
pub(crate) struct Feed {
    signals: broadcast::Sender<Signal>,
    /// Locked while a piece is sent, so that a new follower gets each piece exactly once.
    unlogged: Mutex<Unlogged>,
}

impl Feed {
    fn new() -> Self {
        Self { signals: broadcast::Sender::new(QUEUED_SIGNALS), unlogged: Mutex::default() }
    }

    /// The texts so far, and the signals from now on.
    pub(crate) fn subscribe(&self) -> (Unlogged, broadcast::Receiver<Signal>) {
        let unlogged = lock(&self.unlogged);
        (unlogged.clone(), self.signals.subscribe())
    }

    pub(crate) fn announce_events(&self) {
        _ = self.signals.send(Signal::Appended);
    }

    pub(crate) fn show(&self, kind: ActivityKind, piece: Activity) {
        let mut unlogged = lock(&self.unlogged);
        match unlogged.iter_mut().find(|(each, _)| *each == kind) {
            Some((_, whole)) if whole.offset + whole.text.len() == piece.offset => {
                whole.text += &piece.text;
                let limit = if kind == ActivityKind::Printing { KEPT_OUTPUT_BYTES } else { KEPT_REPLY_BYTES };
                let surplus = whole.text.ceil_char_boundary(whole.text.len().saturating_sub(limit));
                whole.text.drain(..surplus);
                whole.offset += surplus;
            }
            Some((_, whole)) => whole.clone_from(&piece),
            None => unlogged.push((kind, piece.clone())),
        }
        _ = self.signals.send(Signal::Activity(kind, piece));
    }

    /// What has been shown of a text that is on its way.
    pub(crate) fn so_far(&self, kind: ActivityKind) -> String {
        let unlogged = lock(&self.unlogged);
        unlogged
            .iter()
            .find(|(each, _)| *each == kind)
            .map(|(_, whole)| whole.text.clone())
            .unwrap_or_default()
    }

    /// Forgets the texts that were on their way, since the log now has them.
    pub(crate) fn clear(&self) {
        lock(&self.unlogged).clear();
    }
}

/// The feed of each session that someone writes or follows.
#[derive(Default)]
pub(crate) struct Feeds(Mutex<HashMap<SessionId, Weak<Feed>>>);

impl Feeds {
    pub(crate) fn of(&self, id: SessionId) -> Arc<Feed> {
        let mut feeds = lock(&self.0);
        feeds.retain(|_, feed| feed.strong_count() > 0);
        let feed = feeds.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Feed::new()));
        feeds.insert(id, Arc::downgrade(&feed));
        feed
    }

    /// A session's feed, if anyone has it.
    pub(crate) fn existing(&self, id: SessionId) -> Option<Arc<Feed>> {
        lock(&self.0).get(&id)?.upgrade()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Feed>> {
        lock(&self.0).values().filter_map(Weak::upgrade).collect()
    }
}
