//! Snapshots of leased VMs, forks of them, and going back to a snapshot.

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use rewarm_images::{Reporter, Workspace};
use rewarm_machine::{Capture, SnapshotId, Stored, blocking};
use rewarm_records::{SnapshotRecord, VmRecord};

use crate::pausing::launch;
use crate::vm::Turn;
use crate::{Error, MAX_FORKS, Result, Runtime, Terms, VmInfo};

impl Runtime {
    /// Takes a snapshot, and returns once it is durable. A paused VM stays paused.
    pub async fn snapshot(self: &Arc<Self>, id: &str) -> Result<SnapshotRecord> {
        let started = Instant::now();
        self.in_turn(id, move |runtime, turn| async move {
            let Some(workspace) = turn.workspace()? else {
                return runtime.publish(&turn, None, started).await;
            };
            let taken = checkpoint(&turn, &workspace).await?;
            let record = runtime.publish(&turn, Some(&taken), started).await;
            // The turn goes along, and nobody else need wait for this.
            tokio::spawn(async move { settle(&turn, &workspace, &taken).await });
            record
        })
        .await
    }

    /// Every snapshot whose record can be read, oldest first.
    pub fn snapshots(&self) -> Result<Vec<SnapshotRecord>> {
        let mut records: Vec<_> =
            self.catalog.snapshots()?.into_iter().filter_map(|(_, record)| record.ok()).collect();
        records.sort_by_key(|record| record.created);
        Ok(records)
    }

    /// One snapshot.
    pub fn find_snapshot(&self, id: SnapshotId) -> Result<SnapshotRecord> {
        Ok(self.catalog.snapshot(id)?)
    }

    /// Gives a snapshot a second id, which outlasts the first. No data is copied.
    pub async fn copy_snapshot(&self, id: SnapshotId) -> Result<SnapshotId> {
        let record = SnapshotRecord { id: SnapshotId::random(), added_bytes: 0, ..self.find_snapshot(id)? };
        let (catalog, host) = (Arc::clone(&self.catalog), Arc::clone(self.host()));
        blocking(move || {
            // In a fleet it is the database that keeps them.
            let kept = record.snapshot.manifests().filter(|_| host.fleet().is_none());
            let pins: Result<Vec<_>, _> = kept.map(|id| host.store().pin(id)).collect();
            let _pins = pins.map_err(rewarm_machine::Error::from)?;
            Ok(catalog.publish_snapshot(&record).map(|()| record.id)?)
        })
        .await
    }

    /// Forgets a snapshot. VMs and snapshots that came from it do not need it.
    pub async fn remove_snapshot(&self, id: SnapshotId) -> Result<()> {
        let catalog = Arc::clone(&self.catalog);
        Ok(blocking(move || catalog.remove_snapshot(id)).await?)
    }

    /// Leases `count` copies of a VM as it is now, each for `ttl` or as long as their parent. It makes all or none.
    pub async fn fork(
        self: &Arc<Self>,
        id: &str,
        count: u32,
        ttl: Option<Duration>,
        report: Reporter,
    ) -> Result<Vec<VmInfo>> {
        if !(1..=MAX_FORKS).contains(&count) {
            return Err(Error::ForkCount);
        }
        self.in_turn(id, move |runtime, turn| async move {
            let terms = turn.vm.status().lease.terms;
            let terms = Terms { ttl: ttl.unwrap_or(terms.ttl), ..terms }.checked()?;
            let _places = runtime.places(count as usize).await?;
            let results = runtime.make_forks(&turn, count, terms, &report).await?;
            if results.iter().any(Result::is_err) {
                for made in results.iter().flatten() {
                    runtime.remove(&made.id.to_string()).await?;
                }
            }
            results.into_iter().collect()
        })
        .await
    }

    async fn make_forks(
        &self,
        turn: &Turn,
        count: u32,
        terms: Terms,
        report: &Reporter,
    ) -> Result<Vec<Result<VmInfo>>> {
        let parent = turn.workspace()?;
        if let Some(parent) = &parent
            && parent.machine().has_many_layers().await?
        {
            settle(turn, parent, &checkpoint(turn, parent).await?).await;
        }
        let record = turn.record();
        let platform =
            self.platform_for(&record.origin).await?.map_err(|why| Error::Stranded(turn.vm.id, why))?;
        let capture = match &parent {
            Some(parent) => Some(parent.machine().capture(&record.origin).await?),
            None => None,
        };
        let fork = async || {
            let launch = launch(&record, platform.clone());
            let machine = match parent.as_ref().zip(capture.as_ref()) {
                Some((parent, capture)) => parent.machine().fork(capture, launch).await?,
                None => self.host().restore(&record.origin, launch).await?,
            };
            let workspace = Workspace::of(machine, &record.lineage.plan)?;
            workspace.run_restore_hooks(report).await?;
            let record = VmRecord { created: SystemTime::now(), paused: None, ..record.clone() };
            self.adopt(workspace, record, terms, None).await
        };
        let forks: Vec<_> = (0..count).map(|_| fork()).collect();
        let at_once = 2 * std::thread::available_parallelism().map_or(1, NonZero::get);
        Ok(futures_util::stream::iter(forks).buffered(at_once).collect().await)
    }

    /// Makes a VM go on from `target`. Returns the snapshot of what it was before.
    pub async fn roll_back(
        self: &Arc<Self>,
        id: &str,
        target: SnapshotId,
        report: Reporter,
    ) -> Result<(VmInfo, SnapshotRecord)> {
        let started = Instant::now();
        self.in_turn(id, move |runtime, turn| async move {
            let target = runtime.catalog.snapshot(target)?;
            if target.lineage.source != turn.record().lineage.source {
                return Err(Error::OtherImage(target.id, turn.vm.id));
            }
            let platform =
                runtime.platform_for(&target.snapshot).await?.map_err(rewarm_machine::Error::Incompatible)?;
            let taken = runtime.put_away(&turn).await?;
            let previous = runtime.publish(&turn, taken.as_ref(), started).await?;
            let record = VmRecord { origin: target.snapshot, lineage: target.lineage, ..turn.record() };
            let workspace = runtime.go_on_from(&turn, record, false, platform).await?;
            workspace.run_restore_hooks(&report).await?;
            Ok((turn.vm.info(), previous))
        })
        .await
    }

    /// Names the VM's origin, which is what was `taken` if it was not paused before.
    pub(crate) async fn publish(
        &self,
        turn: &Turn,
        taken: Option<&(Capture, Stored)>,
        started: Instant,
    ) -> Result<SnapshotRecord> {
        let VmRecord { lineage, origin, .. } = turn.record();
        let milliseconds = |duration: Duration| (duration.as_secs_f64() * 1e4).round() / 10.0;
        let record = SnapshotRecord {
            id: SnapshotId::random(),
            vm: turn.vm.id,
            created: SystemTime::now(),
            lineage,
            snapshot: origin,
            changed_bytes: taken.map_or(0, |(_, stored)| stored.changed_bytes),
            added_bytes: taken.map_or(0, |(_, stored)| stored.added_bytes),
            pause_ms: taken.map_or(0.0, |(capture, _)| milliseconds(capture.pause)),
            durable_ms: milliseconds(started.elapsed()),
        };
        let catalog = Arc::clone(&self.catalog);
        Ok(blocking(move || catalog.publish_snapshot(&record).map(|()| record)).await?)
    }
}

/// Captures a running VM, stores that, and records it as the VM's origin.
async fn checkpoint(turn: &Turn, workspace: &Arc<Workspace>) -> Result<(Capture, Stored)> {
    let (machine, record) = (workspace.machine(), turn.record());
    let capture = machine.capture(&record.origin).await?;
    let stored = machine.store(&capture).await?;
    turn.save(VmRecord { origin: stored.snapshot.clone(), ..record }, Some(Arc::clone(workspace))).await?;
    Ok((capture, stored))
}

async fn settle(turn: &Turn, workspace: &Workspace, (capture, stored): &(Capture, Stored)) {
    if let Err(error) = workspace.machine().settle(capture, stored).await {
        tracing::warn!("the next snapshot of {} will take longer: {error}", turn.vm.id);
    }
}
