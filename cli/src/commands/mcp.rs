//! `rewarm mcp`: VMs as tools, for any client of the Model Context Protocol.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use rewarm_api::kind::{Get, Posted};
use rewarm_api::{
    BuildRequest, Client, Command, Context, Failure, FileEntry, Finished, Fork, GuestPath, Lease, Listing,
    MAX_PAGE_ITEMS, Nothing, Page, Paging, Route, SnapshotInfo, Target, VmInfo, Whole, routes,
};
use rewarm_types::Source;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::vm;
use crate::context;
use crate::daemon::{Attempts, Connection};

/// How much of a file, or of each of a command's outputs, is returned. More would fill a model's context.
const MAX_TEXT_BYTES: usize = 64 << 10;

/// A failure is a result that the model sees.
type Answer = Result<String, String>;

#[derive(Clone)]
struct Tools {
    client: Client,
    context: Context,
    /// None for a remote daemon.
    data_dir: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
struct NewLease {
    /// An image, a snapshot's id, a git URL, or `.` for this project with its uncommitted changes. By default `base`, a
    /// Debian system with Python and Node.js.
    target: Option<String>,
    /// Pause the VM after this many seconds; by default 3600. Its next use resumes it.
    ttl_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct Vm {
    /// The VM's id.
    vm: String,
}

#[derive(Deserialize, JsonSchema)]
struct Exec {
    /// The VM's id.
    vm: String,
    /// A script for `sh -c`, which starts in /workspace.
    command: String,
    /// Its standard input.
    stdin: Option<String>,
    /// Kill it after this many seconds; by default 600.
    timeout_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct At {
    /// The VM's id.
    vm: String,
    /// Absolute, or within /workspace.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
struct Reading {
    #[serde(flatten)]
    at: At,
    /// How many bytes to pass over.
    offset: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct Writing {
    #[serde(flatten)]
    at: At,
    /// The file's whole text.
    content: String,
}

#[derive(Deserialize, JsonSchema)]
struct Forking {
    /// The VM's id.
    vm: String,
    /// How many copies; by default 1.
    count: Option<u32>,
}

async fn answer(work: impl Future<Output = Result<impl ToString>>) -> Answer {
    work.await.map(|result| result.to_string()).map_err(|error| format!("{error:#}"))
}

fn seconds(count: Option<u32>, default: u32) -> Duration {
    Duration::from_secs(count.unwrap_or(default).into())
}

fn brief(vm: &VmInfo) -> Value {
    json!({ "vm": vm.id, "image": vm.image, "state": vm.state })
}

#[tool_router]
impl Tools {
    #[tool(
        description = "List the images that can be leased, and the VMs that are.",
        annotations(read_only_hint = true)
    )]
    async fn list(&self) -> Answer {
        answer(async {
            let paging = Paging { limit: Some(MAX_PAGE_ITEMS), cursor: None };
let images = self.get(&routes::LIST_IMAGES, &paging).await?;
let vms = self.get(&routes::LIST_VMS, &paging).await?;
            let images = images.items.iter().map(|image| json!({ "image": image.name, "repository": image.source }));
            Ok(json!({ "images": Vec::from_iter(images), "vms": Vec::from_iter(vms.items.iter().map(brief)) }))
        })
        .await
    }

    #[tool(
        description = "Lease a private Linux VM with its services running. The first lease of a repository builds its image."
    )]
    async fn lease(&self, Parameters(NewLease { target, ttl_seconds }): Parameters<NewLease>) -> Answer {
        answer(async {
            let target = context::target(self.data_dir.is_none(), target.as_deref().unwrap_or("base"), None)?;
            // A model may have been talked into it, and could then read any repository of the user's.
            match &target {
                Target::Repository(BuildRequest { source: Source::Path(path), .. })
                    if path.starts_with(std::env::current_dir()?) => {}
                Target::Repository(BuildRequest { source: Source::Url(url), .. })
                    if !url.to_ascii_lowercase().starts_with("file:") => {}
                Target::Repository(_) => {
                    bail!("a repository on this host must be within the folder that `rewarm mcp` runs in")
                }
                _ => {}
            }
            let lease = Lease {
                context: self.context.clone(),
                tree: None,
                target,
                ttl: seconds(ttl_seconds, 3600),
                idle: None,
            };
            Ok(brief(&self.post(&routes::LEASE, &lease).await?))
        })
        .await
    }

    #[tool(description = "Run a shell command in a VM, and return its status and the end of its output.")]
    async fn exec(
        &self,
        Parameters(Exec { vm, command, stdin, timeout_seconds }): Parameters<Exec>,
    ) -> Answer {
        answer(async {
            let done = self.run(&vm, ["sh", "-c", &command], stdin, seconds(timeout_seconds, 600)).await?;
            let end = |text: &str| text[text.ceil_char_boundary(text.len().saturating_sub(MAX_TEXT_BYTES))..].to_owned();
            let truncated = done.stdout.len().max(done.stderr.len()) > MAX_TEXT_BYTES;
            Ok(json!({ "status": done.outcome.status, "stdout": end(&done.stdout), "stderr": end(&done.stderr), "truncated": truncated }))
        })
        .await
    }

    #[tool(description = "Read up to 64 KiB of a text file in a VM.", annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(Reading { at, offset }): Parameters<Reading>) -> Answer {
        answer(async {
            let (entry, offset): (FileEntry, _) = (
                self.get(&routes::STAT_FILE.at(vm::parse(&at.vm)?), &GuestPath { path: at.path, user: None })
                    .await?,
                u64::from(offset.unwrap_or(0)),
            );
            if entry.is_folder {
                bail!("{} is a folder", entry.path);
            }
            // The guest cuts it, since a file may be of any size.
            let script = format!(r#"true <"$0" && tail -c +{} <"$0" | head -c {MAX_TEXT_BYTES}"#, offset + 1);
            let done =
                self.run(&at.vm, ["sh", "-c", &script, &entry.path], None, Duration::from_mins(1)).await?;
            match offset + MAX_TEXT_BYTES as u64 {
                _ if done.outcome.status != 0 => bail!("{}", done.stderr),
                next if next < entry.size => {
                    Ok(format!("{}\n[{} bytes in all; go on at offset {next}]", done.stdout, entry.size))
                }
                _ => Ok(done.stdout),
            }
        })
        .await
    }

    #[tool(description = "Write a text file in a VM, making the folders above it.")]
    async fn write_file(&self, Parameters(Writing { at, content }): Parameters<Writing>) -> Answer {
        answer(async {
            let route = routes::WRITE_FILE.at(vm::parse(&at.vm)?);
            let path = GuestPath { path: at.path, user: None };
            let entry: FileEntry =
                self.call(|| self.client.put(&route, &path, content.clone().into())).await?;
            Ok(json!({ "path": entry.path, "size": entry.size }))
        })
        .await
    }

    #[tool(
        description = "List a folder in a VM. A folder's path ends with a slash.",
        annotations(read_only_hint = true)
    )]
    async fn list_folder(&self, Parameters(at): Parameters<At>) -> Answer {
        answer(async {
            let listing =
                Listing { path: at.path, user: None, depth: None, limit: Some(MAX_PAGE_ITEMS), cursor: None };
            let Page { items, next, .. } =
                self.get(&routes::LIST_FOLDER.at(vm::parse(&at.vm)?), &listing).await?;
            let lines =
                items.into_iter().map(|entry| entry.path + if entry.is_folder { "/\n" } else { "\n" });
            Ok(lines.chain(next.map(|_| "[only the first 1000]".to_owned())).collect::<String>())
        })
        .await
    }

    #[tool(
        description = "Store a VM's disk and memory while it runs on. `lease` starts new VMs from the snapshot."
    )]
    async fn snapshot(&self, Parameters(Vm { vm }): Parameters<Vm>) -> Answer {
        answer(async {
            let taken: SnapshotInfo =
                self.post(&routes::SNAPSHOT_VM.at(vm::parse(&vm)?), &Nothing {}).await?;
            Ok(json!({ "snapshot": taken.id }))
        })
        .await
    }

    #[tool(description = "Lease copies of a VM as it is now, running processes included.")]
    async fn fork(&self, Parameters(Forking { vm, count }): Parameters<Forking>) -> Answer {
        answer(async {
            let fork = Fork { count: count.unwrap_or(1), ttl: None };
            let forks: Vec<VmInfo> = self.post(&routes::FORK_VM.at(vm::parse(&vm)?), &fork).await?;
            Ok(Value::from_iter(forks.iter().map(brief)))
        })
        .await
    }

    #[tool(
        description = "End a VM and delete its files. Its snapshots and forks stay.",
        annotations(destructive_hint = true)
    )]
    async fn remove(&self, Parameters(Vm { vm }): Parameters<Vm>) -> Answer {
        answer(async {
            let route = routes::REMOVE_VM.at(vm::parse(&vm)?);
            Ok(brief(&self.call(|| self.client.delete(&route, &Nothing {})).await?))
        })
        .await
    }
}

#[tool_handler(
    name = "rewarm",
    instructions = "Lease a VM, work in it by its id, and remove it when you are done."
)]
impl ServerHandler for Tools {}

impl Tools {
    async fn call<T, Work: Future<Output = Result<T, Failure>>>(&self, call: impl Fn() -> Work) -> Result<T> {
        let mut attempts = Attempts::new(self.data_dir.clone());
        loop {
            let failure = match call().await {
                Ok(result) => return Ok(result),
                Err(failure) => failure,
            };
            attempts.after(failure).await?;
        }
    }

    async fn get<Query: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<Get, (), Query, T>,
        query: &Query,
    ) -> Result<T> {
        self.call(|| self.client.get(route, query)).await
    }

    async fn post<Body: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<impl Posted, (), Body, T>,
        body: &Body,
    ) -> Result<T> {
        self.call(|| self.client.post(route, body)).await
    }

    async fn run<const N: usize>(
        &self,
        vm: &str,
        argv: [&str; N],
        stdin: Option<String>,
        limit: Duration,
    ) -> Result<Finished> {
        let request =
            Command { argv: argv.map(str::to_owned).into(), timeout: Some(limit), ..Command::default() };
        self.post(
            &routes::EXEC_WHOLE.at(vm::parse(vm)?),
            &Whole { request, stdin: stdin.unwrap_or_default() },
        )
        .await
    }
}

pub(super) async fn serve(connection: &Connection) -> Result<u8> {
    let client = connection.client.clone();
    let context = connection.context.clone();
    Tools { client, context, data_dir: connection.local_data_dir() }
        .serve(rmcp::transport::stdio())
        .await?
        .waiting()
        .await?;
    Ok(0)
}
