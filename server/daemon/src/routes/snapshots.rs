//! The routes for snapshots, forks and pauses.

use crate::access::{Call, Kind};
use crate::api::{Fork, Page, Resume, Rollback, RolledBack, SnapshotId, SnapshotInfo, VmInfo};
use crate::http::{Api, Nothing, Paging, by_time, member};
use crate::stream::Peer;
use crate::{Code, Failure, unreadable};

pub(super) fn add(api: &mut Api) {
    api.get(member("/v1/snapshots", "listSnapshots", "List snapshots, oldest first"), list);
    api.get(member("/v1/snapshots/{snapshot}", "getSnapshot", "Show a snapshot"), show);
    api.delete(member("/v1/snapshots/{snapshot}", "removeSnapshot", "Remove a snapshot"), remove);
    api.long(
        member("/v1/vms/{vm}/snapshot", "snapshotVm", "Store a VM while it runs on").creating(),
        snapshot,
    );
    api.long(member("/v1/vms/{vm}/fork", "forkVm", "Lease copies of a VM").creating(), fork);
    api.long(member("/v1/vms/{vm}/pause", "pauseVm", "Store a VM and end its process"), pause);
    api.long(
        member("/v1/vms/{vm}/resume", "resumeVm", "Let a paused VM go on, or boot a stopped one"),
        resume,
    );
    api.long(
        member("/v1/vms/{vm}/rollback", "rollBackVm", "Put a VM back to a snapshot").creating(),
        rollback,
    );
}

async fn list(call: Call, paging: Paging) -> Result<Page<SnapshotInfo>, Failure> {
    let records = call.own(Kind::Snapshot, call.runtime.snapshots()?, |record| record.id.to_string()).await?;
    let snapshots = records.into_iter().map(SnapshotInfo::from);
    call.naming_unreadable(
        unreadable::snapshots,
        paging.page(snapshots, |snapshot| by_time(snapshot.created, snapshot.id))?,
    )
}

async fn show(call: Call, _: Nothing) -> Result<SnapshotInfo, Failure> {
    Ok(call.runtime.find_snapshot(id(&call)?)?.into())
}

async fn remove(call: Call, _: Nothing) -> Result<SnapshotId, Failure> {
    call.runtime.remove_snapshot(id(&call)?).await?;
    call.forget(call.part("snapshot")).await;
    id(&call)
}

fn id(call: &Call) -> Result<SnapshotId, Failure> {
    call.part("snapshot").parse().map_err(|error| Failure::new(Code::UnknownSnapshot, error))
}

async fn snapshot(call: Call, _: Nothing, _: Peer) -> Result<SnapshotInfo, Failure> {
    let take = async |call: Call| Ok(call.runtime.snapshot(call.vm()).await?.into());
    call.create((Kind::Snapshot, 1), take, |taken: &SnapshotInfo| vec![taken.id.to_string()]).await
}

async fn fork(call: Call, Fork { count, ttl }: Fork, peer: Peer) -> Result<Vec<VmInfo>, Failure> {
    let fork = async move |call: Call| Ok(call.runtime.fork(call.vm(), count, ttl, peer.report).await?);
    call.create((Kind::Vm, count as usize), fork, |vms: &Vec<VmInfo>| {
        vms.iter().map(|vm| vm.id.to_string()).collect()
    })
    .await
}

async fn pause(call: Call, _: Nothing, _: Peer) -> Result<VmInfo, Failure> {
    Ok(call.runtime.pause(call.vm()).await?)
}

async fn resume(call: Call, Resume { context, reboot }: Resume, peer: Peer) -> Result<VmInfo, Failure> {
    let context = call.keeping_engine(call.context(context)?, call.runtime.info(call.vm())?.engine).await;
    let settings = call.settings(context, &peer.report).await?;
    call.state.resume_vm(call.vm(), reboot, settings, peer.report.clone()).await
}

async fn rollback(call: Call, Rollback { snapshot }: Rollback, peer: Peer) -> Result<RolledBack, Failure> {
    call.require_snapshot(&snapshot.to_string(), true).await?;
    let roll_back = async move |call: Call| {
        let (vm, previous) = call.runtime.roll_back(call.vm(), snapshot, peer.report).await?;
        Ok(RolledBack { vm, previous: previous.into() })
    };
    call.create((Kind::Snapshot, 1), roll_back, |done| vec![done.previous.id.to_string()]).await
}
