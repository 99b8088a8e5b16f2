//! Whose each VM, snapshot and session is. Something with no owner is for admins alone.

use std::fmt;

use rewarm_types::{SessionId, SnapshotId, User, VmId};

use crate::sql::sql;
use crate::{Records, Result, Topic};

/// Something that can be owned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owned {
    /// A leased VM.
    Vm(VmId),
    /// A snapshot.
    Snapshot(SnapshotId),
    /// A session. A child goes with its oldest ancestor.
    Session(SessionId),
}

/// The kinds of [`Owned`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it")]
pub enum OwnedKind {
    Vm,
    Snapshot,
    Session,
}

/// Who may use a session.
pub struct Ownership {
    /// The session whose owner this is: its oldest ancestor, or else itself.
    pub root: SessionId,
    /// Its owner.
    pub owner: Option<User>,
    /// Whether others who may use its repository can join it.
    pub is_shared: bool,
}

impl Owned {
    fn table(self) -> &'static str {
        match self {
            Self::Vm(_) => "leased_vms",
            Self::Snapshot(_) => "snapshots",
            Self::Session(_) => "sessions",
        }
    }
}

impl fmt::Display for Owned {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vm(id) => id.fmt(formatter),
            Self::Snapshot(id) => id.fmt(formatter),
            Self::Session(id) => id.fmt(formatter),
        }
    }
}

impl Records {
    /// `None` if it has none, or does not exist. For a session that may be a child, see [`Self::ownership`].
    pub async fn owner(&self, object: Owned) -> Result<Option<User>> {
        let text = format!("SELECT owner FROM {} WHERE id = $1 AND owner IS NOT NULL", object.table());
        sql!(text, object.to_string()).find(self.pool()?).await
    }

    /// Gives something that was just made its owner.
    pub async fn set_owner(&self, object: Owned, owner: &User) -> Result<()> {
        let text = format!("UPDATE {} SET owner = $2 WHERE id = $1", object.table());
        sql!(text, object.to_string(), owner).run(self.pool()?).await?;
        self.publish(Topic::Vms);
        Ok(())
    }

    /// `None` if there is no such session.
    pub async fn ownership(&self, session: SessionId) -> Result<Option<Ownership>> {
        let text = "SELECT id, owner, is_shared FROM sessions WHERE id = (SELECT COALESCE(root, id) FROM sessions WHERE id = $1)";
        let row = sql!(text, session).find(self.pool()?).await?;
        Ok(row.map(|(root, owner, is_shared)| Ownership { root, owner, is_shared }))
    }

    /// Gives a session its owner and its sharing, unless it has an owner already. So it may be repeated.
    pub async fn adopt_session(&self, session: SessionId, owner: &User, is_shared: bool) -> Result<()> {
        let text = "UPDATE sessions SET owner = $2, is_shared = $3 WHERE id = $1 AND owner IS NULL";
        self.write(sql!(text, session, owner, is_shared)).await?;
        self.announce_session(session).await
    }

    /// Shares a session, or makes it private. `root` is not a child.
    pub async fn set_shared(&self, root: SessionId, is_shared: bool) -> Result<()> {
        self.write(sql!("UPDATE sessions SET is_shared = $2 WHERE id = $1", root, is_shared)).await?;
        self.publish(Topic::Sessions);
        Ok(())
    }

    /// How many count against a user's quota. Closed sessions do not.
    pub async fn count_owned(&self, kind: OwnedKind, owner: &User) -> Result<usize> {
        let text = match kind {
            OwnedKind::Vm => "SELECT COUNT(*) FROM leased_vms WHERE owner = $1",
            OwnedKind::Snapshot => "SELECT COUNT(*) FROM snapshots WHERE owner = $1",
            OwnedKind::Session => "SELECT COUNT(*) FROM sessions WHERE owner = $1 AND state <> 'closed'",
        };
        sql!(text, owner).one(self.pool()?).await
    }
}
