//! Records as the API shows them.

use rewarm_api::{GenerationInfo, ImageInfo, SnapshotInfo};
use rewarm_records::{Generation, Image, SnapshotRecord};

use crate::Result;
use crate::state::State;

impl State {
    /// An image at the generation with this `number`, or at its current one.
    pub(crate) fn describe_image(&self, image: &Image, number: Option<u32>) -> Result<ImageInfo> {
        // A record of upkeep that cannot be read is for the next build to report.
        let last = self.runtime.images().upkeep(&image.name).ok().and_then(|record| record.last);
        let shown = image.generation(number)?;
        let created = image.generation(None)?.created;
        let checked = last.as_ref().and_then(|last| last.fresh).filter(|_| image.held.is_none());
        Ok(ImageInfo {
            name: image.name.clone(),
            source: image.source.to_string(),
            generation: generation(shown),
            recipe: shown.plan.recipe.clone(),
            recipe_origin: shown.plan.origin.clone(),
            held: image.held.is_some(),
            fresh: checked.map_or(created, |checked| checked.max(created)),
            last,
            running: self.runtime.images().running(&image.name),
            reference: image.generations.last().and_then(|latest| latest.reference.clone()),
            generations: image.generations.iter().map(generation).collect(),
        })
    }
}

fn generation(generation: &Generation) -> GenerationInfo {
    let snapshot = &generation.snapshot;
    GenerationInfo {
        generation: generation.number,
        created: generation.created,
        commit: generation.commit.clone(),
        incremental: generation.is_incremental,
        engine: snapshot.engine(),
        kernel: generation.kernel.clone(),
        cpus: snapshot.machine.cpus,
        memory_bytes: snapshot.machine.memory_bytes,
        disk_bytes: snapshot.disk_bytes,
        added_bytes: generation.added_bytes,
        build_ms: generation.build_ms,
    }
}

pub(crate) fn snapshot(record: SnapshotRecord) -> SnapshotInfo {
    SnapshotInfo {
        id: record.id,
        vm: record.vm,
        image: record.lineage.image,
        created: record.created,
        engine: record.snapshot.engine(),
        cpus: record.snapshot.machine.cpus,
        memory_bytes: record.snapshot.machine.memory_bytes,
        disk_bytes: record.snapshot.disk_bytes,
        changed_bytes: record.changed_bytes,
        added_bytes: record.added_bytes,
        pause_ms: record.pause_ms,
        durable_ms: record.durable_ms,
    }
}
