//! What makes a VM a sandbox: its record.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rewarm_api::{Code, TokenId, VmId, VmInfo, VmState};
use rewarm_daemon::access::{Call, Purpose};
use rewarm_daemon::command::paths::Replies;
use rewarm_daemon::{Error, Result, State, base_image, preview};
use rewarm_guest::protocol::CommandId;
use rewarm_images::CHECKOUT;
use rewarm_leases::InUse;
use rewarm_machine::{Locks, lock, to_the_end};
use rewarm_records::SandboxRow;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;

use crate::ENVD_VERSION;
use crate::metrics::Sample;

pub(crate) const DEFAULT_TIMEOUT_S: u32 = 300;
/// How much longer a sandbox's lease lasts than its timeout, so that the timeout comes first.
pub(crate) const LEASE_MARGIN: Duration = Duration::from_mins(1);

/// What is stored about a sandbox.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) template: String,
    #[serde(with = "humantime_serde")]
    pub(crate) started: SystemTime,
    /// None while it is paused. A VM that the daemon paused for its own reasons still counts as running.
    #[serde(skip)]
    pub(crate) end: Option<SystemTime>,
    pub(crate) timeout_s: u32,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) env: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) defaults: Defaults,
    pub(crate) pauses_on_timeout: bool,
    pub(crate) resumes_on_use: bool,
    pub(crate) has_internet: bool,
    /// The tokens that have been given an access token for it. A signed URL does not say which.
    pub(crate) issuers: Vec<Option<TokenId>>,
}

/// Who runs commands and where, if a template has said so.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Defaults {
    pub(crate) user: Option<String>,
    pub(crate) workdir: Option<String>,
}

impl Defaults {
    /// Where a command starts, if it names this `user`. A built-in image has no checkout of the user's to start in.
    pub(crate) fn home(&self, user: Option<&str>, is_built_in: bool) -> &str {
        match (&self.workdir, user.or(self.user.as_deref())) {
            (Some(workdir), _) => workdir,
            _ if !is_built_in => CHECKOUT,
            (_, Some("root")) => "/root",
            _ => base_image::HOME,
        }
    }
}

/// What is kept in memory about sandboxes.
#[derive(Default)]
pub(crate) struct Sandboxes {
    /// Held while a record is changed.
    pub(crate) locks: Locks<VmId>,
    pub(crate) notes: Mutex<HashMap<VmId, Notes>>,
}

#[derive(Default)]
pub(crate) struct Notes {
    /// How each command was started, of which the guest keeps only a part.
    pub(crate) commands: HashMap<CommandId, Value>,
    pub(crate) watchers: HashMap<String, Arc<tokio::sync::Mutex<Replies>>>,
    /// The latest metrics, oldest first.
    pub(crate) samples: Vec<Sample>,
}

pub(crate) fn lease_for(timeout_s: u32) -> Duration {
    Duration::from_secs(timeout_s.into()) + LEASE_MARGIN
}

pub(crate) fn end_after(timeout_s: u32) -> Option<SystemTime> {
    Some(SystemTime::now() + Duration::from_secs(timeout_s.into()))
}

pub(crate) async fn find(state: &State, vm: VmId) -> Result<Option<Record>> {
    Ok(state.records.sandbox(vm).await?.map(Record::from))
}

pub(crate) async fn get(state: &State, id: VmId) -> Result<(VmInfo, Record)> {
    let vm = state.runtime.info(id).await?;
    let not_a_sandbox = || Error::new(Code::UnknownVm, format!("{id} was not made as a sandbox"));
    Ok((vm, find(state, id).await?.ok_or_else(not_a_sandbox)?))
}

pub(crate) async fn save(state: &State, vm: VmId, record: &Record) -> Result<()> {
    Ok(state.records.save_sandbox(vm, record.end, record).await?)
}

/// Keeps others from changing a sandbox's record.
pub(crate) async fn lock_record(state: &State, vm: VmId) -> OwnedMutexGuard<()> {
    state.part::<Sandboxes>().locks.take(vm).await
}

/// Gives a sandbox `timeout_s` from now. The caller has locked its record.
pub(crate) async fn prolong(state: &State, vm: VmId, record: &mut Record, timeout_s: u32) -> Result<()> {
    state.runtime.renew(vm, Some(lease_for(timeout_s))).await?;
    (record.end, record.timeout_s) = (end_after(timeout_s), timeout_s);
    save(state, vm, record).await
}

/// The caller has locked its record.
pub(crate) async fn pause(state: &State, vm: &VmInfo, record: Record) -> Result<()> {
    if vm.state != VmState::Stopped {
        state.runtime.pause(vm.id).await?;
    }
    lock(&state.part::<Sandboxes>().notes).entry(vm.id).and_modify(|notes| notes.watchers.clear());
    save(state, vm.id, &Record { end: None, ..record }).await?;
    // A power loss must not bring back a timeout that would remove it.
    Ok(state.records.sync().await?)
}

pub(crate) async fn remove(state: &State, vm: VmId) -> Result<()> {
    state.runtime.remove(vm).await?;
    lock(&state.part::<Sandboxes>().notes).remove(&vm);
    Ok(())
}

impl From<SandboxRow<Record>> for Record {
    fn from(row: SandboxRow<Record>) -> Self {
        Self { end: row.end, ..row.body }
    }
}

impl Record {
    pub(crate) fn state(&self) -> &'static str {
        if self.end.is_some() { "running" } else { "paused" }
    }

    /// All that the SDKs' `Sandbox`, `ListedSandbox` and `SandboxDetail` need, but for tokens.
    pub(crate) fn describe(&self, vm: &VmInfo) -> Value {
        let time = |time| humantime::format_rfc3339_millis(time).to_string();
        let on_timeout = if self.pauses_on_timeout { "pause" } else { "kill" };
        json!({
            "sandboxID": vm.id,
            "templateID": self.template,
            "alias": self.template,
            "clientID": "rewarm",
            "envdVersion": ENVD_VERSION,
            "startedAt": time(self.started),
            "endAt": time(self.end.unwrap_or(self.started)),
            "cpuCount": vm.cpus,
            "memoryMB": vm.memory_bytes >> 20,
            "diskSizeMB": vm.disk_bytes >> 20,
            "state": self.state(),
            "metadata": self.metadata,
            "allowInternetAccess": self.has_internet,
            "lifecycle": { "onTimeout": on_timeout, "autoResume": self.resumes_on_use },
            "pausedRetentionSeconds": null,
            "expiresAt": null,
        })
    }

    /// The same description, with the caller's access tokens.
    pub(crate) async fn describe_for(&self, call: &Call, vm: &VmInfo) -> Result<Value> {
        let mut sandbox = self.describe(vm);
        for (field, purpose) in
            [("envdAccessToken", Purpose::Sandbox), ("trafficAccessToken", Purpose::AllPorts)]
        {
            sandbox[field] = call.grant(call.who.token, vm.id, purpose, None).await?.into();
        }
        sandbox["domain"] = preview::base(call).ok().map(|url| url.authority().to_owned()).into();
        Ok(sandbox)
    }
}

/// Uses any VM. A paused sandbox runs again, for its last timeout and at least five minutes.
pub(crate) async fn wake(call: &Call) -> Result<InUse> {
    let call = call.clone();
    to_the_end(async move {
        let _lock = lock_record(&call, call.vm()).await;
        let in_use = call.use_vm().await?;
        if let Some(mut record) = find(&call, call.vm()).await?.filter(|record| record.end.is_none()) {
            let timeout_s = record.timeout_s.max(DEFAULT_TIMEOUT_S);
            prolong(&call, call.vm(), &mut record, timeout_s).await?;
        }
        Ok(in_use)
    })
    .await
}
