//! The routes for leases.

use rewarm_leases::Terms;

use crate::access::{Call, Kind};
use crate::api::{Lease, Page, Renew, Target, VmInfo, VmLogs, WarmUp, Warmed};
use crate::http::{Api, Nothing, Paging, by_time, member};
use crate::stream::Peer;
use crate::{Code, Failure, preview, unreadable};

pub(super) fn add(api: &mut Api) {
    api.long(member("/v1/leases", "lease", "Lease a VM").creating(), lease);
    api.long(member("/v1/warm-ups", "warmUp", "Have a VM ready for the next five minutes"), warm_up);
    api.get(member("/v1/vms", "listVms", "List VMs, oldest first"), list);
    api.get(member("/v1/vms/{vm}", "getVm", "Show a VM"), show);
    api.delete(member("/v1/vms/{vm}", "removeVm", "End a VM and delete its files"), remove);
    api.get(member("/v1/vms/{vm}/logs", "getVmLogs", "Read a VM's console and its services' logs"), logs);
    api.post(member("/v1/vms/{vm}/renew", "renewLease", "Move a lease's deadline"), renew);
    api.post(
        member("/v1/vms/{vm}/previews", "createPreview", "Make a link to a guest's port"),
        preview::create,
    );
}

async fn lease(
    call: Call,
    Lease { context, target, ttl, idle }: Lease,
    peer: Peer,
) -> Result<VmInfo, Failure> {
    let context = call.context(context)?;
    let target = call.permitted(target, &context, &peer.report).await?;
    let lease = async move |call: Call| {
        let settings = call.settings_for(&target, context, &peer.report).await?;
        Ok(call.runtime.lease(target, Terms { ttl, idle }, &settings, &peer.report).await?)
    };
    call.create((Kind::Vm, 1), lease, |vm: &VmInfo| vec![vm.id.to_string()]).await
}

async fn warm_up(call: Call, WarmUp { context, target }: WarmUp, peer: Peer) -> Result<Warmed, Failure> {
    if matches!(target, Target::Snapshot(_) | Target::Reboot(_)) {
        return Err(Failure::new(Code::BadRequest, "only an image or a repository can be warmed up"));
    }
    let context = call.context(context)?;
    let target = call.permitted(target, &context, &peer.report).await?;
    let settings = call.settings_for(&target, context, &peer.report).await?;
    Ok(Warmed { ready: call.runtime.warm_up(target, &settings, &peer.report).await? })
}

async fn list(call: Call, paging: Paging) -> Result<Page<VmInfo>, Failure> {
    let vms = call.own(Kind::Vm, call.runtime.list_everywhere().await?, |vm| vm.id.to_string()).await?;
    call.naming_unreadable(unreadable::vms, paging.page(vms, |vm| by_time(vm.created, vm.id))?)
}

async fn show(call: Call, _: Nothing) -> Result<VmInfo, Failure> {
    Ok(call.runtime.info(call.vm())?)
}

async fn remove(call: Call, _: Nothing) -> Result<VmInfo, Failure> {
    let removed = call.runtime.remove(call.vm()).await?;
    call.forget(call.vm()).await;
    Ok(removed)
}

async fn logs(call: Call, _: Nothing) -> Result<VmLogs, Failure> {
    let (console, services) = call.runtime.logs(call.vm()).await?;
    Ok(VmLogs { console, services: services.into_iter().collect() })
}

async fn renew(call: Call, Renew { ttl }: Renew) -> Result<VmInfo, Failure> {
    Ok(call.runtime.renew(call.vm(), ttl).await?)
}
