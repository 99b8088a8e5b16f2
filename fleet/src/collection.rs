//! Freeing and mending objects in the bucket, and keeping this host's store within its budget.

use std::sync::Arc;
use std::time::Duration;

use rewarm_machine::{blocking, to_the_end};
use rewarm_types::fleet::BucketSweep;

use crate::writing::ATTEMPTS;
use crate::{Error, Membership, Payload, Result};

impl Membership {
    /// Unpins the objects that this host's store no longer counts on. Returns false, having done nothing, during a
    /// transfer.
    pub async fn unpin_unneeded(self: &Arc<Self>) -> Result<bool> {
        let Ok(alone) = Arc::clone(&self.pinning).try_write_owned() else { return Ok(false) };
        let membership = Arc::clone(self);
        to_the_end(async move {
            let _alone = alone;
            let lister = Arc::clone(&membership);
            let needed = blocking(move || lister.bucket.needed_by(&lister.store)).await?;
            membership.records.keep_pins(membership.host, &needed).await?;
            Ok(true)
        })
        .await
    }

    /// Deletes this host's copies of packs that are in the bucket, until its packs fit `budget_bytes`.
    pub async fn trim(self: &Arc<Self>, budget_bytes: u64) -> Result<u64> {
        let membership = Arc::clone(self);
        Ok(blocking(move || membership.bucket.trim(&membership.store, budget_bytes)).await?)
    }

    /// Deletes the objects that nothing has needed for `delay`. Any number of hosts may do so, beside any other work.
    pub async fn collect(self: &Arc<Self>, delay: Duration) -> Result<BucketSweep> {
        let mut attempts = 1..;
        while let Err(error) = self.records.doom_unneeded_objects().await {
            if !error.is_race() || attempts.next() >= Some(ATTEMPTS) {
                return Err(error.into());
            }
        }
        let mut sweep = BucketSweep::default();
        loop {
            let (objects, sizes): (Vec<_>, Vec<_>) =
                self.records.doomed_objects(delay).await?.into_iter().unzip();
            if objects.is_empty() {
                let (waiting_bytes, live_bytes) = self.records.bucket_bytes().await?;
                return Ok(BucketSweep { waiting_bytes, live_bytes, ..sweep });
            }
            let membership = Arc::clone(self);
            let deleted = blocking(move || membership.bucket.delete(&objects).map(|()| objects)).await?;
            self.records.forget_objects(&deleted).await?;
            sweep.deleted_objects += deleted.len() as u64;
            sweep.freed_bytes += sizes.iter().sum::<u64>();
        }
    }

    /// Tells the fleet of the objects that readers here have found damaged. It asks nobody if there are none.
    pub async fn report_damage(self: &Arc<Self>) -> Result<()> {
        self.records.check_answers()?;
        let membership = Arc::clone(self);
        let suspects = blocking(move || membership.bucket.take_suspects(&membership.store)).await?;
        if !suspects.is_empty() {
            self.records.mark_damaged(&suspects, true).await?;
        }
        Ok(())
    }

    /// Uploads anew the damaged objects that this host has whole.
    pub async fn mend(self: &Arc<Self>) -> Result<()> {
        for (object, parts) in self.records.damaged_objects(self.host).await? {
            let _pinning = self.pinning.read().await;
            let membership = Arc::clone(self);
            if let Some(payload) = parts.map(Payload::Plain) {
                let charted = match self.upload(&payload).await {
                    Err(Error::NotInBucket) => continue,
                    charted => charted?,
                };
                let mut transaction = self.records.begin(None).await?;
                self.add_chart(&mut transaction, &payload, &charted).await?;
                transaction.commit().await?;
            } else if blocking(move || membership.bucket.send_again(&membership.store, object)).await? {
                self.records.mark_damaged(&[object], false).await?;
            } else {
                continue;
            }
            tracing::warn!("{object} was damaged in the bucket, and is replaced from this host");
        }
        Ok(())
    }
}
