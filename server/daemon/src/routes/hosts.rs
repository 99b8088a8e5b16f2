//! The routes for a fleet's hosts.

use rewarm_api::{Code, Drain, Drained, HostId, HostInfo, Nothing, Page, Paging, routes};

use crate::access::Call;
use crate::fleet::PeerTask;
use crate::http::{Api, Paged};
use crate::{Error, Result};

pub(super) fn add(api: &mut Api) {
    api.get(routes::LIST_HOSTS, list);
    api.delete(routes::REMOVE_HOST, remove);
    api.post(routes::DRAIN_HOST, drain);
}

async fn list(call: Call, paging: Paging) -> Result<Page<HostInfo>> {
    paging.page(call.hosts().await?, |host| host.id.map(String::from).unwrap_or_default())
}

/// Finds a host by its id or, if no other has the same, by its name.
async fn find(call: &Call) -> Result<(HostId, HostInfo)> {
    call.peering()?;
    let wanted = call.path_part("host");
    let mut hosts = call.hosts().await?;
    hosts.retain(|host| host.id.is_some_and(|id| id.to_string() == wanted) || host.name == wanted);
    if hosts.len() > 1 {
        return Err(Error::new(
            Code::BadRequest,
            format!("{} hosts are called `{wanted}`; name one by its id", hosts.len()),
        ));
    }
    let found = hosts.pop().and_then(|host| Some((host.id?, host)));
    found.ok_or_else(|| Error::new(Code::NotFound, format!("the fleet has no host `{wanted}`")))
}

async fn remove(call: Call, _: Nothing) -> Result<HostInfo> {
    let (id, host) = find(&call).await?;
    if !call.records.forget_host(id, call.peering()?.membership.host()).await? {
        return Err(Error::new(
            Code::WrongState,
            format!("{id} is not known to be gone; drain it and stop its daemon first"),
        ));
    }
    Ok(host)
}

async fn drain(call: Call, request: Drain) -> Result<Drained> {
    let (id, _) = find(&call).await?;
    let drained = call.state.perform(PeerTask::Drain(id, request)).await?;
    serde_json::from_value(drained).map_err(|error| Error::new(Code::Internal, error))
}
