//! The routes for snapshots, forks and pauses.

use rewarm_api::{
    Fork, Nothing, Page, Paging, Resume, Rollback, RolledBack, SnapshotId, SnapshotInfo, VmInfo, routes,
};
use rewarm_records::{Order, Owned, OwnedKind};

use crate::access::Call;
use crate::http::stream::Peer;
use crate::http::{Api, Paged};
use crate::{Result, describe};

pub(super) fn add(api: &mut Api) {
    api.get(routes::LIST_SNAPSHOTS, list);
    api.get(routes::GET_SNAPSHOT, show);
    api.delete(routes::REMOVE_SNAPSHOT, remove);
    api.long(routes::SNAPSHOT_VM, snapshot);
    api.long(routes::FORK_VM, fork);
    api.long(routes::PAUSE_VM, pause);
    api.long(routes::RESUME_VM, resume);
    api.long(routes::ROLL_BACK_VM, rollback);
}

async fn list(call: Call, paging: Paging) -> Result<Page<SnapshotInfo>> {
    let rows = call.records.snapshots(&paging.listing(call.who.member(), Order::OldestFirst)?).await?;
    Ok(call.readable(
        paging.page_of(rows.into_iter().map(|row| (row.position, row.record.map(describe::snapshot))))?,
    ))
}

async fn show(call: Call, _: Nothing) -> Result<SnapshotInfo> {
    Ok(describe::snapshot(call.records.snapshot(call.snapshot()?).await?))
}

async fn remove(call: Call, _: Nothing) -> Result<SnapshotId> {
    call.runtime.fleet().remove_snapshot(call.snapshot()?).await?;
    call.snapshot()
}

async fn snapshot(call: Call, _: Nothing, _: Peer) -> Result<SnapshotInfo> {
    let take = async |call: Call| Ok(describe::snapshot(call.runtime.snapshot(call.vm()).await?));
    call.create(OwnedKind::Snapshot, 1, take, |taken: &SnapshotInfo| vec![Owned::Snapshot(taken.id)]).await
}

async fn fork(call: Call, Fork { count, ttl }: Fork, peer: Peer) -> Result<Vec<VmInfo>> {
    let fork = async move |call: Call| Ok(call.runtime.fork(call.vm(), count, ttl, peer.report).await?);
    call.create(OwnedKind::Vm, count as usize, fork, |vms: &Vec<VmInfo>| {
        vms.iter().map(|vm| Owned::Vm(vm.id)).collect()
    })
    .await
}

async fn pause(call: Call, _: Nothing, _: Peer) -> Result<VmInfo> {
    Ok(call.runtime.pause(call.vm()).await?)
}

async fn resume(call: Call, Resume { context, reboot }: Resume, peer: Peer) -> Result<VmInfo> {
    let context =
        call.keeping_engine(call.context(context)?, call.runtime.info(call.vm()).await?.engine).await;
    let settings = call.settings(context, &peer.report).await?;
    call.state.resume_vm(call.vm(), reboot, settings, peer.report.clone()).await
}

async fn rollback(call: Call, Rollback { snapshot }: Rollback, peer: Peer) -> Result<RolledBack> {
    call.require_snapshot(snapshot, true).await?;
    let roll_back = async move |call: Call| {
        let (vm, previous) = call.runtime.roll_back(call.vm(), snapshot, peer.report).await?;
        Ok(RolledBack { vm, previous: describe::snapshot(previous) })
    };
    call.create(OwnedKind::Snapshot, 1, roll_back, |done| vec![Owned::Snapshot(done.previous.id)]).await
}
