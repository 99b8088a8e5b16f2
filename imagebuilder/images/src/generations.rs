//! An image's list of generations: adding one, dropping old ones, and holding one.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rewarm_machine::blocking;
use rewarm_project::Source;
use rewarm_records::{NameLock, Record, VmRecord};

use crate::build::Made;
use crate::{Error, Generation, Image, Images, Name, Reference, Renewed, Reporter, Result, Settings};

pub(crate) struct Publication {
    pub(crate) made: Made,
    pub(crate) secrets_digest: String,
    /// Drops every other generation that is neither held nor in use.
    pub(crate) retires_others: bool,
    pub(crate) moves_hold: bool,
}

impl Images {
    pub(crate) async fn publish(
        &self,
        (name, lock): (&Name, &Arc<NameLock>),
        source: &Source,
        Publication { made: (generation, pins), secrets_digest, retires_others, moves_hold }: Publication,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Renewed> {
        let new =
            || Image { name: name.clone(), source: source.clone(), generations: Vec::new(), held: None };
        let mut image = self.catalog.find_image(name)?.unwrap_or_else(new);
        let previous = image.generations.last().cloned();
        let (number, snapshot) =
            (previous.as_ref().map_or(1, |each| each.number + 1), generation.snapshot.clone());
        image.generations.push(Generation { number, ..generation });
        let unheld = image.held.filter(|_| moves_hold).map(|_| number);
        image.held = unheld.or(image.held);

        let mut needed = self.generations_in_use(name).await?;
        let keep = if retires_others { 1 } else { settings.rules.keep.get() };
        needed.extend(image.generations.iter().rev().take(keep).map(|each| each.number).chain(image.held));
        let dropped: Vec<_> =
            image.generations.extract_if(.., |each| !needed.contains(&each.number)).collect();

        let (catalog, published, lock) =
            (Arc::clone(&self.catalog), Record::Image(image.clone()), Arc::clone(lock));
        // The lock and the pins go along, since the publishing goes on even if this future is dropped.
        blocking(move || {
            let _pins = pins;
            catalog.publish(&published, &lock)?;
            catalog.change_upkeep(published.name(), |record| record.secrets_digest = secrets_digest)
        })
        .await?;

        let numbered = |number| Reference { name: name.clone(), generation: Some(number) };
        report.log(&format!("==> Published {}", numbered(number)));
        tracing::info!("published {}", numbered(number));
        self.keep_log(name, Some(number)).await;
        for generation in &dropped {
            self.remove_logs(name, Some(generation.number));
            self.has_garbage.store(true, Ordering::SeqCst);
        }
        for old in dropped.iter().chain(previous.iter().filter(|each| Some(each.number) != image.held)) {
            old.snapshot.evict(self.host.store(), Some(&snapshot))?;
        }
        if let Some(held) = image.held.filter(|held| *held != number) {
            report.note(format!("{} stays current until `rewarm image release {name}`", numbered(held)));
        }
        Ok(Renewed { image, number, is_built: true })
    }

    /// Whether generations have been dropped since this was last asked.
    pub fn take_garbage(&self) -> bool {
        self.has_garbage.swap(false, Ordering::SeqCst)
    }

    /// The generations that leased VMs descend from, whether they run or are paused, and on any host.
    async fn generations_in_use(&self, name: &Name) -> Result<HashSet<u32>> {
        let host = Arc::clone(&self.host);
        let read_own = move || {
            let ids = host.directories()?.into_iter();
            Ok::<_, Error>(ids.filter_map(|id| VmRecord::read(&host.directory(id)).ok()?).collect())
        };
        let mut records: Vec<VmRecord> = blocking(read_own).await?;
        if let Some(fleet) = self.host.fleet() {
            let rows = fleet.vms().await.map_err(rewarm_machine::Error::from)?;
            records.extend(rows.iter().filter_map(|row| VmRecord::decode(&row.record, &row.id).ok()));
        }
        let images = records.into_iter().map(|record| record.lineage.image);
        Ok(images.filter(|image| image.name == *name).filter_map(|image| image.generation).collect())
    }

    /// Makes a generation current until [`Self::release`]: the one that is named, or else the one before the current.
    pub async fn roll_back(&self, wanted: &Reference, report: &Reporter) -> Result<Image> {
        self.hold(&wanted.name, report, |image| {
            let named = image.generation(wanted.generation)?.number;
            let earlier = image.generations.iter().map(|each| each.number).rfind(|number| *number < named);
            wanted.generation.or(earlier).map(Some).ok_or_else(|| Error::NothingEarlier(wanted.name.clone()))
        })
        .await
    }

    /// Makes the latest generation current again, and lets refreshes go on.
    pub async fn release(&self, name: &Name, report: &Reporter) -> Result<Image> {
        self.hold(name, report, |_| Ok(None)).await
    }

    async fn hold(
        &self,
        name: &Name,
        report: &Reporter,
        choose: impl FnOnce(&Image) -> Result<Option<u32>>,
    ) -> Result<Image> {
        let lock = self.lock(name, report).await?;
        let image = self.get(name)?;
        let (before, image) =
            (image.generation(None)?.snapshot.clone(), Image { held: choose(&image)?, ..image });
        let (host, catalog) = (Arc::clone(&self.host), Arc::clone(&self.catalog));
        blocking(move || {
            let current = &image.generation(None)?.snapshot;
            let _pins = host.supply(current)?;
            host.store().materialize(current.memory)?;
            catalog.publish(&Record::Image(image.clone()), &lock)?;
            before.evict(host.store(), Some(current))?;
            Ok(image)
        })
        .await
    }
}
