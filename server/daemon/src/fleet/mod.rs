//! The daemon as a member of a fleet: finding the host for each call, and the work that comes with membership.

pub(crate) mod chores;
mod draining;
pub(crate) mod entering;
mod following;
pub(crate) mod joining;
pub(crate) mod leading;
mod peers;
mod placement;
mod reporting;
pub(crate) mod routing;
mod tasks;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use bytesize::ByteSize;
use rewarm_api::{Code, Context, EngineChoice, HostState};
use rewarm_fleet::Membership;
use serde::Deserialize;

pub(crate) use self::peers::{Peers, Relayed};
pub use self::tasks::PeerTask;
use crate::state::State;
use crate::{Error, Result};

/// `[fleet]`
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Rules {
    /// Where peers connect. An unspecified address is the one that leads to the database.
    address: SocketAddr,
    #[serde(with = "humantime_serde")]
    pub(crate) host_timeout: Duration,
    prefetch: Prefetch,
    pub(crate) store_size: ByteSize,
    #[serde(with = "humantime_serde")]
    pub(crate) collect_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) keep_deleted: Duration,
}

/// Which images a host fetches before they become current.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Prefetch {
    All,
    /// Those whose current generation it has ready.
    Used,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            address: ([0, 0, 0, 0], 0).into(),
            host_timeout: Duration::from_secs(15),
            prefetch: Prefetch::All,
            store_size: ByteSize::gib(64),
            collect_every: Duration::from_mins(30),
            keep_deleted: Duration::from_hours(24),
        }
    }
}

/// What the daemon has only as a host among others.
pub(crate) struct Peering {
    pub(crate) membership: Arc<Membership>,
    pub(crate) peers: Peers,
    /// Set by `host drain`, until that is undone or the daemon restarts.
    is_drained: AtomicBool,
    /// Every write to the names up to this revision has been taken up.
    revision: AtomicI64,
    /// Set by a collection, until the objects that it has freed here are unpinned.
    pub(crate) owes_unpinning: AtomicBool,
    /// Locked during a drain.
    draining: tokio::sync::Mutex<()>,
}

impl Peering {
    fn new(membership: Arc<Membership>, peers: Peers) -> Self {
        Self {
            membership,
            peers,
            is_drained: AtomicBool::new(false),
            revision: AtomicI64::new(0),
            owes_unpinning: AtomicBool::new(true),
            draining: tokio::sync::Mutex::default(),
        }
    }
}

impl State {
    pub(crate) fn peering(&self) -> Result<&Peering> {
        let single = "this host is in no fleet: `database_url` and `remote` in config.toml make it a member";
        self.peering.as_ref().ok_or_else(|| Error::new(Code::WrongState, single))
    }

    pub(crate) fn host_state(&self) -> HostState {
        let is_drained =
            self.peering.as_ref().is_some_and(|peering| peering.is_drained.load(Ordering::SeqCst));
        if self.stopping.is_cancelled() {
            HostState::Stopped
        } else if is_drained || self.life.is_draining.load(Ordering::SeqCst) {
            HostState::Draining
        } else {
            HostState::Ready
        }
    }

    /// Settings that may be from another host, whose paths and keys mean nothing here.
    pub(crate) fn localized(&self, theirs: Context) -> Context {
        let ours = &self.options.context;
        let engine = if theirs.engine == EngineChoice::Auto { ours.engine } else { theirs.engine };
        if self.peering.is_some() {
            Context { engine, allow: theirs.allow, asker: theirs.asker, ..ours.clone() }
        } else {
            theirs
        }
    }
}
