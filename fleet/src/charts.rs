//! Getting manifests into the bucket and out of it.
//!
//! A host *holds* an object from before it sends or notes it until its store has let go of it. A record *uses* charts,
//! and gets them in the transaction that writes it. So whatever anyone may still come to need has a hold or a chart.

use std::sync::Arc;

use rewarm_blockstore::Pin;
use rewarm_blockstore::remote::{Charted, ObjectId, Parts};
use sqlx::{Any, AnyConnection, Transaction};
use tokio::sync::OwnedRwLockReadGuard;

use crate::{Claim, Error, Fleet, Result, blocking, joined, to_the_end};

/// Each but the first follows a race with a collection.
pub(crate) const ATTEMPTS: usize = 4;

/// Manifests that a record needs.
#[derive(Clone, Debug)]
pub struct Cargo {
    /// Which.
    pub parts: Parts,
    /// Present for an image, which empty hosts start from. It may hold the generation before.
    pub for_start: Option<Option<Parts>>,
}

/// How much of some manifests to fetch ahead.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fetch {
    /// Only their chart.
    Nothing,
    /// What a start waits for.
    Start,
    /// And their trees.
    Trees,
}

/// A transaction in which an owner has its charts.
pub(crate) struct Writing {
    pub(crate) transaction: Transaction<'static, Any>,
    _holding: OwnedRwLockReadGuard<()>,
}

impl From<Parts> for Cargo {
    fn from(parts: Parts) -> Self {
        Self { parts, for_start: None }
    }
}

fn json(parts: &Parts) -> String {
    serde_json::to_string(parts).expect("it is plain data")
}

pub(crate) fn key(parts: &Parts) -> String {
    blake3::hash(json(parts).as_bytes()).to_string()
}

pub(crate) fn ids(objects: &[ObjectId]) -> String {
    joined(objects.iter().map(|id| id.0.cast_signed()))
}

impl Fleet {
    /// Sends what the fleet lacks of `cargo`, and makes that all that `owner` uses once the caller commits.
    pub(crate) async fn begin(
        self: &Arc<Self>,
        owner: &str,
        cargo: &[Cargo],
        fence: Option<&Claim>,
    ) -> Result<Writing> {
        let (_holding, mut attempts) = (Arc::clone(&self.holding).read_owned().await, 1..);
        let keys = joined(cargo.iter().map(|each| key(&each.parts)));
        let mut sent: Vec<(&Parts, Charted)> = Vec::new();
        loop {
            let query =
                sqlx::query_scalar("SELECT key FROM charts WHERE key = ANY (string_to_array($1, ','))");
            let present: Vec<String> = query.bind(&keys).fetch_all(self.pool()?).await?;
            for each in cargo.iter().filter(|each| !present.contains(&key(&each.parts))) {
                if sent.iter().all(|(parts, _)| **parts != each.parts) {
                    sent.push((&each.parts, self.send(each).await?));
                }
            }
            let write = async {
                let mut transaction = self.pool()?.begin().await?;
                if let Some(claim) = fence {
                    claim.fence(&mut transaction).await?;
                }
                for (parts, charted) in &sent {
                    self.add_chart(&mut transaction, parts, charted).await?;
                }
                let query = sqlx::query(
                    "WITH gone AS (DELETE FROM uses WHERE owner = $1 AND key <> ALL (string_to_array($2, ',')))
                     INSERT INTO uses SELECT $1, unnest(string_to_array($2, ',')) ON CONFLICT DO NOTHING",
                );
                query.bind(owner).bind(&keys).execute(&mut *transaction).await?;
                Ok::<_, Error>(transaction)
            };
            match write.await {
                Err(error) if error.is_race() && attempts.next() < Some(ATTEMPTS) => {}
                written => return Ok(Writing { transaction: written?, _holding }),
            }
        }
    }

    /// A chart that is there is replaced only if it is damaged.
    pub(crate) async fn add_chart(
        &self,
        transaction: &mut AnyConnection,
        parts: &Parts,
        charted: &Charted,
    ) -> Result<()> {
        let (objects, query) = (
            ids(&charted.objects),
            "SELECT 1 FROM holds WHERE host = $1 AND object = ANY (string_to_array($2, ',')::BIGINT[]) FOR KEY SHARE",
        );
        if sqlx::query(query).bind(&self.host).bind(&objects).fetch_all(&mut *transaction).await?.len()
            < charted.objects.len()
        {
            return Err(Error::Forgotten);
        }
        let query = sqlx::query(
            "INSERT INTO charts (key, parts, chart, objects) VALUES ($1, $2, $3, string_to_array($4, ',')::BIGINT[])
             ON CONFLICT (key) DO UPDATE SET chart = $3, objects = excluded.objects
             WHERE (SELECT is_damaged FROM objects WHERE id = charts.chart)",
        );
        query
            .bind(key(parts))
            .bind(json(parts))
            .bind(charted.chart.0.cast_signed())
            .bind(objects)
            .execute(transaction)
            .await?;
        Ok(())
    }

    /// The caller is [holding](Self::holding).
    pub(crate) async fn send(self: &Arc<Self>, Cargo { parts, for_start }: &Cargo) -> Result<Charted> {
        let earlier = match for_start {
            Some(Some(earlier)) => Some(self.hold(earlier).await?),
            other => other.as_ref().map(|_| None),
        };
        let (fleet, parts) = (Arc::clone(self), parts.clone());
        blocking(move || {
            let announce = |new: &[(ObjectId, u64)]| fleet.wait(fleet.announce_objects(new));
            match fleet.bucket.send(&fleet.store, &parts, earlier, announce) {
                Err(Error::Store(rewarm_blockstore::Error::UnknownManifest { .. })) => Err(Error::Uncharted),
                sent => sent,
            }
        })
        .await
    }

    async fn announce_objects(&self, new: &[(ObjectId, u64)]) -> Result<()> {
        let mut new = new.to_vec();
        // Two sends of one pack must lock their rows in one order.
        new.sort_unstable();
        let (objects, sizes): (Vec<_>, Vec<_>) = new.into_iter().unzip();
        let query = sqlx::query(
            "WITH new AS (
                 INSERT INTO objects (id, bytes)
                 SELECT * FROM unnest(string_to_array($2, ',')::BIGINT[], string_to_array($3, ',')::BIGINT[])
                 ON CONFLICT DO NOTHING
             ) INSERT INTO holds SELECT $1, unnest(string_to_array($2, ',')::BIGINT[]) ON CONFLICT DO NOTHING",
        );
        query.bind(&self.host).bind(ids(&objects)).bind(joined(sizes)).execute(self.pool()?).await?;
        Ok(())
    }

    /// Holds all that a chart needs, and returns its id. The caller is [holding](Self::holding).
    async fn hold(&self, parts: &Parts) -> Result<Option<ObjectId>> {
        let query = sqlx::query_scalar(
            "WITH found AS (SELECT chart, objects FROM charts WHERE key = $2),
                 held AS (INSERT INTO holds SELECT $1, unnest(objects) AS id FROM found ORDER BY id ON CONFLICT DO NOTHING)
             SELECT chart FROM found",
        );
        match query.bind(&self.host).bind(key(parts)).fetch_all(self.pool()?).await.map_err(Error::from) {
            // It was collected just now.
            Err(error) if error.is_race() => Ok(None),
            found => Ok(found?.pop().map(|id: i64| ObjectId(id.cast_unsigned()))),
        }
    }

    /// Makes `parts` readable in this host's store, for as long as the pins live.
    pub async fn supply(self: &Arc<Self>, parts: Parts, fetch: Fetch) -> Result<Vec<Pin>> {
        let fleet = Arc::clone(self);
        to_the_end(async move {
            let _turn = fleet.transfers.take(key(&parts)).await;
            blocking(move || fleet.supply_alone(&parts, fetch)).await
        })
        .await
    }

    fn supply_alone(&self, parts: &Parts, fetch: Fetch) -> Result<Vec<Pin>> {
        let (bucket, store) = (&self.bucket, &*self.store);
        let present = parts.manifests().map(|id| store.pin(id)).collect::<Result<Vec<_>, _>>().ok();
        let is_ready = || fetch == Fetch::Nothing || bucket.lacks(store, parts).is_ok_and(|lacks| !lacks);
        let pins = match present {
            Some(pins) if is_ready() => pins,
            present => {
                let _holding = self.wait(self.holding.read());
                let adopt = || {
                    Ok::<_, Error>(
                        bucket.adopt(store, self.wait(self.hold(parts))?.ok_or(Error::Uncharted)?)?,
                    )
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
