//! Snapshots of leased VMs, forks of them, and going back to a snapshot.

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use rewarm_fleet::Fetch;
use rewarm_images::{Reporter, Workspace};
use rewarm_machine::{Capture, Stored, blocking, to_the_end};
use rewarm_records::{SnapshotRecord, Terms, VmRecord};
use rewarm_types::vm::{VmInfo, VmState};
use rewarm_types::{SnapshotId, VmId};

use crate::deadlines::check_terms;
use crate::pausing::launch;
use crate::vm::VmGuard;
use crate::{Error, MAX_FORKS, Result, Runtime};

impl Runtime {
    /// Takes a snapshot, and returns once it is durable. A paused VM stays paused.
    pub async fn snapshot(self: &Arc<Self>, id: VmId) -> Result<SnapshotRecord> {
        let started = Instant::now();
        self.with_guard(id, move |runtime, guard| async move {
            let Some(workspace) = guard.workspace()? else {
                return runtime.publish(&guard, None, started).await;
            };
            let taken = runtime.checkpoint(&guard, &workspace).await?;
            let record = runtime.publish(&guard, Some(&taken), started).await;
            // The guard goes along, and nobody else need wait for this.
            tokio::spawn(async move { settle(&guard, &workspace, &taken).await });
            record
        })
        .await
    }

    /// Gives a snapshot a second id, which outlasts the first. No data is copied.
    pub async fn copy_snapshot(self: &Arc<Self>, id: SnapshotId) -> Result<SnapshotId> {
        let record =
            SnapshotRecord { id: SnapshotId::random(), added_bytes: 0, ..self.records().snapshot(id).await? };
        let runtime = Arc::clone(self);
        to_the_end(async move {
            let _fetched = runtime.fleet().supply(record.snapshot.parts(), Fetch::Nothing).await?;
            let host = Arc::clone(runtime.host());
            let snapshot = record.snapshot.clone();
            let _pins = blocking(move || snapshot.pin(host.store())).await?;
            runtime.fleet().add_snapshot(&record).await?;
            Ok(record.id)
        })
        .await
    }

    /// Stores the memory and the disk of every leased VM that runs, so that its row names all of it as it is now. The VMs
    /// run on, and no snapshot is made.
    pub async fn store_running(self: &Arc<Self>, report: &Reporter) -> Result<()> {
        for vm in
            self.list_here().into_iter().filter(|vm| vm.state == VmState::Running && vm.deadline.is_some())
        {
            report.step(format!("Storing {}", vm.id));
            let store = self.with_guard(vm.id, |runtime, guard| async move {
                if let Some(workspace) = guard.workspace()? {
                    settle(&guard, &workspace, &runtime.checkpoint(&guard, &workspace).await?).await;
                }
                Ok(())
            });
            match store.await {
                Ok(()) | Err(Error::Unknown(_) | Error::Stopped(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Leases `count` copies of a VM as it is now, each for `ttl` or as long as their parent. It makes all or none.
    pub async fn fork(
        self: &Arc<Self>,
        id: VmId,
        count: u32,
        ttl: Option<Duration>,
        report: Reporter,
    ) -> Result<Vec<VmInfo>> {
        if !(1..=MAX_FORKS).contains(&count) {
            return Err(Error::ForkCount);
        }
        self.with_guard(id, move |runtime, guard| async move {
            let terms = guard.vm.status().lease.terms;
            let terms = Terms { ttl: ttl.unwrap_or(terms.ttl), ..terms };
            check_terms(terms)?;
            let _places = runtime.places(count as usize).await?;
            let results = runtime.make_forks(&guard, count, terms, &report).await?;
            if results.iter().any(Result::is_err) {
                for made in results.iter().flatten() {
                    runtime.remove(made.id).await?;
                }
            }
            results.into_iter().collect()
        })
        .await
    }

    async fn make_forks(
        &self,
        guard: &VmGuard,
        count: u32,
        terms: Terms,
        report: &Reporter,
    ) -> Result<Vec<Result<VmInfo>>> {
        let parent = guard.workspace()?;
        if let Some(parent) = &parent
            && parent.machine().has_many_layers().await?
        {
            settle(guard, parent, &self.checkpoint(guard, parent).await?).await;
        }
        let record = guard.record();
        let platform =
            self.platform_for(&record.origin).await?.map_err(|why| Error::Stranded(guard.vm.id, why))?;
        let _fetched = if parent.is_none() {
            self.fleet().supply_for_restore(&record.origin).await?
        } else {
            Vec::new()
        };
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
            let record = VmRecord { created: self.clock().now(), paused: None, ..record.clone() };
            self.adopt(workspace, record, terms, None).await
        };
        let forks: Vec<_> = (0..count).map(|_| fork()).collect();
        let at_once = 2 * std::thread::available_parallelism().map_or(1, NonZero::get);
        Ok(futures_util::stream::iter(forks).buffered(at_once).collect().await)
    }

    /// Makes a VM go on from `target`. Returns the snapshot of what it was before.
    pub async fn roll_back(
        self: &Arc<Self>,
        id: VmId,
        target: SnapshotId,
        report: Reporter,
    ) -> Result<(VmInfo, SnapshotRecord)> {
        let started = Instant::now();
        self.with_guard(id, move |runtime, guard| async move {
            let target = runtime.records().snapshot(target).await?;
            if target.lineage.source != guard.record().lineage.source {
                return Err(Error::OtherImage(target.id, guard.vm.id));
            }
            let platform =
                runtime.platform_for(&target.snapshot).await?.map_err(rewarm_machine::Error::Incompatible)?;
            let taken = runtime.pause_guarded(&guard).await?;
            let previous = runtime.publish(&guard, taken.as_ref(), started).await?;
            let record = VmRecord { origin: target.snapshot, lineage: target.lineage, ..guard.record() };
            let workspace = runtime.go_on_from(&guard, record, false, platform).await?;
            workspace.run_restore_hooks(&report).await?;
            Ok((guard.vm.info(), previous))
        })
        .await
    }

    /// Captures a running VM, stores that, and records it as the VM's origin.
    async fn checkpoint(&self, guard: &VmGuard, workspace: &Arc<Workspace>) -> Result<(Capture, Stored)> {
        let machine = workspace.machine();
        let record = guard.record();
        let capture = machine.capture(&record.origin).await?;
        let stored = machine.store(&capture).await?;
        self.save(guard, VmRecord { origin: stored.snapshot.clone(), ..record }, Some(Arc::clone(workspace)))
            .await?;
        Ok((capture, stored))
    }

    /// Names the VM's origin, which is what was `taken` if it was not paused before.
    pub(crate) async fn publish(
        &self,
        guard: &VmGuard,
        taken: Option<&(Capture, Stored)>,
        started: Instant,
    ) -> Result<SnapshotRecord> {
        let VmRecord { lineage, origin, .. } = guard.record();
        let milliseconds = |duration: Duration| (duration.as_secs_f64() * 1e4).round() / 10.0;
        let record = SnapshotRecord {
            id: SnapshotId::random(),
            vm: guard.vm.id,
            created: self.clock().now(),
            lineage,
            snapshot: origin,
            changed_bytes: taken.map_or(0, |(_, stored)| stored.changed_bytes),
            added_bytes: taken.map_or(0, |(_, stored)| stored.added_bytes),
            pause_ms: taken.map_or(0.0, |(capture, _)| milliseconds(capture.pause)),
            durable_ms: milliseconds(started.elapsed()),
        };
        self.fleet().add_snapshot(&record).await?;
        Ok(record)
    }
}

async fn settle(guard: &VmGuard, workspace: &Workspace, (capture, stored): &(Capture, Stored)) {
    if let Err(error) = workspace.machine().settle(capture, stored).await {
        tracing::warn!("the next snapshot of {} will take longer: {error}", guard.vm.id);
    }
}
