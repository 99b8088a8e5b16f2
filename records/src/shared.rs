//! A member's catalog. The fleet's database has the records, and the files here are copies of the mirrored ones.

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rewarm_blockstore::remote::Parts;
use rewarm_fleet::{Cargo, Change, Claim, Fleet};

use crate::catalog::{failed, lock, remove_durably};
use crate::{Catalog, Disk, Name, Record, Result, Upkeep};

/// How long a new record waits for the other hosts to fetch it. One that is slower goes on with the record before.
const SPREAD_LIMIT: Duration = Duration::from_secs(60);
const MIRRORED: [&str; 3] = ["names", "upkeep", "memories"];

pub(crate) struct Shared {
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) data_dir: PathBuf,
    /// The revision of each copy that this process has written.
    pub(crate) applied: Mutex<HashMap<String, i64>>,
}

impl Disk {
    pub(crate) fn parts(&self) -> Parts {
        Parts { disk: self.manifest, reads: None, whole: Vec::new() }
    }
}

impl Record {
    /// All that it keeps in a fleet's bucket.
    pub fn cargo(&self) -> Vec<Cargo> {
        let image = match self {
            Self::Disk(disk) => return vec![disk.parts().into()],
            Self::Image(image) => image,
        };
        let parts: Vec<_> = image.generations.iter().map(|each| each.snapshot.parts()).collect();
        let cargo = |(index, own): (usize, &Parts)| Cargo {
            parts: own.clone(),
            for_start: Some(index.checked_sub(1).map(|before| parts[before].clone())),
        };
        parts.iter().enumerate().map(cargo).collect()
    }
}

impl Name {
    /// The unit that a host claims to change what the name stands for.
    pub fn unit(&self) -> String {
        format!("name {self}")
    }
}

impl Catalog {
    /// The fleet, if this is a member's catalog.
    pub fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.shared.as_ref().map(|shared| &shared.fleet)
    }

    /// Brings a copy up to date, unless it is newer already.
    pub fn mirror(&self, Change { path: relative, body, revision }: Change) -> Result<()> {
        let (Some(shared), parts) = (&self.shared, Path::new(&relative)) else { return Ok(()) };
        // A later version may mirror more.
        if !MIRRORED.iter().any(|folder| parts.starts_with(folder))
            || parts.components().any(|part| !matches!(part, Component::Normal(_)))
        {
            return Ok(());
        }
        let (_listing, mut applied, path) =
            (self.listing(), lock(&shared.applied), shared.data_dir.join(parts));
        if applied.get(&relative).is_some_and(|&known| known >= revision) {
            return Ok(());
        }
        match body {
            body if fs::read(&path).ok() == body => {}
            Some(body) => {
                path.parent().map(fs::create_dir_all).transpose().map_err(failed(&path))?;
                rewarm_blockstore::publish_file(&path, &body)?;
            }
            None => remove_durably(&path)?,
        }
        applied.insert(relative, revision);
        Ok(())
    }

    /// Brings the copies of a name's records up to date now, whether or not this host has fetched their data.
    pub(crate) async fn catch_up(self: &Arc<Self>, name: &Name) -> Result<()> {
        self.refresh_copy(format!("names/{name}.json")).await?;
        self.refresh_copy(format!("upkeep/{name}.json")).await
    }

    /// [`Self::upkeep`], as the fleet has it now.
    pub async fn latest_upkeep(self: &Arc<Self>, name: &Name) -> Result<Upkeep> {
        self.refresh_copy(format!("upkeep/{name}.json")).await?;
        self.upkeep(name)
    }

    async fn refresh_copy(self: &Arc<Self>, path: String) -> Result<()> {
        let (Some(fleet), catalog) = (self.fleet(), Arc::clone(self)) else { return Ok(()) };
        let Some(change) = fleet.latest(&path).await? else { return Ok(()) };
        rewarm_machine::blocking(move || catalog.mirror(change)).await
    }

    /// Gives the fleet a record that this host had before it joined. The caller has claimed its name.
    pub fn adopt(&self, record: &Record) -> Result<()> {
        let share = |fleet| {
            self.share(fleet, record.name(), Some(record), Fleet::held(fleet, &record.name().unit()).as_ref())
        };
        self.fleet().map_or(Ok(()), share)
    }

    /// Replaces or removes a name's record for the whole fleet, and gives the other hosts time to take it up.
    pub(crate) fn share(
        &self,
        fleet: &Arc<Fleet>,
        name: &Name,
        record: Option<&Record>,
        claim: Option<&Claim>,
    ) -> Result<()> {
        let (path, cargo) = (format!("names/{name}.json"), record.map(Record::cargo).unwrap_or_default());
        let replace = |_| Ok::<_, crate::Error>(record.map(Record::encode));
        let change = fleet.wait(fleet.change(&path, (&cargo, claim), replace))?;
        let (revision, started) = (change.revision, Instant::now());
        self.mirror(change)?;
        fleet.wait(async {
            while started.elapsed() < SPREAD_LIMIT && fleet.lags_behind(revision).await.unwrap_or(false) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        Ok(())
    }
}
