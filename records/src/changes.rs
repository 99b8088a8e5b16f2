//! The change feed. Whoever would otherwise poll waits on it, and then reads what is there now.
//!
//! A write announces itself in its own process. In a fleet, PostgreSQL's triggers announce it to every host too.
//! What only clients wait for needs no trigger: [`Records::publish`] its [`Topic`].

use rewarm_types::{SessionId, Topic};
use tokio::sync::broadcast::{self, error::TryRecvError};

use crate::sql::sql;
use crate::{Records, Result, Unit};

/// How far a subscriber may fall behind before it gets [`Change::Missed`].
pub(crate) const QUEUED_CHANGES: usize = 1024;

/// What has changed. It may come more than once for one write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A disk, an image or a schedule.
    Names,
    /// A session has new events, or is gone.
    Session(SessionId),
    /// A token was revoked.
    Tokens,
    /// A webhook has arrived.
    Deliveries,
    /// An automation has a new run.
    Runs,
    /// A thread or a pull request now follows a session.
    Threads,
    /// A sandbox has a new timeout.
    Sandboxes,
    /// An object in the bucket was found damaged.
    Damage,
    /// A claim was released or lost, or was taken in the middle of a turn.
    Claim(Unit),
    /// A host has begun or ceased to take work, or has caught up with the names.
    Hosts,
    /// A host is lost or forgotten, so its claims can be taken.
    HostLost,
    /// A VM on this host has started, ended or got a new lease.
    Vms,
    /// This host's settings.
    Settings,
    /// This host has changed something that clients show.
    Published(Topic),
    /// A host of the fleet has, perhaps this one.
    Relayed(Topic),
    /// Anything may have changed: the subscriber fell behind, or PostgreSQL was away.
    Missed,
}

impl Change {
    /// Reads what a trigger sent. A later version's triggers may send other kinds.
    pub(crate) fn parse(payload: &str) -> Option<Self> {
        let (kind, subject) = payload.split_once(' ').unwrap_or((payload, ""));
        Some(match kind {
            "names" => Self::Names,
            "session" => Self::Session(subject.parse().ok()?),
            "tokens" => Self::Tokens,
            "deliveries" => Self::Deliveries,
            "runs" => Self::Runs,
            "threads" => Self::Threads,
            "sandboxes" => Self::Sandboxes,
            "damage" => Self::Damage,
            "claim" => Self::Claim(subject.parse().ok()?),
            "hosts" => Self::Hosts,
            "lost" => Self::HostLost,
            "topic" => Self::Relayed(serde_json::from_str(subject).ok()?),
            _ => return None,
        })
    }
}

/// A subscription. Take it before the first read, so that no change falls between the two.
pub struct Changes(broadcast::Receiver<Change>);

impl Changes {
    /// The next change. Safe to cancel.
    pub async fn next(&mut self) -> Change {
        match self.0.recv().await {
            Ok(change) => change,
            Err(broadcast::error::RecvError::Lagged(_)) => Change::Missed,
            Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
        }
    }

    /// Waits for a change that is `wanted`, or for [`Change::Missed`]. It passes over all that are queued behind that
    /// one, since the caller's next read covers them. Safe to cancel.
    pub async fn wait_for(&mut self, wanted: impl Fn(&Change) -> bool) {
        loop {
            let change = self.next().await;
            if change == Change::Missed || wanted(&change) {
                while matches!(self.0.try_recv(), Ok(_) | Err(TryRecvError::Lagged(_))) {}
                return;
            }
        }
    }
}

impl Records {
    /// Follows the changes from now on.
    pub fn subscribe(&self) -> Changes {
        Changes(self.changes.subscribe())
    }

    /// Tells this process's subscribers.
    pub fn announce(&self, change: Change) {
        _ = self.changes.send(change);
    }

    /// Tells the clients that follow the API's change feed, on every host. Call it once the change can be read.
    pub fn publish(&self, topic: Topic) {
        self.announce(Change::Published(topic));
    }

    /// Passes a topic that was published here on to all hosts.
    pub async fn relay(&self, topic: Topic) -> Result<()> {
        self.notify_fleet(format!("topic {}", serde_json::json!(topic))).await
    }

    /// Announces a change to a session that is not an event, and that no trigger announces.
    pub(crate) async fn announce_session(&self, session: SessionId) -> Result<()> {
        self.announce(Change::Session(session));
        self.notify_fleet(format!("session {session}")).await
    }

    async fn notify_fleet(&self, payload: String) -> Result<()> {
        if self.postgres().is_some() {
            // The driver cannot read the function's own result, which has the type `void`.
            sql!("SELECT 1 FROM pg_notify('rewarm', $1)", payload).run(self.pool()?).await?;
        }
        Ok(())
    }
}
