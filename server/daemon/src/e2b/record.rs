//! What makes a VM a sandbox: its record, and the timeout that ends or pauses it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use rewarm_fleet::Turns;
use rewarm_leases::{Hold, from_unix_ms, to_the_end, unix_ms};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ENVD_VERSION;
use crate::access::{Call, Purpose, lock};
use crate::api::{CommandId, TokenId, VmId, VmInfo, VmState};
use crate::command::paths::Replies;
use crate::state::State;
use crate::{Code, Failure, preview};

pub(super) const DEFAULT_TIMEOUT_S: u32 = 300;
/// How much longer a sandbox's lease lasts than its timeout, so that the timeout comes first.
const LEASE_MARGIN: Duration = Duration::from_mins(1);
const TICK: Duration = Duration::from_millis(500);
const ENDINGS_AT_ONCE: usize = 4;

/// A row of `sandboxes`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) template: String,
    #[serde(with = "humantime_serde")]
    pub(super) started: SystemTime,
    /// None while it is paused. A VM that the daemon paused for its own reasons still counts as running.
    #[serde(skip)]
    pub(super) end: Option<SystemTime>,
    pub(super) timeout_s: u32,
    pub(super) metadata: BTreeMap<String, String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) pauses_on_timeout: bool,
    pub(super) resumes_on_use: bool,
    pub(super) has_internet: bool,
    /// The tokens that have been given a grant for it. A signed URL does not say which.
    pub(super) issuers: Vec<Option<TokenId>>,
}

/// What is kept in memory about sandboxes.
#[derive(Default)]
pub(crate) struct Sandboxes {
    /// Held while a record is changed.
    pub(super) turns: Turns<VmId>,
    pub(super) notes: Mutex<HashMap<VmId, Notes>>,
}

#[derive(Default)]
pub(super) struct Notes {
    /// How each command was started, of which the guest keeps only a part.
    pub(super) commands: HashMap<CommandId, Value>,
    pub(super) watchers: HashMap<String, Arc<tokio::sync::Mutex<Replies>>>,
}

pub(super) fn lease_for(timeout_s: u32) -> Duration {
    Duration::from_secs(timeout_s.into()) + LEASE_MARGIN
}

pub(super) fn end_after(timeout_s: u32) -> Option<SystemTime> {
    Some(SystemTime::now() + Duration::from_secs(timeout_s.into()))
}

fn parse((end_ms, body): (Option<i64>, &str)) -> Result<Record, Failure> {
    let record = serde_json::from_str(body).map_err(|error| Failure::new(Code::Damaged, error))?;
    Ok(Record { end: end_ms.map(from_unix_ms), ..record })
}

impl State {
    async fn find_sandbox(&self, vm: VmId) -> Result<Option<Record>, Failure> {
        let query = sqlx::query_as("SELECT end_ms, body FROM sandboxes WHERE vm = $1").bind(vm.to_string());
        let row: Option<(Option<i64>, String)> = query.fetch_optional(self.pool().await?).await?;
        row.map(|(end_ms, body)| parse((end_ms, &body))).transpose()
    }

    pub(super) async fn sandbox(&self, id: &str) -> Result<(VmInfo, Record), Failure> {
        let vm = self.runtime.info(id)?;
        let record = self.find_sandbox(vm.id).await?;
        Ok((
            vm,
            record.ok_or_else(|| Failure::new(Code::UnknownVm, format!("{id} was not made as a sandbox")))?,
        ))
    }

    pub(super) async fn all_sandboxes(&self) -> Result<Vec<(VmInfo, Record)>, Failure> {
        let query = sqlx::query_as("SELECT vm, end_ms, body FROM sandboxes");
        let rows: Vec<(String, Option<i64>, String)> = query.fetch_all(self.pool().await?).await?;
        let mut vms: HashMap<_, _> =
            self.runtime.list_everywhere().await?.into_iter().map(|vm| (vm.id.to_string(), vm)).collect();
        let present =
            rows.iter().filter_map(|(vm, end_ms, body)| Some((vms.remove(vm)?, (*end_ms, &**body))));
        present.map(|(vm, row)| Ok((vm, parse(row)?))).collect()
    }

    pub(super) async fn save_sandbox(&self, vm: VmId, record: &Record) -> Result<(), Failure> {
        let query = sqlx::query(
            "INSERT INTO sandboxes (vm, end_ms, body) VALUES ($1, $2, $3) ON CONFLICT (vm) DO UPDATE SET end_ms = $2, body = $3",
        );
        let query = query.bind(vm.to_string()).bind(record.end.map(unix_ms)).bind(crate::to_json(record));
        query.execute(self.pool().await?).await?;
        Ok(())
    }

    /// Gives a sandbox `timeout_s` from now. The caller has its turn.
    pub(super) async fn prolong(&self, vm: VmId, record: &mut Record, timeout_s: u32) -> Result<(), Failure> {
        self.runtime.renew(&vm.to_string(), Some(lease_for(timeout_s))).await?;
        (record.end, record.timeout_s) = (end_after(timeout_s), timeout_s);
        self.save_sandbox(vm, record).await
    }

    /// The caller has its turn.
    pub(super) async fn pause_sandbox(&self, vm: &VmInfo, record: Record) -> Result<(), Failure> {
        if vm.state != VmState::Stopped {
            self.runtime.pause(&vm.id.to_string()).await?;
        }
        lock(&self.sandboxes.notes).entry(vm.id).and_modify(|notes| notes.watchers.clear());
        self.save_sandbox(vm.id, &Record { end: None, ..record }).await?;
        // A power loss must not bring back a timeout that would remove it.
        Ok(self.runtime.database().sync().await?)
    }

    pub(super) async fn remove_sandbox(&self, vm: VmId) -> Result<(), Failure> {
        let removed = self.runtime.remove(&vm.to_string()).await;
        self.forget(&vm.to_string()).await;
        lock(&self.sandboxes.notes).remove(&vm);
        Ok(removed.map(drop)?)
    }

    async fn end_sandbox(&self, vm: VmId) -> Result<(), Failure> {
        match self.runtime.take(&vm.to_string(), true).await.map_err(Failure::from) {
            // Its own host sees to it.
            Err(failure) if failure.code == Code::Moving => return Ok(()),
            Err(failure) if !failure.is_unknown() => return Err(failure),
            _ => {}
        }
        let _turn = self.sandboxes.turns.take(vm).await;
        let is_due = |record: &Record| record.end.is_some_and(|end| end <= SystemTime::now());
        let Some(mut record) = self.find_sandbox(vm).await?.filter(is_due) else { return Ok(()) };
        match self.runtime.info(&vm.to_string()) {
            Ok(info) if record.pauses_on_timeout => {
                // If the pause fails, it is tried again then.
                record.end = Some(SystemTime::now() + LEASE_MARGIN);
                self.save_sandbox(vm, &record).await?;
                self.pause_sandbox(&info, record).await
            }
            _ => self
                .remove_sandbox(vm)
                .await
                .or_else(|failure| if failure.is_unknown() { Ok(()) } else { Err(failure) }),
        }
    }
}

impl Record {
    pub(super) fn state(&self) -> &'static str {
        if self.end.is_some() { "running" } else { "paused" }
    }

    /// All that the SDKs' `Sandbox`, `ListedSandbox` and `SandboxDetail` need, but for tokens.
    pub(super) fn describe(&self, vm: &VmInfo) -> Value {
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

    /// With the caller's ways in.
    pub(super) async fn describe_for(&self, call: &Call, vm: &VmInfo) -> Result<Value, Failure> {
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
pub(crate) async fn wake(call: &Call) -> Result<Hold, Failure> {
    let (call, vm) = (call.clone(), call.runtime.info(call.vm())?.id);
    to_the_end(async move {
        let _turn = call.sandboxes.turns.take(vm).await;
        let hold = call.hold().await?;
        if let Some(mut record) = call.find_sandbox(vm).await?.filter(|record| record.end.is_none()) {
            let timeout_s = record.timeout_s.max(DEFAULT_TIMEOUT_S);
            call.prolong(vm, &mut record, timeout_s).await?;
        }
        Ok(hold)
    })
    .await
}

/// It never returns.
pub(crate) async fn enforce_timeouts(state: &State) {
    loop {
        tokio::time::sleep(TICK).await;
        lock(&state.sandboxes.notes).retain(|vm, _| state.runtime.has(&vm.to_string()));
        if !state.runtime.database().exists() {
            continue;
        }
        // A database that cannot be read is for each request to report.
        let Ok(pool) = state.pool().await else { continue };
        let query = sqlx::query_scalar("SELECT vm FROM sandboxes WHERE end_ms <= $1")
            .bind(unix_ms(state.clock.settled()));
        let due: Vec<String> = query.fetch_all(pool).await.unwrap_or_default();
        let due: Vec<VmId> = due.iter().flat_map(|vm| vm.parse()).collect();
        let end = |vm| async move {
            if let Err(error) = state.end_sandbox(vm).await {
                tracing::warn!("{vm} is past its timeout: {error}");
            }
        };
        futures_util::stream::iter(due).for_each_concurrent(ENDINGS_AT_ONCE, end).await;
    }
}
