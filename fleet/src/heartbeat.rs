//! Heartbeats. They are an idle host's only round trips to PostgreSQL, and tell it which claims and hosts are lost.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rewarm_records::{Beat, Change, Heartbeat, Listener, Report};
use tokio::sync::watch;

use crate::{Membership, Result};

/// A short `host_timeout` has five heartbeats in it all the same.
const INTERVAL: Duration = Duration::from_secs(2);
/// How soon a heartbeat that failed is sent again.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How long a release may take. One that is given up shows as a stray claim later.
const RELEASE_LIMIT: Duration = Duration::from_secs(5);

impl Membership {
    /// Has the next heartbeat say this. A change of state or revision goes out at once.
    pub fn set_report(&self, report: Report) {
        self.report.send_if_modified(|last| {
            let is_news = last
                .as_ref()
                .is_none_or(|last| (last.state, last.revision) != (report.state, report.revision));
            *last = Some(report);
            is_news
        });
    }

    /// Sends one heartbeat now.
    pub async fn announce(&self) -> Result<()> {
        Ok(self.records.beat(&self.next_beat()).await?)
    }

    fn next_beat(&self) -> Beat {
        Beat { host: self.host, timeout: self.timeout, report: self.report.borrow().clone() }
    }

    /// Sends heartbeats, passes PostgreSQL's changes on, and releases the claims that are dropped. It returns only if the
    /// fleet has forgotten this host.
    pub async fn keep_alive(self: Arc<Self>) {
        let strays = watch::Sender::default();
        tokio::select! {
            () = self.keep_beating(&strays) => {}
            () = self.keep_releasing(strays.subscribe()) => {}
        }
    }

    /// A *stray* is a claim that the database has for this host and this process does not, because the answer to its
    /// taking or its release was lost. One that shows in two heartbeats in a row is sent to `strays`.
    async fn keep_beating(&self, strays: &watch::Sender<Vec<i64>>) {
        let mut listener = Listener::default();
        let mut reports = self.report.subscribe();
        let mut suspects = HashSet::new();
        let mut known_lost = BTreeSet::new();
        let mut suspected_at = tokio::time::Instant::now();
        let interval = INTERVAL.min(self.timeout / 5);
        loop {
            let believed = self.claims.tokens();
            let beat = listener.beat(&self.records, &self.next_beat()).await;
            let pause = if beat.is_ok() { interval } else { RETRY_INTERVAL };
            match beat {
                Ok(None) => return,
                Ok(Some(Heartbeat { tokens, lost_hosts })) => {
                    for unit in self.claims.lose(&(&believed - &tokens)) {
                        tracing::warn!("another host has taken {unit}");
                        self.records.announce(Change::Claim(unit));
                    }
                    // News sends heartbeats in quick succession, and an answer may be on its way for both.
                    if suspected_at.elapsed() >= interval {
                        let unknown = &tokens - &self.claims.tokens();
                        if !unknown.is_disjoint(&suspects) {
                            strays.send_replace(unknown.intersection(&suspects).copied().collect());
                        }
                        suspects = unknown;
                        suspected_at = tokio::time::Instant::now();
                    }
                    if !lost_hosts.is_subset(&known_lost) {
                        self.records.announce(Change::HostLost);
                    }
                    known_lost = lost_hosts;
                }
                // The listener has logged the outage.
                Err(_) => {}
            }
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                _ = reports.changed() => {}
                () = listener.relay_changes(&self.records) => {}
            }
        }
    }

    async fn keep_releasing(&self, mut strays: watch::Receiver<Vec<i64>>) {
        loop {
            _ = tokio::time::timeout(RELEASE_LIMIT, self.release_dropped()).await;
            tokio::select! {
                () = self.claims.dropped.notified() => {}
                _ = strays.changed() => {
                    let tokens = strays.borrow().clone();
                    _ = tokio::time::timeout(RELEASE_LIMIT, self.records.release_claims(&tokens)).await;
                }
            }
        }
    }
}
