//! Writing the records that name data. The data is uploaded first, and the row comes to use it in one transaction.

use std::sync::Arc;

use rewarm_blockstore::remote::Charted;
use rewarm_records::{SavedVm, SnapshotRecord, Transaction, chart_key};
use rewarm_types::{SnapshotId, VmId};
use tokio::sync::OwnedRwLockReadGuard;

use crate::{Claim, Error, Fleet, Membership, Payload, Result};

/// How often a write or a collection of the bucket is tried when it loses a race with the other.
pub(crate) const ATTEMPTS: usize = 4;

/// A transaction that is to write one record.
pub(crate) struct Writing {
    pub(crate) transaction: Transaction,
    _pinning: Option<OwnedRwLockReadGuard<()>>,
}

impl Writing {
    pub(crate) async fn commit(self) -> Result<()> {
        Ok(self.transaction.commit().await?)
    }
}

impl Fleet {
    /// Uploads what the fleet lacks of `payloads`. Once the caller commits, they are all that the record `user` uses.
    pub(crate) async fn begin(
        &self,
        user: &str,
        payloads: &[Payload],
        claim: Option<&Claim>,
    ) -> Result<Writing> {
        match &self.membership {
            Some(membership) => membership.begin(user, payloads, claim).await,
            None => Ok(Writing { transaction: self.records.begin(None).await?, _pinning: None }),
        }
    }

    /// Begins the removal of a record, which works on a full disk.
    pub(crate) async fn begin_removal(&self, user: &str, claim: Option<&Claim>) -> Result<Writing> {
        self.records.make_room().await;
        self.begin(user, &[], claim).await
    }

    /// Writes a VM's row. Its origin must be durable already, and pinned until [`Records::sync`] has returned.
    ///
    /// [`Records::sync`]: rewarm_records::Records::sync
    pub async fn save_vm(&self, id: VmId, vm: SavedVm<'_>, claim: &Claim) -> Result<()> {
        let mut writing =
            self.begin(&id.to_string(), &[Payload::Plain(vm.record.origin.parts())], Some(claim)).await?;
        writing.transaction.save_vm(id, vm).await?;
        writing.commit().await
    }

    /// Removes a VM's row, durably.
    pub async fn remove_vm(&self, id: VmId, claim: &Claim) -> Result<()> {
        let mut writing = self.begin_removal(&id.to_string(), Some(claim)).await?;
        writing.transaction.remove_vm(id).await?;
        writing.commit().await?;
        Ok(self.records.sync().await?)
    }

    /// Adds a snapshot, durably. All that it names must be durable already, and kept until this returns.
    pub async fn add_snapshot(&self, record: &SnapshotRecord) -> Result<()> {
        let mut writing =
            self.begin(&record.id.to_string(), &[Payload::Plain(record.snapshot.parts())], None).await?;
        writing.transaction.add_snapshot(record).await?;
        writing.commit().await?;
        Ok(self.records.sync().await?)
    }

    /// Removes a snapshot, durably. VMs and snapshots that came from it do not need it.
    pub async fn remove_snapshot(&self, id: SnapshotId) -> Result<()> {
        let mut writing = self.begin_removal(&id.to_string(), None).await?;
        writing.transaction.remove_snapshot(id).await?;
        writing.commit().await?;
        Ok(self.records.sync().await?)
    }
}

impl Membership {
    async fn begin(
        self: &Arc<Self>,
        user: &str,
        payloads: &[Payload],
        claim: Option<&Claim>,
    ) -> Result<Writing> {
        let pinning = Arc::clone(&self.pinning).read_owned().await;
        let keys: Vec<_> = payloads.iter().map(|payload| chart_key(payload.parts())).collect();
        let mut uploaded: Vec<(&Payload, Charted)> = Vec::new();
        let mut attempts = 1..;
        loop {
            let present = if keys.is_empty() { Vec::new() } else { self.records.charts_among(&keys).await? };
            for (payload, key) in payloads.iter().zip(&keys) {
                if !present.contains(key) && uploaded.iter().all(|(done, _)| done.parts() != payload.parts())
                {
                    uploaded.push((payload, self.upload(payload).await?));
                }
            }
            let write = async {
                let mut transaction = self.records.begin(claim.and_then(Claim::fence)).await?;
                for (payload, charted) in &uploaded {
                    self.add_chart(&mut transaction, payload, charted).await?;
                }
                transaction.use_charts(user, &keys).await?;
                Ok(transaction)
            };
            match write.await {
                Err(Error::Records(error)) if error.is_race() && attempts.next() < Some(ATTEMPTS) => {}
                written => return Ok(Writing { transaction: written?, _pinning: Some(pinning) }),
            }
        }
    }

    pub(crate) async fn add_chart(
        &self,
        transaction: &mut Transaction,
        payload: &Payload,
        charted: &Charted,
    ) -> Result<()> {
        let is_added = transaction.add_chart(self.host, payload.parts(), charted).await?;
        if is_added { Ok(()) } else { Err(Error::Forgotten) }
    }
}
