//! MCP servers: the operator's on the host, with their credentials, and the repository's in its VM.
//!
//! The model finds a server's tools by asking. So no request waits for a server to start, and the list of tools that
//! providers cache never changes.

mod listing;

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rewarm_types::model::Call;
use rmcp::model::{CallToolRequestParams, JsonObject, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{IntoTransport, StreamableHttpClientTransport, TokioChildProcess};
use serde::Deserialize;
use serde_json::{Value, json};

use self::listing::Listed;
use super::files::{absolute, load};
use super::{Done, Tools, invalid, parse};
use crate::knowledge::{self, SERVERS_FILE};
use crate::work::Pipe;
use crate::{Error, McpServer, Result};

/// How long starting a server and one call to it may take.
const TIMEOUT: Duration = Duration::from_mins(5);
const MAX_IMAGES: usize = 4;

type Client = RunningService<RoleClient, ()>;

/// Those that a turn has started, by name. They end with this.
#[derive(Default)]
pub(super) struct Servers(HashMap<String, (Client, Option<Pipe>)>);

#[derive(Deserialize)]
struct Mcp {
    server: String,
    tool: Option<String>,
    arguments: Option<JsonObject>,
}

impl Tools {
    pub(super) async fn mcp(&mut self, call: &Call) -> Result<Done> {
        let request: Mcp = parse(call)?;
        let name = request.server.clone();
        if !self.work.environment.options.mcp.contains_key(&name) {
            self.turn_vm.writable().await?;
        }
        let answer = tokio::time::timeout(TIMEOUT, self.ask_server(call, request)).await;
        answer.map_err(|_| failure(&name, "it did not answer in 5 minutes"))?
    }

    async fn ask_server(&mut self, call: &Call, Mcp { server: name, tool, arguments }: Mcp) -> Result<Done> {
        // One that fails is not put back, so the next call starts it anew.
        let server = match (self.servers.0.remove(&name), self.work.environment.options.mcp.get(&name)) {
            (Some(server), _) => server,
            (None, Some(settings)) => (self.start_on_host(&name, settings).await?, None),
            (None, None) => self.start_in_guest(&name).await?,
        };
        let done = match tool {
            None => {
                let tools = server.0.list_all_tools().await.map_err(|error| failure(&name, error))?;
                let listed = |tool: rmcp::model::Tool| Listed {
                    name: tool.name.into_owned(),
                    description: tool.description.unwrap_or_default().into_owned(),
                    schema: json!(*tool.input_schema),
                };
                let tools: Vec<_> = tools.into_iter().map(listed).collect();
                match serde_json::from_value(arguments.unwrap_or_default().into()) {
                    Ok(query) => Done::saying(listing::answer(&tools, &query)),
                    Err(error) => Done { is_error: true, ..Done::saying(format!("in `arguments`: {error}")) },
                }
            }
            Some(tool) => {
                self.begin(call, None, Vec::new()).await?;
                let request = CallToolRequestParams::new(tool).with_arguments(arguments.unwrap_or_default());
                match server.0.call_tool(request).await {
                    Ok(result) => self.unpack(&json!(result)).await,
                    Err(rmcp::ServiceError::McpError(error)) => {
                        Done { is_error: true, ..Done::saying(error.message) }
                    }
                    Err(error) => return Err(failure(&name, error)),
                }
            }
        };
        self.servers.0.insert(name, server);
        Ok(done)
    }

    async fn unpack(&self, result: &Value) -> Done {
        let mut texts = Vec::new();
        let mut images = Vec::new();
        for item in result["content"].as_array().into_iter().flatten() {
            let text = item["text"].as_str().or(item["resource"]["text"].as_str());
            match (text, item["data"].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok())) {
                (Some(text), _) => texts.push(text.to_owned()),
                (None, Some(bytes)) if item["type"] == "image" && images.len() < MAX_IMAGES => {
                    match self.keep_image(&format!("picture{}", images.len() + 1), bytes).await {
                        Ok(name) => images.push(name),
                        Err(error) => texts.push(format!("[{error}]")),
                    }
                }
                _ => texts.push(format!(
                    "[{} {}]",
                    item["type"].as_str().unwrap_or_default(),
                    item["uri"].as_str().unwrap_or("left out")
                )),
            }
        }
        texts.extend(result.get("structuredContent").filter(|_| texts.is_empty()).map(Value::to_string));
        Done { is_error: result["isError"] == true, images, ..Done::saying(texts.join("\n")) }
    }

    /// Reads a secret, and keeps it out of the session's log.
    async fn concealed(&self, variable: &str, file: &Path) -> Result<String> {
        let secret = rewarm_network::load_secret(file).await?;
        self.work.log.conceal([(variable, &*secret)]);
        Ok(secret)
    }

    async fn start_on_host(&self, name: &str, settings: &McpServer) -> Result<Client> {
        if let Some(url) = &settings.url {
            let mut config = StreamableHttpClientTransportConfig::with_uri(&**url);
            if let Some(file) = &settings.token_file {
                config = config.auth_header(self.concealed("MCP_TOKEN", file).await?);
            }
            let transport =
                StreamableHttpClientTransport::with_client(self.work.sessions.http().await?.clone(), config);
            return connect(transport).await.map_err(|error| failure(name, error));
        }
        let (program, arguments) =
            settings.command.split_first().ok_or_else(|| failure(name, "it has no command"))?;
        let mut command = crate::host_command(program, arguments);
        command.envs(&settings.env);
        for (variable, file) in &settings.secret_files {
            command.env(variable, self.concealed(variable, file).await?);
        }
        // What it prints may hold its credentials, so it stays out of the daemon's log.
        let started =
            TokioChildProcess::builder(command).stderr(Stdio::null()).process_tree_cleanup(true).spawn();
        let (transport, _) = started.map_err(|error| failure(name, format!("{program}: {error}")))?;
        connect(transport).await.map_err(|error| failure(name, error))
    }

    async fn start_in_guest(&self, name: &str) -> Result<(Client, Option<Pipe>)> {
        let vm = self.turn_vm.writable().await?;
        let file =
            load(&vm, &absolute(&vm, SERVERS_FILE)).await?.map(|bytes| knowledge::Servers::parse(&bytes));
        let server = file.transpose().map_err(invalid)?.unwrap_or_default().servers.remove(name);
        let Some(knowledge::Server { command: Some(program), args, env }) = server else {
            return Err(invalid(format!(
                "neither the operator nor {SERVERS_FILE} has a server `{name}` with a command"
            )));
        };
        let mut command = vm.command([&*program].into_iter().chain(args.iter().map(String::as_str)));
        for (variable, value) in env {
            let named = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
            let known = command
                .env
                .iter()
                .rfind(|(other, _)| Some(&**other) == named)
                .map(|(_, value)| value.clone());
            command.env.push((variable, known.unwrap_or(value)));
        }
        let (stream, pipe) = vm.pipe(command).await?;
        match connect(tokio::io::split(stream)).await {
            Ok(client) => Ok((client, Some(pipe))),
            Err(error) => Err(failure(name, format!("{error}\n{}", pipe.complaint()))),
        }
    }
}

/// Speaks the revision without a handshake where the server does, and the one before it otherwise.
async fn connect<E: std::error::Error + Send + Sync + 'static, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
) -> Result<Client, String> {
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    ().serve_with_lifecycle(transport, lifecycle).await.map_err(|error| error.to_string())
}

fn failure(name: &str, cause: impl Display) -> Error {
    invalid(format!("the server `{name}` failed: {cause}"))
}
