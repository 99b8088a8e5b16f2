//! The routes for a fleet's hosts.

use crate::access::Call;
use crate::api::{Drain, Drained, HostInfo, Page};
use crate::fleet::Errand;
use crate::http::{Api, Nothing, Paging, admin};
use crate::{Code, Failure};

pub(super) fn add(api: &mut Api) {
    api.get(admin("/v1/hosts", "listHosts", "List the fleet's hosts"), list);
    api.delete(admin("/v1/hosts/{host}", "removeHost", "Forget a host that is lost or has stopped"), remove);
    api.post(
        admin("/v1/hosts/{host}/drain", "drainHost", "Move all work off a host, or let it take work again"),
        drain,
    );
}

async fn list(call: Call, paging: Paging) -> Result<Page<HostInfo>, Failure> {
    paging.page(call.hosts().await?, |host| host.id.clone())
}

/// By its id or, if no other has it, its name.
async fn find(call: &Call) -> Result<HostInfo, Failure> {
    let (wanted, mut hosts) = (call.part("host"), call.hosts().await?);
    hosts.retain(|host| host.id == wanted || host.name == wanted);
    if hosts.len() > 1 {
        return Err(Failure::new(
            Code::BadRequest,
            format!("{} hosts are called `{wanted}`; name one by its id", hosts.len()),
        ));
    }
    hosts.pop().ok_or_else(|| Failure::new(Code::NotFound, format!("the fleet has no host `{wanted}`")))
}

async fn remove(call: Call, _: Nothing) -> Result<HostInfo, Failure> {
    let host = find(&call).await?;
    if !call.member()?.fleet.forget_host(&host.id).await? {
        return Err(Failure::new(
            Code::WrongState,
            format!("{} is not known to be gone; drain it and stop its daemon first", host.id),
        ));
    }
    Ok(host)
}

async fn drain(call: Call, request: Drain) -> Result<Drained, Failure> {
    let drained = call.state.errand(Errand::Drain(find(&call).await?.id, request)).await?;
    serde_json::from_value(drained).map_err(|error| Failure::new(Code::Internal, error))
}
