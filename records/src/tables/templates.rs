//! E2B's templates: their builds, logs and tags, and the layers and uploads that builds reuse.
//!
//! The caller defines what a build's body and a log's entries hold.

use std::time::SystemTime;

use rewarm_types::{Name, SnapshotId, VmId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sql::{Json, sql};
use crate::{Records, Result, Transaction};

/// How far a template's build has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BuildState {
    /// Its steps have yet to be sent.
    Waiting,
    /// A host is working on it, or was.
    Building,
    /// It has succeeded.
    Ready,
    /// It has failed.
    Error,
}

/// One build of a template.
pub struct TemplateBuild<T> {
    /// Its id.
    pub id: String,
    /// Whose it is.
    pub person: String,
    /// The template's name.
    pub template: Name,
    /// How far it has come.
    pub state: BuildState,
    /// When it last changed, or its host last said that it is working on it.
    pub seen: SystemTime,
    /// The VM that it works in, until that is removed.
    pub vm: Option<VmId>,
    /// Its result, until that is removed.
    pub snapshot: Option<SnapshotId>,
    /// Whether any tag leads to it. It is only read.
    pub is_tagged: bool,
    /// The rest.
    pub body: T,
}

/// A layer or an upload.
pub struct CacheEntry {
    /// What it is found by. For an upload, this is the name of its disk.
    pub key: Name,
    /// Whose it is.
    pub person: String,
    /// A layer's snapshot. An upload has none.
    pub snapshot: Option<SnapshotId>,
    /// An upload's size.
    pub bytes: u64,
    /// When it was made or last found.
    pub used: SystemTime,
}

const SELECT: &str = "SELECT id, person, template, state, seen_ms, vm, snapshot,
                      (SELECT COUNT(*) FROM e2b_tags WHERE build = id), body FROM e2b_builds";
const CACHE_COLUMNS: &str = "key, person, snapshot, bytes, used_ms";

type BuildColumns<T> =
    (String, String, Name, Json<BuildState>, SystemTime, Option<VmId>, Option<SnapshotId>, bool, Json<T>);

impl<T> TemplateBuild<T> {
    fn of(columns: BuildColumns<T>) -> Self {
        let (id, person, template, Json(state), seen, vm, snapshot, is_tagged, Json(body)) = columns;
        Self { id, person, template, state, seen, vm, snapshot, is_tagged, body }
    }
}

impl CacheEntry {
    fn of((key, person, snapshot, bytes, used): (Name, String, Option<SnapshotId>, u64, SystemTime)) -> Self {
        Self { key, person, snapshot, bytes, used }
    }
}

impl Records {
    /// Adds a build, with neither a VM nor a snapshot.
    pub async fn add_template_build(&self, build: &TemplateBuild<impl Serialize + Sync>) -> Result<()> {
        let TemplateBuild { id, person, template, state, seen, body, .. } = build;
        let text = "INSERT INTO e2b_builds (id, person, template, state, seen_ms, body) VALUES ($1, $2, $3, $4, $5, $6)";
        sql!(text, id, person, template, Json(state), seen, Json(body)).run(self.pool()?).await.map(drop)
    }

    /// One of `person`'s builds.
    pub async fn template_build<T: DeserializeOwned>(
        &self,
        person: &str,
        id: &str,
    ) -> Result<Option<TemplateBuild<T>>> {
        let build = sql!(format!("{SELECT} WHERE person = $1 AND id = $2"), person, id);
        Ok(build.find(self.pool()?).await?.map(TemplateBuild::of))
    }

    /// The builds of one person or of all, the latest first.
    pub async fn template_builds<T: DeserializeOwned>(
        &self,
        person: Option<&str>,
    ) -> Result<Vec<TemplateBuild<T>>> {
        let text = format!("{SELECT} WHERE {} ORDER BY seen_ms DESC", of_person(person));
        Ok(sql!(text, person).all(self.pool()?).await?.into_iter().map(TemplateBuild::of).collect())
    }

    /// The build that has this tag or this id, if its snapshot is still there.
    pub async fn tagged_build<T: DeserializeOwned>(
        &self,
        person: &str,
        template: &Name,
        tag: &str,
    ) -> Result<Option<TemplateBuild<T>>> {
        let tagged = "SELECT build FROM e2b_tags WHERE person = $1 AND template = $2 AND tag = $3";
        let text = format!(
            "{SELECT} WHERE person = $1 AND template = $2 AND snapshot IS NOT NULL AND id = COALESCE(({tagged}), $3)"
        );
        Ok(sql!(text, person, template, tag).find(self.pool()?).await?.map(TemplateBuild::of))
    }

    /// Returns false if the build is not waiting, so only one caller starts it.
    pub async fn begin_template_build(&self, id: &str) -> Result<bool> {
        let text = "UPDATE e2b_builds SET state = $3, seen_ms = $4 WHERE id = $1 AND state = $2";
        let begin = sql!(text, id, Json(BuildState::Waiting), Json(BuildState::Building), SystemTime::now());
        Ok(begin.run(self.pool()?).await? == 1)
    }

    /// Notes the VM that a build works in.
    pub async fn set_template_build_vm(&self, id: &str, vm: VmId) -> Result<()> {
        sql!("UPDATE e2b_builds SET vm = $2 WHERE id = $1", id, vm).run(self.pool()?).await.map(drop)
    }

    /// Says that a build is going on, and adds to its log from the number `first` on. It may be repeated.
    pub async fn log_template_build(
        &self,
        id: &str,
        first: usize,
        entries: &[impl Serialize + Sync],
    ) -> Result<()> {
        let mut transaction = self.begin(None).await?;
        let seen = sql!("UPDATE e2b_builds SET seen_ms = $2 WHERE id = $1", id, SystemTime::now());
        seen.run(transaction.connection()).await?;
        for (number, entry) in (first..).zip(entries) {
            let text = "INSERT INTO e2b_build_logs (build, number, entry) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            sql!(text, id, number, Json(entry)).run(transaction.connection()).await?;
        }
        transaction.commit().await
    }

    /// A part of a build's log.
    pub async fn template_build_log<T: DeserializeOwned>(
        &self,
        id: &str,
        first: usize,
        limit: usize,
    ) -> Result<Vec<T>> {
        let text =
            "SELECT entry FROM e2b_build_logs WHERE build = $1 AND number >= $2 ORDER BY number LIMIT $3";
        Ok(sql!(text, id, first, limit)
            .all(self.pool()?)
            .await?
            .into_iter()
            .map(|Json(entry)| entry)
            .collect())
    }

    /// Saves a build's state, snapshot and body, and moves `tags` to it, durably and all at once.
    pub async fn update_template_build(
        &self,
        build: &TemplateBuild<impl Serialize + Sync>,
        tags: &[Name],
    ) -> Result<()> {
        let mut transaction = self.begin(None).await?;
        let text = "UPDATE e2b_builds SET state = $2, snapshot = $3, body = $4, seen_ms = $5 WHERE id = $1";
        let save =
            sql!(text, build.id, Json(build.state), build.snapshot, Json(&build.body), SystemTime::now());
        save.run(transaction.connection()).await?;
        transaction.tag(build, tags).await?;
        transaction.commit().await?;
        self.sync().await
    }

    /// Moves `tags` to a build, durably.
    pub async fn tag_template_build(&self, build: &TemplateBuild<impl Sync>, tags: &[Name]) -> Result<()> {
        let mut transaction = self.begin(None).await?;
        transaction.tag(build, tags).await?;
        transaction.commit().await?;
        self.sync().await
    }

    /// Removes one of a template's tags, or all of them. Returns whether there was any.
    pub async fn untag_template(&self, person: &str, template: &Name, tag: Option<&Name>) -> Result<bool> {
        let text = "DELETE FROM e2b_tags WHERE person = $1 AND template = $2 AND tag = COALESCE($3, tag)";
        let removed = sql!(text, person, template, tag).run(self.pool()?).await?;
        self.sync().await.map(|()| removed > 0)
    }

    /// Each tag of a template, with its build's id and the time at which it was given.
    pub async fn template_tags(
        &self,
        person: &str,
        template: &Name,
    ) -> Result<Vec<(Name, String, SystemTime)>> {
        let text = "SELECT tag, build, created_ms FROM e2b_tags JOIN e2b_builds ON id = build
                    WHERE e2b_tags.person = $1 AND e2b_tags.template = $2 AND snapshot IS NOT NULL ORDER BY tag";
        sql!(text, person, template).all(self.pool()?).await
    }

    /// Forgets a build, with its log and its tags.
    pub async fn remove_template_build(&self, id: &str) -> Result<()> {
        sql!("DELETE FROM e2b_builds WHERE id = $1", id).run(self.pool()?).await.map(drop)
    }

    /// Finds a layer or an upload, and counts that as a use of it.
    pub async fn use_cache_entry(&self, key: &Name) -> Result<Option<CacheEntry>> {
        let text = format!("UPDATE e2b_cache SET used_ms = $2 WHERE key = $1 RETURNING {CACHE_COLUMNS}");
        Ok(sql!(text, key, SystemTime::now()).find(self.pool()?).await?.map(CacheEntry::of))
    }

    /// Adds a layer or an upload, in place of any with its key.
    pub async fn put_cache_entry(&self, entry: &CacheEntry) -> Result<()> {
        let text = format!(
            "INSERT INTO e2b_cache ({CACHE_COLUMNS}) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (key) DO UPDATE SET snapshot = $3, bytes = $4, used_ms = $5"
        );
        sql!(text, entry.key, entry.person, entry.snapshot, entry.bytes, entry.used)
            .run(self.pool()?)
            .await
            .map(drop)
    }

    /// The layers and uploads of one person or of all, the last used first.
    pub async fn cache_entries(&self, person: Option<&str>) -> Result<Vec<CacheEntry>> {
        let text = format!(
            "SELECT {CACHE_COLUMNS} FROM e2b_cache WHERE {} ORDER BY used_ms DESC",
            of_person(person)
        );
        Ok(sql!(text, person).all(self.pool()?).await?.into_iter().map(CacheEntry::of).collect())
    }

    /// Forgets an upload. A layer goes with its snapshot.
    pub async fn remove_cache_entry(&self, key: &Name) -> Result<()> {
        sql!("DELETE FROM e2b_cache WHERE key = $1", key).run(self.pool()?).await.map(drop)
    }
}

impl Transaction {
    async fn tag(&mut self, build: &TemplateBuild<impl Sync>, tags: &[Name]) -> Result<()> {
        let text =
            "INSERT INTO e2b_tags (person, template, tag, build, created_ms) VALUES ($1, $2, $3, $4, $5)
                    ON CONFLICT (person, template, tag) DO UPDATE SET build = $4, created_ms = $5";
        for tag in tags {
            sql!(text, build.person, build.template, tag, build.id, SystemTime::now())
                .run(self.connection())
                .await?;
        }
        Ok(())
    }
}

/// The condition for `$1`. Without a person it leaves the column out, as `Listing::owned` does.
fn of_person(person: Option<&str>) -> &'static str {
    if person.is_some() { "person = $1" } else { "CAST($1 AS TEXT) IS NULL" }
}
