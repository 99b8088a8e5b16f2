//! The daemon as a member of a fleet: finding the host for each call, and the work that comes with membership.

pub(crate) mod draining;
pub(crate) mod duties;
pub(crate) mod entering;
mod errands;
pub(crate) mod joining;
mod mirror;
mod peers;
mod placement;
pub(crate) mod routing;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use bytesize::ByteSize;
use rewarm_fleet::{Claim, Fleet};
use serde::Deserialize;
use tokio::sync::Notify;

pub(crate) use self::errands::{Errand, run_errand};
pub(crate) use self::peers::{Peers, Relayed};
use crate::api::{Context, Duty, EngineChoice};
use crate::state::State;
use crate::{Code, Failure};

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

pub(crate) struct Member {
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) peers: Peers,
    /// By `host drain`, until that is undone or the daemon restarts.
    is_drained: AtomicBool,
    /// Every mirrored record up to this is applied.
    revision: AtomicI64,
    /// Has the report sent now.
    news: Notify,
    draining: tokio::sync::Mutex<()>,
}

impl Member {
    pub(crate) fn new(fleet: Arc<Fleet>, peers: Peers) -> Self {
        let (is_drained, revision, news, draining) = Default::default();
        Self { fleet, peers, is_drained, revision, news, draining }
    }
}

impl State {
    pub(crate) fn member(&self) -> Result<&Member, Failure> {
        let single = "this host is in no fleet: `database_url` and `remote` in config.toml make it a member";
        self.member.as_ref().ok_or_else(|| Failure::new(Code::WrongState, single))
    }

    pub(crate) fn duty(&self) -> Duty {
        let is_drained = self.member.as_ref().is_some_and(|member| member.is_drained.load(Ordering::SeqCst));
        if self.stopping.is_cancelled() {
            Duty::Stopped
        } else if is_drained || self.is_draining.load(Ordering::SeqCst) {
            Duty::Draining
        } else {
            Duty::Ready
        }
    }

    /// Settings that may be from another host, whose paths and keys mean nothing here.
    pub(crate) fn localized(&self, theirs: Context) -> Context {
        let ours = &self.options.context;
        let engine = if theirs.engine == EngineChoice::Auto { ours.engine } else { theirs.engine };
        if self.member.is_some() {
            Context { engine, allow: theirs.allow, asker: theirs.asker, ..ours.clone() }
        } else {
            theirs
        }
    }

    /// In a fleet, keeps other hosts from what this process has its own lock on.
    pub(crate) async fn exclude_peers(&self, unit: &str) -> Result<Option<Claim>, Failure> {
        match &self.member {
            Some(member) => Ok(Some(member.fleet.wait_for(unit, || {}).await?)),
            None => Ok(None),
        }
    }
}
