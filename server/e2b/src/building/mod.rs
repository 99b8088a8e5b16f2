//! Building templates. A build runs its steps in a leased VM, and its result is a snapshot that tags lead to.
//!
//! The SDKs ask for a build, upload the files that it copies, send its steps, and then poll its status.

mod base;
mod cache;
mod journal;
mod shell;
mod steps;
pub(crate) mod tags;
mod tidying;
pub(crate) mod uploads;
mod work;

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::http::StatusCode;
use rewarm_api::{Code, Name};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::{Body, Query};
use rewarm_daemon::{Error, Result};
use rewarm_machine::to_the_end;
use rewarm_records::{BuildState, TemplateBuild};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::shell::STEPS;
use self::steps::Definition;
pub(crate) use self::tidying::expire;
use crate::creation::Rest;
use crate::record::Defaults;

/// The SDKs go on asking until they get no entry.
const LOG_ENTRIES_PER_STATUS: usize = 100;
/// A build that its host has not spoken for in this long has ended with that host's daemon.
const MAX_SILENCE: Duration = Duration::from_mins(2);
/// The same as for a recipe's `[machine]`.
const CPUS: std::ops::RangeInclusive<u32> = 1..=64;
const MEMORY_MIB: std::ops::RangeInclusive<u64> = 128..=512 << 10;

pub(crate) type Build = TemplateBuild<Details>;

/// What is stored about a build.
#[derive(Serialize, Deserialize)]
pub(crate) struct Details {
    size: Size,
    /// The tags that move to it if it succeeds.
    tags: Vec<Name>,
    /// Once it has succeeded.
    pub(crate) traits: Traits,
    /// Once it has failed.
    failure: Option<Failure>,
}

/// What is not asked for stays as the base has it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Size {
    cpus: Option<u8>,
    memory_bytes: Option<u64>,
}

/// What a template passes on to its sandboxes, and to templates that start from it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Traits {
    pub(crate) defaults: Defaults,
    pub(crate) start_command: Option<String>,
    pub(crate) ready_command: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    message: String,
    /// `base`, a number from 1, or `finalize`. The SDKs point at that line of the user's program.
    step: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewBuild {
    name: Option<String>,
    /// Earlier SDKs send this in place of `name`.
    alias: Option<String>,
    tags: Option<Vec<String>>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u64>,
    #[serde(flatten)]
    rest: Rest,
}

pub(crate) async fn request(call: Call, body: Body) -> Result<(StatusCode, Json<Value>)> {
    let NewBuild { name, alias, tags, cpu_count, memory_mib, rest } = body.json()?;
    rest.refuse()?;
    let name = name.or(alias).ok_or_else(|| Error::malformed("missing field `name`"))?;
    let (template, tags) = tags::of_new_build(&name, tags.unwrap_or_default())?;
    let build = Build {
        id: uuid(),
        person: call.who.scope(),
        template,
        state: BuildState::Waiting,
        seen: SystemTime::now(),
        vm: None,
        snapshot: None,
        is_tagged: false,
        body: Details {
            size: size(&call, cpu_count, memory_mib)?,
            tags,
            traits: Traits::default(),
            failure: None,
        },
    };
    tidying::tidy_builds(&call, Some(&build.person), SystemTime::now()).await?;
    call.records.add_template_build(&build).await?;
    let answer = json!({
        "templateID": build.template,
        "buildID": build.id,
        "public": false,
        "names": [build.template],
        "aliases": [build.template],
        "tags": build.body.tags,
    });
    Ok((StatusCode::ACCEPTED, Json(answer)))
}

fn size(call: &Call, cpus: Option<u32>, memory_mib: Option<u64>) -> Result<Size> {
    if cpus.is_some_and(|cpus| !CPUS.contains(&cpus)) {
        return Err(Error::malformed(format!("`cpuCount` must be from {} to {}", CPUS.start(), CPUS.end())));
    } else if memory_mib.is_some_and(|memory| !MEMORY_MIB.contains(&memory)) {
        let range = format!("from {} to {}", MEMORY_MIB.start(), MEMORY_MIB.end());
        return Err(Error::malformed(format!("`memoryMB` must be {range}")));
    }
    let size = Size {
        cpus: cpus.and_then(|cpus| cpus.try_into().ok()),
        memory_bytes: memory_mib.map(|memory| memory.next_multiple_of(2) << 20),
    };
    let refuse =
        |limit: String| Err(Error::new(Code::QuotaExceeded, format!("your templates may have {limit}")));
    match call.quota()? {
        Some(quota) if size.cpus > Some(quota.cpus) => refuse(format!("{} CPUs", quota.cpus)),
        Some(quota) if size.memory_bytes > Some(quota.memory.0) => {
            refuse(format!("{} of memory", quota.memory))
        }
        _ => Ok(size),
    }
}

/// The SDKs parse a build's id as one.
fn uuid() -> String {
    let digits = format!("{:032x}", rand::random::<u128>());
    format!("{}-{}-4{}-8{}-{}", &digits[..8], &digits[8..12], &digits[13..16], &digits[17..20], &digits[20..])
}

/// The build that the call's path names. Another's is answered like one that does not exist.
async fn named(call: &Call) -> Result<Build> {
    let build: Option<Build> =
        call.records.template_build(&call.who.scope(), call.path_part("build")).await?;
    let build = build.filter(|build| build.template.to_string() == call.path_part("template"));
    build.ok_or_else(|| Error::new(Code::UnknownImage, "there is no such build"))
}

/// The build goes on without its client.
pub(crate) async fn start(call: Call, body: Body) -> Result<StatusCode> {
    let definition = Definition::parse(&body)?;
    let build = named(&call).await?;
    to_the_end(async move {
        if !call.records.begin_template_build(&build.id).await? {
            return Err(Error::new(Code::WrongState, "this build has been started already"));
        }
        call.streams.clone().spawn(work::carry_out(call, build, definition));
        Ok(StatusCode::ACCEPTED)
    })
    .await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LogPart {
    #[serde(default)]
    logs_offset: usize,
}

pub(crate) async fn status(call: Call, Query(part): Query<LogPart>) -> Result<Json<Value>> {
    let mut build = named(&call).await?;
    if is_lost(&build, SystemTime::now()) {
        let message = "the daemon that was building it has stopped; build it again".to_owned();
        build.state = BuildState::Error;
        build.body.failure = Some(Failure { message, step: String::new() });
    }
    let entries: Vec<Value> =
        call.records.template_build_log(&build.id, part.logs_offset, LOG_ENTRIES_PER_STATUS).await?;
    let mut status = json!({
        "templateID": build.template,
        "buildID": build.id,
        "status": build.state,
        "logs": [],
        "logEntries": entries,
    });
    if let Some(failure) = build.body.failure {
        status["reason"] = json!(failure);
    }
    Ok(Json(status))
}

fn is_lost(build: &Build, now: SystemTime) -> bool {
    build.state == BuildState::Building && build.seen + MAX_SILENCE < now
}
