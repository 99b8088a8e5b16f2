//! Which host has each unit of work.
//!
//! A claim lasts while anything in this process holds it, and until another host finds this one lost. Nothing rests on
//! noticing that in time: a write [checks](Claim::fence) the claim in its own transaction.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use sqlx::{AnyConnection, AnyPool};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::{Error, Fleet, Result, Turns, joined, lock, to_the_end};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// This host's right to a unit. All its holders in this process share it.
#[derive(Clone)]
pub struct Claim(Arc<Held>);

struct Held {
    unit: String,
    token: i64,
    lost: CancellationToken,
    is_leaving: watch::Sender<bool>,
    dropped: Arc<Notify>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.dropped.notify_one();
    }
}

/// Who has a unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// This host.
    Live(String),
    /// This host had it, and is lost.
    Lost(String),
    /// Nobody. This host had it last, if any is remembered.
    Free(Option<String>),
}

impl Holder {
    /// From a claim's row.
    pub(crate) fn of(host: Option<String>, is_free: bool, is_lost: bool) -> Self {
        match host {
            Some(host) if !is_free && is_lost => Self::Lost(host),
            Some(host) if !is_free => Self::Live(host),
            last => Self::Free(last),
        }
    }
}

pub(crate) struct Claims {
    /// By unit, each with its token.
    own: Mutex<HashMap<String, (i64, Weak<Held>)>>,
    turns: Turns<String>,
    dropped: Arc<Notify>,
}

impl Claims {
    /// It starts with those of the last daemon, which are released unless they are [taken up](Fleet::held) in time.
    pub(crate) async fn of(pool: &AnyPool, host: &str) -> Result<Self> {
        let query = sqlx::query_as("SELECT unit, token FROM claims WHERE host = $1 AND token IS NOT NULL");
        let rows: Vec<(String, i64)> = query.bind(host).fetch_all(pool).await?;
        let own = rows.into_iter().map(|(unit, token)| (unit, (token, Weak::new()))).collect();
        Ok(Self { own: Mutex::new(own), turns: Turns::default(), dropped: Arc::default() })
    }

    fn hold(&self, unit: &str, token: i64) -> Arc<Held> {
        Arc::new(Held {
            unit: unit.to_owned(),
            token,
            lost: CancellationToken::new(),
            is_leaving: watch::Sender::default(),
            dropped: Arc::clone(&self.dropped),
        })
    }
}

impl Claim {
    /// What it is for.
    pub fn unit(&self) -> &str {
        &self.0.unit
    }

    /// Cancelled once it is known to be lost.
    pub fn lost(&self) -> &CancellationToken {
        &self.0.lost
    }

    /// Says that this host is handing the unit over, or no longer is. Its holders start nothing meanwhile.
    pub fn set_leaving(&self, is_leaving: bool) {
        self.0.is_leaving.send_replace(is_leaving);
    }

    /// What was last [said](Self::set_leaving).
    pub fn is_leaving(&self) -> bool {
        *self.0.is_leaving.borrow()
    }

    /// Waits until it is lost or leaving.
    pub async fn ending(&self) {
        self.0
            .lost
            .run_until_cancelled(self.0.is_leaving.subscribe().wait_for(|is_leaving| *is_leaving))
            .await;
    }

    /// Fails unless the claim holds, and keeps it from being taken until `transaction` ends.
    pub async fn fence(&self, transaction: &mut AnyConnection) -> Result<()> {
        let query = sqlx::query("SELECT 1 FROM claims WHERE token = $1 FOR SHARE").bind(self.0.token);
        if self.0.lost.is_cancelled() || query.fetch_optional(transaction).await?.is_none() {
            self.0.lost.cancel();
            return Err(Error::Moved(self.0.unit.clone()));
        }
        Ok(())
    }
}

impl Fleet {
    /// The claim on `unit`, if this host has it as far as it knows.
    pub fn held(&self, unit: &str) -> Option<Claim> {
        let mut own = lock(&self.claims.own);
        let (token, weak) = own.get_mut(unit)?;
        let held = weak.upgrade().unwrap_or_else(|| self.claims.hold(unit, *token));
        *weak = Arc::downgrade(&held);
        (!held.lost.is_cancelled()).then_some(Claim(held))
    }

    /// Takes a unit that is free, or whose host is lost. Otherwise it fails with [`Error::Elsewhere`].
    pub async fn claim(self: &Arc<Self>, unit: &str) -> Result<Claim> {
        if let Some(claim) = self.held(unit) {
            return Ok(claim);
        }
        let (fleet, unit) = (Arc::clone(self), unit.to_owned());
        to_the_end(async move {
            let _turn = fleet.claims.turns.take(unit.clone()).await;
            loop {
                if let Some(claim) = fleet.held(&unit) {
                    return Ok(claim);
                }
                let query = sqlx::query_scalar(
                    "INSERT INTO claims (unit, host, token, changed_ms, owes_turn)
                     VALUES ($1, $2, nextval('claim_tokens'), now_ms(), EXISTS (SELECT FROM sessions WHERE id = $1 AND state = 'working'))
                     ON CONFLICT (unit) DO UPDATE
                     SET host = $2, token = excluded.token, changed_ms = excluded.changed_ms, owes_turn = excluded.owes_turn
                     WHERE claims.token IS NULL OR claims.host = $2 OR is_lost(claims.host, $2) RETURNING token",
                );
                if let Some(token) = query.bind(&unit).bind(&fleet.host).fetch_all(fleet.pool()?).await?.pop() {
                    let held = fleet.claims.hold(&unit, token);
                    lock(&fleet.claims.own).insert(unit, (token, Arc::downgrade(&held)));
                    return Ok(Claim(held));
                } else if let Holder::Live(host) = fleet.holder(&unit).await? {
                    return Err(Error::Elsewhere { unit, host });
                }
            }
        })
        .await
    }

    /// Waits for a unit that serves as a lock between hosts. `waiting` is called first if another has it.
    pub async fn wait_for(self: &Arc<Self>, unit: &str, waiting: impl FnOnce()) -> Result<Claim> {
        let mut waiting = Some(waiting);
        loop {
            match self.claim(unit).await {
                Err(Error::Elsewhere { .. }) => waiting.take().into_iter().for_each(|waiting| waiting()),
                claimed => return claimed,
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Who has a unit.
    pub async fn holder(&self, unit: &str) -> Result<Holder> {
        let query =
            sqlx::query_as("SELECT host, token IS NULL, is_lost(host, $2) FROM claims WHERE unit = $1");
        let row = query.bind(unit).bind(&self.host).fetch_optional(self.pool()?).await?;
        let (host, is_free, is_lost) = row.unwrap_or_default();
        Ok(Holder::of(host, is_free, is_lost))
    }

    /// Frees a unit now. Whoever still holds the claim finds it lost.
    pub async fn give_up(&self, claim: &Claim) -> Result<()> {
        claim.0.lost.cancel();
        lock(&self.claims.own).retain(|_, (token, _)| *token != claim.0.token);
        self.release([claim.0.token]).await
    }

    /// Frees the units that nothing holds any more, without waiting for the next heartbeat.
    pub async fn release_dropped(&self) -> Result<()> {
        let dropped: Vec<_> =
            lock(&self.claims.own).extract_if(|_, (_, held)| held.strong_count() == 0).collect();
        self.release(dropped.into_iter().map(|(_, (token, _))| token)).await
    }

    /// The sessions in the middle of a turn that no live host goes on with, but for children, which their parents see to.
    pub async fn orphaned_sessions(&self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM sessions LEFT JOIN claims ON unit = id
             WHERE state = 'working' AND root IS NULL AND (token IS NULL OR owes_turn OR is_lost(host, $1))",
        );
        Ok(query.bind(&self.host).fetch_all(self.pool()?).await?)
    }

    /// Says that this host has seen to a session that was [orphaned](Self::orphaned_sessions).
    pub async fn mark_rescued(&self, session: &str) -> Result<()> {
        let query = sqlx::query("UPDATE claims SET owes_turn = FALSE WHERE unit = $1 AND host = $2");
        query.bind(session).bind(&self.host).execute(self.pool()?).await?;
        Ok(())
    }

    /// The units that this host has, as far as it knows.
    pub fn units(&self) -> Vec<String> {
        lock(&self.claims.own).keys().cloned().collect()
    }

    async fn release(&self, tokens: impl IntoIterator<Item = i64>) -> Result<()> {
        let tokens = joined(tokens);
        if !tokens.is_empty() {
            let query = sqlx::query(
                "UPDATE claims SET token = NULL, changed_ms = now_ms() WHERE token = ANY (string_to_array($1, ',')::BIGINT[])",
            );
            query.bind(tokens).execute(self.pool()?).await?;
        }
        Ok(())
    }

    pub(crate) async fn keep_claims_true(&self, interval: Duration) {
        let (mut strays, mut ticks) = (HashSet::new(), tokio::time::interval(interval));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_due = tokio::select! {
                _ = ticks.tick() => true,
                () = self.claims.dropped.notified() => false,
            };
            let work = async {
                self.release_dropped().await?;
                if is_due { self.compare(&mut strays).await } else { Ok(()) }
            };
            // The heartbeat reports an outage, and what is not released now is a stray later.
            _ = tokio::time::timeout(crate::link::PATIENCE, work).await;
        }
    }

    /// Finds the claims that are lost. A row that has no claim here twice in a row is released: its answer was lost.
    async fn compare(&self, strays: &mut HashSet<i64>) -> Result<()> {
        let believed: HashSet<i64> = lock(&self.claims.own).values().map(|(token, _)| *token).collect();
        let query = sqlx::query_scalar("SELECT token FROM claims WHERE host = $1 AND token IS NOT NULL");
        let mut rows: HashSet<i64> =
            query.bind(&self.host).fetch_all(self.pool()?).await?.into_iter().collect();
        lock(&self.claims.own).retain(|unit, (token, held)| {
            let is_lost = !rows.remove(token) && believed.contains(token);
            if let Some(held) = held.upgrade().filter(|_| is_lost) {
                tracing::warn!("another host has taken {unit}");
                held.lost.cancel();
            }
            !is_lost
        });
        let earlier = std::mem::replace(strays, rows);
        self.release(earlier.intersection(strays).copied().collect::<Vec<_>>()).await
    }
}
