//! An image's list of generations: adding one, dropping old ones, and holding one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rewarm_fleet::NameLock;
use rewarm_machine::{Snapshot, blocking, to_the_end};
use rewarm_records::Record;
use rewarm_types::{Name, Reference, Source};

use crate::build::Made;
use crate::{Error, Generation, Image, Images, Renewed, Reporter, Result, Settings};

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
        let number = previous.as_ref().map_or(1, |each| each.number + 1);
        let snapshot = generation.snapshot.clone();
        image.generations.push(Generation { number, ..generation });
        let unheld = image.held.filter(|_| moves_hold).map(|_| number);
        image.held = unheld.or(image.held);

        let mut needed = self.records().generations_in_use(name).await?;
        let keep = if retires_others { 1 } else { settings.rules.keep.get() };
        needed.extend(image.generations.iter().rev().take(keep).map(|each| each.number).chain(image.held));
        let dropped: Vec<_> =
            image.generations.extract_if(.., |each| !needed.contains(&each.number)).collect();

        let updated = self.catalog.upkeep(name)?.updated.map(|updated| updated.snapshot);
        let catalog = Arc::clone(&self.catalog);
        let lock = Arc::clone(lock);
        let published = image.clone();
        // The lock and the pins go along, since the publishing goes on even if this future is dropped.
        to_the_end(async move {
            let _pins = pins;
            let name = published.name.clone();
            catalog.publish(Record::Image(published), &lock).await?;
            Ok::<_, Error>(
                catalog
                    .change_upkeep(&name, |record| {
                        record.secrets_digest = secrets_digest;
                        record.updated = None;
                    })
                    .await?,
            )
        })
        .await?;

        let numbered = |number| Reference { name: name.clone(), generation: Some(number) };
        report.log(&format!("==> Published {}", numbered(number)));
        tracing::info!("published {}", numbered(number));
        for generation in &dropped {
            self.remove_logs(name, Some(generation.number)).await;
            self.has_garbage.store(true, Ordering::SeqCst);
        }
        let replaced = previous.filter(|each| Some(each.number) != image.held);
        self.evict(
            dropped.into_iter().chain(replaced).map(|old| old.snapshot).chain(updated).collect(),
            Some(snapshot),
        )
        .await?;
        if let Some(held) = image.held.filter(|held| *held != number) {
            report.note(format!("{} stays current until it is released", numbered(held)));
        }
        Ok(Renewed { image, number, is_built: true })
    }

    /// Whether generations have been dropped since this was last asked.
    pub fn take_garbage(&self) -> bool {
        self.has_garbage.swap(false, Ordering::SeqCst)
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
        let before = image.generation(None)?.snapshot.clone();
        let image = Image { held: choose(&image)?, ..image };
        let current = image.generation(None)?.snapshot.clone();
        let _pins = self.fleet().prefetch(current.clone()).await?;
        let catalog = Arc::clone(&self.catalog);
        let published = Record::Image(image.clone());
        to_the_end(async move { catalog.publish(published, &lock).await }).await?;
        self.evict(vec![before], Some(current)).await.map(|()| image)
    }

    /// Deletes from `cache/` what the `old` snapshots have there and the one that is `kept` does not need.
    pub async fn evict(&self, old: Vec<Snapshot>, kept: Option<Snapshot>) -> Result<()> {
        let host = Arc::clone(&self.host);
        Ok(blocking(move || old.iter().try_for_each(|old| old.evict(host.store(), kept.as_ref()))).await?)
    }
}
