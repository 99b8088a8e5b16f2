//! Getting manifests into the bucket and out of it. A single host has no bucket: its store has all that its records name.

use std::sync::Arc;

use rewarm_blockstore::Pin;
use rewarm_blockstore::remote::{Charted, ObjectId, Parts};
use rewarm_machine::{Snapshot, blocking, to_the_end};
use rewarm_records::chart_key;
use tokio::runtime::Handle;

use crate::{Error, Fleet, Membership, Result};

/// Manifests that a record needs in the bucket.
#[derive(Clone, Debug)]
pub enum Payload {
    /// A disk, or a snapshot of a VM.
    Plain(Parts),
    /// A generation of an image. Empty hosts start from it, so what a start needs is gathered into few objects.
    Generation {
        /// Its manifests.
        parts: Parts,
        /// Those of the generation before, whose gathered objects it can use too.
        previous: Option<Parts>,
    },
}

/// How much of some manifests to fetch ahead.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fetch {
    /// Only their chart, which says where their blocks are.
    Nothing,
    /// What a start waits for.
    Start,
    /// That, and their trees.
    Trees,
}

impl Payload {
    pub(crate) fn parts(&self) -> &Parts {
        let (Self::Plain(parts) | Self::Generation { parts, .. }) = self;
        parts
    }
}

impl Fleet {
    /// Makes `parts` readable in this host's store. The pins keep what had to be fetched.
    pub async fn supply(&self, parts: Parts, fetch: Fetch) -> Result<Vec<Pin>> {
        let Some(membership) = self.membership.clone() else { return Ok(Vec::new()) };
        to_the_end(async move {
            let _fetching = membership.fetches.take(chart_key(&parts)).await;
            blocking(move || membership.supply(&parts, fetch)).await
        })
        .await
    }

    /// Fetches what a restore of `snapshot` waits for. One whose memory is ready here needs nobody, not even PostgreSQL.
    pub async fn supply_for_restore(&self, snapshot: &Snapshot) -> Result<Vec<Pin>> {
        if self.membership.is_none() {
            return Ok(Vec::new());
        }
        let store = Arc::clone(&self.store);
        let wanted = snapshot.clone();
        match blocking(move || wanted.pin(&store).ok().filter(|_| store.is_materialized(wanted.memory))).await
        {
            Some(pins) => Ok(pins),
            None => self.supply(snapshot.parts(), Fetch::Start).await,
        }
    }

    /// Fetches a snapshot and fills `cache/`, so that its first restore is as quick as any.
    pub async fn prefetch(&self, snapshot: Snapshot) -> Result<Vec<Pin>> {
        let pins = self.supply(snapshot.parts(), Fetch::Trees).await?;
        let store = Arc::clone(&self.store);
        blocking(move || {
            for id in snapshot.parts().whole {
                store.materialize(id)?;
            }
            store.resolve(snapshot.disk)?;
            Ok(pins)
        })
        .await
    }
}

impl Membership {
    /// Uploads what the bucket lacks of a payload, and its chart. The caller reads [`Self::pinning`].
    pub(crate) async fn upload(self: &Arc<Self>, payload: &Payload) -> Result<Charted> {
        let for_start = match payload {
            Payload::Plain(_) => None,
            Payload::Generation { previous: None, .. } => Some(None),
            Payload::Generation { previous: Some(previous), .. } => {
                Some(self.records.pin_chart(self.host, previous).await?)
            }
        };
        let membership = Arc::clone(self);
        let parts = payload.parts().clone();
        let runtime = Handle::current();
        blocking(move || {
            let Self { records, bucket, store, host, .. } = &*membership;
            let add_objects =
                |new: &[(ObjectId, u64)]| Ok(runtime.block_on(records.add_objects(*host, new))?);
            match bucket.send(store, &parts, for_start, add_objects) {
                Err(Error::Store(rewarm_blockstore::Error::UnknownManifest { .. })) => {
                    Err(Error::NotInBucket)
                }
                sent => sent,
            }
        })
        .await
    }

    /// Makes `parts` readable in this host's store. It blocks.
    fn supply(&self, parts: &Parts, fetch: Fetch) -> Result<Vec<Pin>> {
        let bucket = &self.bucket;
        let store = &*self.store;
        let present = parts.manifests().map(|id| store.pin(id)).collect::<Result<Vec<_>, _>>().ok();
        let is_ready = || fetch == Fetch::Nothing || bucket.lacks(store, parts).is_ok_and(|lacks| !lacks);
        let pins = match present {
            Some(pins) if is_ready() => pins,
            present => {
                let _pinning = self.pinning.blocking_read();
                let adopt = || {
                    let chart = Handle::current().block_on(self.records.pin_chart(self.host, parts))?;
                    Ok::<_, Error>(bucket.adopt(store, chart.ok_or(Error::NotInBucket)?)?)
                };
                // What this host has made itself, or has noted already, can do without a chart.
                let (adopted, pins) = match (adopt(), present) {
                    (Ok(adopted), _) => (Some(adopted), Vec::new()),
                    (Err(_), Some(pins)) => (None, pins),
                    (Err(error), None) => return Err(error),
                };
                if fetch > Fetch::Nothing {
                    bucket.prefetch(store, parts, adopted.as_ref())?;
                }
                adopted.map_or(pins, |adopted| adopted.pins)
            }
        };
        if fetch == Fetch::Trees {
            bucket.prefetch_trees(store, parts)?;
        }
        Ok(pins)
    }
}
