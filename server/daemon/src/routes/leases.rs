//! The routes for leases.

use rewarm_api::{
    Code, HolderKind, Lease, Nothing, Page, Paging, Renew, Target, VmHolder, VmInfo, VmLogs, WarmUp, Warmed,
    routes,
};
use rewarm_records::{Order, Owned, OwnedKind, Terms};

use crate::access::Call;
use crate::http::stream::Peer;
use crate::http::{Api, Paged};
use crate::{Error, Result, preview};

pub(super) fn add(api: &mut Api) {
    api.long(routes::LEASE, lease);
    api.long(routes::WARM_UP, warm_up);
    api.get(routes::LIST_VMS, list);
    api.get(routes::GET_VM, show);
    api.delete(routes::REMOVE_VM, remove);
    api.get(routes::GET_VM_LOGS, logs);
    api.post(routes::RENEW_LEASE, renew);
    api.post(routes::CREATE_PREVIEW, preview::create);
}

async fn lease(call: Call, request: Lease, mut peer: Peer) -> Result<VmInfo> {
    let Lease { context, target, tree, ttl, idle } = request;
    let context = call.context(context)?;
    let target = call.permitted(target, &context, &peer.report).await?;
    let lease = async move |call: Call| {
        let settings = call.settings_for(&target, context, &peer.report).await?;
        let terms = Terms { ttl, idle };
        let Some(tree) = tree else {
            return Ok(Box::pin(call.runtime.lease(target, terms, &settings, &peer.report)).await?);
        };
        let found = Box::pin(super::trees::find(&call, &target, tree, &settings, &mut peer)).await?;
        Ok(Box::pin(call.runtime.lease_found(found, terms, &settings, &peer.report)).await?)
    };
    call.create(OwnedKind::Vm, 1, lease, |vm: &VmInfo| vec![Owned::Vm(vm.id)]).await
}

async fn warm_up(call: Call, WarmUp { context, target }: WarmUp, peer: Peer) -> Result<Warmed> {
    if matches!(target, Target::Snapshot(_) | Target::Reboot(_)) {
        return Err(Error::new(Code::BadRequest, "only an image or a repository can be warmed up"));
    }
    let context = call.context(context)?;
    let target = call.permitted(target, &context, &peer.report).await?;
    let settings = call.settings_for(&target, context, &peer.report).await?;
    let is_posted = peer.sender.is_absent();
    let warm = async move {
        let _in_progress = call.streams.token();
        let warmed = call.runtime.warm_up(target, &settings, &peer.report);
        let ready = call.stopping.run_until_cancelled(warmed).await.unwrap_or(Ok(false))?;
        Ok(Warmed { ready })
    };
    // A page posts it while someone types. If that takes a build, the build must outlive the page.
    if is_posted { rewarm_machine::to_the_end(warm).await } else { warm.await }
}

async fn list(call: Call, paging: Paging) -> Result<Page<VmInfo>> {
    let rows = call.runtime.list(paging.listing(call.who.member(), Order::OldestFirst)?).await?;
    let mut page = call.readable(paging.page_of(rows.into_iter().map(|row| (row.position, row.vm)))?);
    let ids: Vec<_> = page.items.iter().map(|vm| vm.id).collect();
    let mut holders = call.records.vm_holders(&ids).await?;
    for vm in &mut page.items {
        vm.holder = match vm.deadline {
            Some(_) => holders.remove(&vm.id),
            None => Some(VmHolder { kind: HolderKind::Run, user: None, session: None, title: None }),
        };
    }
    Ok(page)
}

async fn show(call: Call, _: Nothing) -> Result<VmInfo> {
    Ok(call.runtime.info(call.vm()).await?)
}

async fn remove(call: Call, _: Nothing) -> Result<VmInfo> {
    Ok(call.runtime.remove(call.vm()).await?)
}

async fn logs(call: Call, _: Nothing) -> Result<VmLogs> {
    let (console, services) = call.runtime.logs(call.vm()).await?;
    Ok(VmLogs { console, services: services.into_iter().collect() })
}

async fn renew(call: Call, Renew { ttl }: Renew) -> Result<VmInfo> {
    Ok(call.runtime.renew(call.vm(), ttl).await?)
}
