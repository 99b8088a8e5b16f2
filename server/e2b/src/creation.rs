//! Making sandboxes: from a template, and by forking.

use std::collections::BTreeMap;
use std::time::SystemTime;

use axum::Json;
use axum::http::{HeaderMap, StatusCode, Uri};
use rewarm_api::{Code, Context, VmId, VmInfo};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::{Body, idempotency};
use rewarm_daemon::{Error, Result};
use rewarm_images::Reporter;
use rewarm_records::{Owned, OwnedKind, Terms};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::network::Network;
use crate::record::{self, DEFAULT_TIMEOUT_S, Record, end_after, lease_for};
use crate::templates::{self, Resolved};
use crate::unsupported;

/// The default of the calls that predate `/v2`.
const OLD_TIMEOUT_S: u32 = 15;
/// The limit for a sandbox's metadata and variables together.
const MAX_RECORD_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewSandbox {
    #[serde(rename = "templateID")]
    template: String,
    timeout: Option<u32>,
    auto_pause: Option<bool>,
    auto_resume: Option<Switch>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    #[serde(rename = "allow_internet_access")]
    has_internet: Option<bool>,
    network: Option<Network>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
struct Switch {
    enabled: bool,
}

/// The options of a request that are not carried out here.
#[derive(Default, Deserialize)]
pub(crate) struct Rest(BTreeMap<String, Value>);

impl Rest {
    /// Refuses any that asks for something other than what happens anyway.
    pub(crate) fn refuse(&self) -> Result<()> {
        let is_moot = |name: &str, value: &Value| match name {
            _ if [Value::Null, json!({}), json!([])].contains(value) => true,
            "secure" | "requireHealthyGuest" => true,
            "memory" | "autoPauseMemory" => *value == true,
            _ => *value == false,
        };
        let asked = self.0.iter().find(|(name, value)| !is_moot(name, value));
        asked.map_or(Ok(()), |(name, _)| Err(unsupported(&format!("the option `{name:.64}`"))))
    }
}

pub(crate) async fn create(
    call: Call,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Value>)> {
    let default = if uri.path().starts_with("/v2/") { DEFAULT_TIMEOUT_S } else { OLD_TIMEOUT_S };
    let request = body.json()?;
    let maker = call.clone();
    let work =
        Box::pin(async move { maker.attend(make(&maker, request, default)).await.map(|id| id.to_string()) });
    // Only the id is remembered, so that the database holds no access token.
    let id = idempotency::once(&call, (&uri, &headers, &body.0), work).await?;
    let (vm, record) =
        record::get(&call, id.parse().map_err(|error| Error::new(Code::Damaged, error))?).await?;
    Ok((StatusCode::CREATED, Json(record.describe_for(&call, &vm).await?)))
}

async fn make(call: &Call, request: NewSandbox, default_timeout_s: u32) -> Result<VmId> {
    let NewSandbox {
        template,
        timeout,
        auto_pause,
        auto_resume,
        metadata,
        env_vars,
        has_internet,
        network,
        rest,
    } = request;
    rest.refuse()?;
    let allow = network.unwrap_or_default().allowed(has_internet)?;
    let Resolved { target, mut env, traits } = templates::resolve(call, &template).await?;
    env.extend(env_vars.unwrap_or_default());
    let mut record = Record {
        template,
        started: SystemTime::now(),
        end: None,
        timeout_s: timeout.unwrap_or(default_timeout_s),
        metadata: metadata.unwrap_or_default(),
        env,
        defaults: traits.defaults,
        pauses_on_timeout: auto_pause == Some(true),
        resumes_on_use: auto_resume.is_some_and(|switch| switch.enabled),
        has_internet: allow.is_none(),
        issuers: vec![call.who.token],
    };
    if rewarm_daemon::to_json(&record).len() > MAX_RECORD_BYTES {
        return Err(Error::new(
            Code::TooLarge,
            "a sandbox's metadata and variables are larger than 256 KiB, the limit",
        ));
    }
    let context = Context { allow, asker: call.who.asker(), ..call.options.context.clone() };
    let report = Reporter::new(drop);
    let target = call.permitted(target, &context, &report).await?;
    let lease = async move |call: Call| {
        let settings = call.settings_for(&target, context, &report).await?;
        let terms = Terms { ttl: lease_for(record.timeout_s), idle: None };
        let vm = call.runtime.lease(target, terms, &settings, &report).await?;
        (record.started, record.end) = (SystemTime::now(), end_after(record.timeout_s));
        record::save(&call, vm.id, &record).await.map(|()| vm.id)
    };
    call.create(OwnedKind::Vm, 1, lease, |id| vec![Owned::Vm(*id)]).await
}

#[derive(Deserialize)]
struct Fork {
    timeout: Option<u32>,
    count: Option<u32>,
}

pub(crate) async fn fork(call: Call, body: Body) -> Result<(StatusCode, Json<Vec<Value>>)> {
    let Fork { timeout, count } = body.json()?;
    let (_, parent) = record::get(&call, call.vm()).await?;
    let timeout_s = timeout.unwrap_or(DEFAULT_TIMEOUT_S);
    let count = count.unwrap_or(1);
    let fork = async move |call: Call| {
        let vms =
            call.runtime.fork(call.vm(), count, Some(lease_for(timeout_s)), Reporter::new(drop)).await?;
        let started = SystemTime::now();
        let end = end_after(timeout_s);
        let issuers = vec![call.who.token];
        let record = Record { started, end, timeout_s, issuers, ..parent };
        for vm in &vms {
            record::save(&call, vm.id, &record).await?;
        }
        Ok((vms, record))
    };
    let ids = |(vms, _): &(Vec<VmInfo>, Record)| vms.iter().map(|vm| Owned::Vm(vm.id)).collect();
    let (vms, record) = call.attend(call.create(OwnedKind::Vm, count as usize, fork, ids)).await?;
    let mut forks = Vec::new();
    for vm in &vms {
        forks.push(json!({ "sandbox": record.describe_for(&call, vm).await? }));
    }
    Ok((StatusCode::CREATED, Json(forks)))
}
