//! JSON-RPC with an agent in the guest, one message a line. It is as hostile as the guest.

use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::work::{Pipe, Vm};
use crate::{AgentOptions, Error, Result};

const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The agent ends with this.
pub(super) struct Link {
    lines: FramedRead<DuplexStream, LinesCodec>,
    pipe: Pipe,
    requests: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    id: Value,
    method: Option<String>,
    params: Value,
    result: Value,
    error: Option<Value>,
}

/// What an agent sends.
pub(super) enum Heard {
    /// The result of the latest request, or why the agent refused it.
    Answer(Result<Value, String>),
    /// A `session/update`.
    Update(Value),
    /// A `session/request_permission`, with its id.
    Permission(Value, Value),
}

impl Link {
    pub(super) async fn start(vm: &Vm, options: &AgentOptions) -> Result<Self> {
        let mut command = vm.command(options.command.iter().map(String::as_str));
        command.env.extend(options.env.clone());
        let (stream, pipe) = vm.pipe(command).await?;
        Ok(Self {
            lines: FramedRead::new(stream, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES)),
            pipe,
            requests: 0,
        })
    }

    pub(super) async fn ask(&mut self, method: &str, params: Value) {
        self.requests += 1;
        self.send(json!({ "id": self.requests, "method": method, "params": params })).await;
    }

    /// Makes a request, and passes over what comes before its answer.
    pub(super) async fn call(&mut self, method: &str, params: Value) -> Result<Result<Value, String>> {
        self.ask(method, params).await;
        loop {
            match self.next().await? {
                Heard::Answer(answer) => return Ok(answer),
                Heard::Permission(id, _) => self.permit(id, None).await,
                Heard::Update(_) => {}
            }
        }
    }

    /// Chooses one of the options of a request for permission.
    pub(super) async fn permit(&mut self, id: Value, option: Option<&Value>) {
        let outcome = option.map_or_else(
            || json!({ "outcome": "cancelled" }),
            |option| json!({ "outcome": "selected", "optionId": option["optionId"] }),
        );
        self.send(json!({ "id": id, "result": { "outcome": outcome } })).await;
    }

    pub(super) async fn next(&mut self) -> Result<Heard> {
        loop {
            let line = match self.lines.next().await {
                Some(Ok(line)) => line,
                Some(Err(error)) => return Err(failed(error.to_string())),
                None => {
                    return Err(failed(format!("it ended before it answered\n{}", self.pipe.complaint())));
                }
            };
            // Some agents log to their standard output.
            let Ok(Message { id, method, mut params, result, error }) = serde_json::from_str(&line) else {
                continue;
            };
            match method.as_deref() {
                None if id == self.requests => {
                    let refusal =
                        |error: Value| error["message"].as_str().unwrap_or("it gave no reason").to_owned();
                    return Ok(Heard::Answer(error.map(refusal).map_or(Ok(result), Err)));
                }
                Some("session/update") if params.is_object() => {
                    return Ok(Heard::Update(params["update"].take()));
                }
                Some("session/request_permission") => return Ok(Heard::Permission(id, params)),
                Some(_) if !id.is_null() => {
                    self.send(
                        json!({ "id": id, "error": { "code": -32601, "message": "Method not found" } }),
                    )
                    .await;
                }
                _ => {}
            }
        }
    }

    /// An agent that has gone is noticed by the reader.
    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        _ = self.lines.get_mut().write_all(format!("{message}\n").as_bytes()).await;
    }
}

pub(super) fn failed(said: String) -> Error {
    Error::Guest { what: "the agent", said: crate::redact::abridged(said.trim(), 8192) }
}
