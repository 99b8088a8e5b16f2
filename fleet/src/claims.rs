//! Which host has each unit of work.
//!
//! A claim lasts while anything in this process holds it, and until another host finds this one lost. Nothing rests on
//! noticing that in time: a write checks the claim's [fence](Claim::fence) in its own transaction.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rewarm_machine::{Locks, lock, to_the_end};
use rewarm_records::{Change, ClaimRow, Fence, Unit};
use rewarm_types::HostId;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::{Error, Fleet, Membership, Result};

/// How long a wait for a claim goes without news before it asks again.
const RECHECK_INTERVAL: Duration = Duration::from_mins(5);

/// This host's right to a unit. All its holders in this process share it.
#[derive(Clone)]
pub struct Claim(Arc<Held>);

struct Held {
    unit: Unit,
    /// A single host needs none.
    fence: Option<Fence>,
    is_leaving: watch::Sender<bool>,
    dropped: Arc<Notify>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.dropped.notify_one();
    }
}

/// Who has a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// The host that asks.
    Here,
    /// This other host.
    Live(HostId),
    /// This other host had it, and is lost.
    Lost(HostId),
    /// Nobody. This host had it last, if any is remembered.
    Free(Option<HostId>),
}

/// The claims of a host among others.
pub(crate) struct Claims {
    /// Each with its token.
    own: Mutex<HashMap<Unit, (i64, Weak<Held>)>>,
    /// By unit, while the database is asked for it.
    asking: Locks<Unit>,
    pub(crate) dropped: Arc<Notify>,
}

impl Claims {
    /// Starts with the last daemon's claims, which are released unless they are [taken up](Fleet::held) in time.
    pub(crate) fn new(tokens: Vec<(Unit, i64)>) -> Self {
        let own = tokens.into_iter().map(|(unit, token)| (unit, (token, Weak::new()))).collect();
        Self { own: Mutex::new(own), asking: Locks::default(), dropped: Arc::default() }
    }

    fn grant(&self, unit: &Unit, token: i64) -> Claim {
        let fence = Fence { unit: unit.clone(), token, lost: CancellationToken::new() };
        Claim::new(unit, Some(fence), Arc::clone(&self.dropped))
    }

    fn held(&self, unit: &Unit) -> Option<Claim> {
        let mut own = lock(&self.own);
        let (token, weak) = own.get_mut(unit)?;
        let claim = weak.upgrade().map_or_else(|| self.grant(unit, *token), Claim);
        *weak = Arc::downgrade(&claim.0);
        Some(claim).filter(|claim| !claim.is_lost())
    }

    /// The tokens of the claims that this host believes it has.
    pub(crate) fn tokens(&self) -> HashSet<i64> {
        lock(&self.own).values().map(|(token, _)| *token).collect()
    }

    /// Marks the claims with these tokens as lost, and returns their units.
    pub(crate) fn lose(&self, tokens: &HashSet<i64>) -> Vec<Unit> {
        let lost: Vec<_> = lock(&self.own).extract_if(|_, (token, _)| tokens.contains(token)).collect();
        for held in lost.iter().filter_map(|(_, (_, held))| held.upgrade()) {
            held.fence.iter().for_each(|fence| fence.lost.cancel());
        }
        lost.into_iter().map(|(unit, _)| unit).collect()
    }
}

impl Claim {
    fn new(unit: &Unit, fence: Option<Fence>, dropped: Arc<Notify>) -> Self {
        Self(Arc::new(Held { unit: unit.clone(), fence, is_leaving: watch::Sender::default(), dropped }))
    }

    /// What it is for.
    pub fn unit(&self) -> &Unit {
        &self.0.unit
    }

    /// What a write under this claim must show.
    pub fn fence(&self) -> Option<&Fence> {
        self.0.fence.as_ref()
    }

    /// Whether there are other hosts that could take the unit.
    pub fn can_move(&self) -> bool {
        self.0.fence.is_some()
    }

    /// Whether it is known to be another host's now.
    pub fn is_lost(&self) -> bool {
        self.fence().is_some_and(|fence| fence.lost.is_cancelled())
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
        self.wait_until_leaving_is(true).await;
    }

    /// Waits until a claim that is leaving has gone, or stays after all.
    pub async fn settled(&self) {
        self.wait_until_leaving_is(false).await;
    }

    async fn wait_until_leaving_is(&self, wanted: bool) {
        let lost = self.fence().map(|fence| fence.lost.clone()).unwrap_or_default();
        let mut is_leaving = self.0.is_leaving.subscribe();
        lost.run_until_cancelled(is_leaving.wait_for(|is_leaving| *is_leaving == wanted)).await;
    }
}

impl Fleet {
    /// The claim on `unit`, if this host has it as far as it knows. It asks nobody.
    pub fn held(&self, unit: &Unit) -> Option<Claim> {
        match &self.membership {
            Some(membership) => membership.claims.held(unit),
            None => Some(Claim::new(unit, None, Arc::default())),
        }
    }

    /// Takes a unit that is free, or whose host is lost. Otherwise it fails with [`Error::Elsewhere`].
    pub async fn claim(&self, unit: &Unit) -> Result<Claim> {
        if let Some(claim) = self.held(unit) {
            return Ok(claim);
        }
        let membership = self.membership.clone().expect("a single host has every unit");
        let unit = unit.clone();
        to_the_end(async move { membership.ask_for(unit).await }).await
    }

    /// Waits for a unit that serves as a lock between hosts. `waiting` is called first if another has it.
    pub async fn wait_for(&self, unit: &Unit, waiting: impl FnOnce()) -> Result<Claim> {
        let mut changes = self.records.subscribe();
        let mut waiting = Some(waiting);
        loop {
            match self.claim(unit).await {
                Err(Error::Elsewhere { .. }) => waiting.take().into_iter().for_each(|waiting| waiting()),
                claimed => return claimed,
            }
            let may_be_free = |change: &Change| {
                matches!(change, Change::Claim(freed) if freed == unit) || *change == Change::HostLost
            };
            _ = tokio::time::timeout(RECHECK_INTERVAL, changes.wait_for(may_be_free)).await;
        }
    }

    /// Who has each of `units`, in their order.
    pub async fn holders(&self, units: &[Unit]) -> Result<Vec<Holder>> {
        match &self.membership {
            Some(membership) if !units.is_empty() => membership.holders(units).await,
            _ => Ok(vec![Holder::Here; units.len()]),
        }
    }

    /// Who has a unit.
    pub async fn holder(&self, unit: &Unit) -> Result<Holder> {
        Ok(self.holders(std::slice::from_ref(unit)).await?[0])
    }
}

impl Membership {
    async fn ask_for(&self, unit: Unit) -> Result<Claim> {
        let _asking = self.claims.asking.take(unit.clone()).await;
        loop {
            if let Some(claim) = self.claims.held(&unit) {
                return Ok(claim);
            } else if let Some(token) = self.records.claim(&unit, self.host).await? {
                let claim = self.claims.grant(&unit, token);
                lock(&self.claims.own).insert(unit, (token, Arc::downgrade(&claim.0)));
                return Ok(claim);
            } else if let [Holder::Live(host)] = self.holders(std::slice::from_ref(&unit)).await?[..] {
                return Err(Error::Elsewhere { unit, host });
            }
        }
    }

    async fn holders(&self, units: &[Unit]) -> Result<Vec<Holder>> {
        let holder = |ClaimRow { unit, host, is_free, is_lost }| match host {
            _ if is_free => (unit, Holder::Free(Some(host))),
            _ if host == self.host => (unit, Holder::Here),
            _ if is_lost => (unit, Holder::Lost(host)),
            _ => (unit, Holder::Live(host)),
        };
        let known: HashMap<_, _> =
            self.records.claims(units, self.host).await?.into_iter().map(holder).collect();
        Ok(units.iter().map(|unit| known.get(unit).copied().unwrap_or(Holder::Free(None))).collect())
    }

    /// Frees a unit now. Whoever still holds the claim finds it lost.
    pub async fn give_up(&self, claim: &Claim) -> Result<()> {
        let Some(fence) = claim.fence() else { return Ok(()) };
        fence.lost.cancel();
        self.claims.lose(&HashSet::from([fence.token]));
        Ok(self.records.release_claims(&[fence.token]).await?)
    }

    /// Frees the units that nothing in this process holds any more.
    pub async fn release_dropped(&self) -> Result<()> {
        let is_dropped = |_: &Unit, (_, held): &mut (i64, Weak<Held>)| held.strong_count() == 0;
        let tokens: Vec<_> =
            lock(&self.claims.own).extract_if(is_dropped).map(|(_, (token, _))| token).collect();
        Ok(self.records.release_claims(&tokens).await?)
    }

    /// The units that this host has, as far as it knows.
    pub fn units(&self) -> Vec<Unit> {
        lock(&self.claims.own).keys().cloned().collect()
    }
}
