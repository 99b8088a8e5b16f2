//! What a sandbox may reach: at its start, and by a later change.

use axum::http::StatusCode;
use rewarm_api::{Code, HostPattern};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::Body;
use rewarm_daemon::{Error, Result};
use rewarm_machine::to_the_end;
use serde::Deserialize;

use crate::creation::Rest;
use crate::record::{self, Record};
use crate::{control, unsupported};

const EVERYWHERE: &str = "0.0.0.0/0";
const MAX_ALLOWED_HOSTS: usize = 1024;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Network {
    allow_out: Vec<String>,
    deny_out: Vec<String>,
    #[serde(flatten)]
    rest: Rest,
}

impl Network {
    /// At E2B too, `allowOut` only makes exceptions to what is denied.
    pub(crate) fn allowed(self, has_internet: Option<bool>) -> Result<Option<Vec<HostPattern>>> {
        self.rest.refuse()?;
        if self.deny_out.iter().any(|denied| denied != EVERYWHERE) {
            return Err(unsupported(&format!("any `denyOut` but {EVERYWHERE}")));
        } else if self.allow_out.len() > MAX_ALLOWED_HOSTS {
            let message = format!("`allowOut` has more than {MAX_ALLOWED_HOSTS} entries, the limit");
            return Err(Error::new(Code::TooLarge, message));
        } else if has_internet != Some(false) && self.deny_out.is_empty() {
            return Ok(None);
        }
        let parse =
            |host: &String| host.strip_suffix("/32").unwrap_or(host).parse().map_err(Error::malformed);
        self.allow_out.iter().map(parse).collect::<Result<_, _>>().map(Some)
    }
}

#[derive(Deserialize)]
struct Update {
    #[serde(rename = "allow_internet_access", alias = "allowInternetAccess")]
    has_internet: Option<bool>,
    #[serde(flatten)]
    network: Network,
}

/// Replaces all of a sandbox's rules, so a request with none opens the network again.
pub(crate) async fn update(call: Call, body: Body) -> Result<StatusCode> {
    let Update { has_internet, network } = body.json()?;
    let allowed = network.allowed(has_internet)?;
    to_the_end(async move {
        let (_lock, vm, record) = control::locked(&call).await?;
        if record.end.is_none() {
            return Err(Error::new(Code::WrongState, format!("{} is paused; connect to it first", vm.id)));
        }
        let record = Record { has_internet: allowed.is_none(), ..record };
        call.runtime.set_allowed(vm.id, allowed).await?;
        record::save(&call, vm.id, &record).await.map(|()| StatusCode::NO_CONTENT)
    })
    .await
}
