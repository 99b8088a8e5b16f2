//! A model's server on loopback, in both providers' protocols. The test plays the model: it takes each request and
//! answers it. A request that a provider would refuse fails the test.

#![allow(dead_code, reason = "each user needs a part")]

mod rules;

use std::convert::Infallible;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::oneshot;

pub(crate) const KEY: &str = "canary-model-key-5f1c9";
pub(crate) const SIGNATURE: &str = "c2lnbmVk";

/// Only keeps a failure from hanging.
const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) struct Server {
    url: String,
    requests: mpsc::Receiver<Request>,
    _stop: oneshot::Sender<()>,
}

pub(crate) struct Request {
    pub(crate) body: Value,
    pub(crate) arrived: Instant,
    /// What its reply will count as its input.
    pub(crate) input_tokens: u64,
    is_anthropic: bool,
    headers: HeaderMap,
    response: oneshot::Sender<Response>,
}

impl Server {
    pub(crate) fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let ((queue, requests), (_stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let take = async move |uri: Uri, headers: HeaderMap, bytes: Bytes| {
            let (arrived, (response, answer)) = (Instant::now(), oneshot::channel());
            let (body, is_anthropic) =
                (serde_json::from_slice(&bytes).unwrap(), uri.path() == "/v1/messages");
            _ = queue.send(Request { body, arrived, input_tokens: 100, is_anthropic, headers, response });
            answer.await.unwrap_or_default()
        };
        let routes = axum::Router::new().route("/v1/messages", axum::routing::post(take.clone()));
        let routes = routes
            .route("/v1/chat/completions", axum::routing::post(take))
            .layer(DefaultBodyLimit::disable());
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                use axum::serve::ListenerExt;
                let listener = tokio::net::TcpListener::from_std(listener)
                    .unwrap()
                    .tap_io(|socket| _ = socket.set_nodelay(true));
                tokio::select! {
                    _ = axum::serve(listener, routes).into_future() => {}
                    _ = stopped => {}
                }
            });
        });
        Self { url, requests, _stop }
    }

    /// The variables that lead a client here.
    pub(crate) fn variables(&self) -> [(&'static str, String); 4] {
        [
            ("ANTHROPIC_API_KEY", KEY.to_owned()),
            ("ANTHROPIC_BASE_URL", self.url.clone()),
            ("OPENAI_API_KEY", KEY.to_owned()),
            ("OPENAI_BASE_URL", format!("{}/v1/", self.url)),
        ]
    }

    #[track_caller]
    pub(crate) fn next(&self) -> Request {
        self.next_within(PATIENCE).expect("no request came")
    }

    #[track_caller]
    pub(crate) fn next_within(&self, time: Duration) -> Option<Request> {
        let request = self.requests.recv_timeout(time).ok()?;
        let rules = if request.is_anthropic { rules::anthropic } else { rules::openai };
        if let Err(rule) = rules(&request.headers, &request.body) {
            panic!("a provider would refuse this, since {rule}:\n{:#}", request.body["messages"]);
        }
        Some(request)
    }
}

impl Request {
    /// All that the model has been told since its last reply.
    pub(crate) fn news(&self) -> String {
        let messages = self.body["messages"].as_array().unwrap();
        let is_news = |message: &&Value| message["role"] != "assistant" && message["role"] != "system";
        let mut texts: Vec<_> =
            messages.iter().rev().take_while(is_news).map(|message| text_of(&message["content"])).collect();
        texts.reverse();
        texts.join("\n")
    }

    /// The whole conversation, as JSON.
    pub(crate) fn history(&self) -> String {
        self.body["messages"].to_string()
    }

    pub(crate) fn say(self, text: &str) {
        self.reply(text, &[], false);
    }

    pub(crate) fn call(self, name: &str, arguments: Value) {
        self.reply("", &[(name, &arguments.to_string())], false);
    }

    /// Text and calls arrive in pieces. Anthropic's come after thinking, and OpenAI's stop as if there were no call.
    pub(crate) fn reply(self, text: &str, calls: &[(&str, &str)], is_cut: bool) {
        let events = self.events(text, calls, is_cut);
        self.stream(&events, false);
    }

    pub(crate) fn events(&self, text: &str, calls: &[(&str, &str)], is_cut: bool) -> Vec<Value> {
        let halves = |text: &str| {
            <[&str; 2]>::from(text.split_at(text.floor_char_boundary(text.len() / 2))).map(str::to_owned)
        };
        let id = |index| format!("call_{}_{index}", self.body["messages"].as_array().unwrap().len());
        if !self.is_anthropic {
            let mut deltas = Vec::from(halves(text).map(|half| json!({ "content": half })));
            for (index, (name, _)) in calls.iter().enumerate() {
                deltas.push(json!({ "tool_calls": [{ "index": index, "id": id(index), "function": { "name": name, "arguments": "" } }] }));
            }
            for half in 0..2 {
                let piece = |(index, (_, arguments)): (usize, &(&str, &str))| json!({ "index": index, "function": { "arguments": halves(arguments)[half] } });
                deltas.extend(calls.iter().enumerate().map(|call| json!({ "tool_calls": [piece(call)] })));
            }
            let usage = json!({ "prompt_tokens": self.input_tokens + 30, "completion_tokens": 10, "prompt_tokens_details": { "cached_tokens": 30 } });
            let end = json!({ "choices": [{ "delta": {}, "finish_reason": if is_cut { "length" } else { "stop" } }] });
            let chunks = deltas.into_iter().map(
                |delta| json!({ "choices": [{ "delta": delta, "finish_reason": null }], "usage": null }),
            );
            return chunks.chain([end, json!({ "choices": [], "usage": usage }), "[DONE]".into()]).collect();
        }
        let thought = [
            json!({ "type": "thinking_delta", "thinking": "Hm." }),
            json!({ "type": "signature_delta", "signature": SIGNATURE }),
        ];
        let mut blocks = vec![
            (json!({ "type": "thinking", "thinking": "" }), thought.to_vec()),
            (json!({ "type": "redacted_thinking", "data": SIGNATURE }), Vec::new()),
            (
                json!({ "type": "text", "text": "" }),
                halves(text).map(|half| json!({ "type": "text_delta", "text": half })).to_vec(),
            ),
        ];
        blocks.extend(calls.iter().enumerate().map(|(index, (name, arguments))| {
            let deltas =
                halves(arguments).map(|half| json!({ "type": "input_json_delta", "partial_json": half }));
            (json!({ "type": "tool_use", "id": id(index), "name": name, "input": {} }), deltas.to_vec())
        }));
        let usage =
            json!({ "input_tokens": self.input_tokens, "cache_read_input_tokens": 30, "output_tokens": 1 });
        let mut events = vec![
            json!({ "type": "message_start", "message": { "usage": usage } }),
            json!({ "type": "ping" }),
        ];
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            events.push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
            events.extend(
                deltas
                    .into_iter()
                    .map(|delta| json!({ "type": "content_block_delta", "index": index, "delta": delta })),
            );
            events.push(json!({ "type": "content_block_stop", "index": index }));
        }
        let reason = if is_cut {
            "max_tokens"
        } else if calls.is_empty() {
            "end_turn"
        } else {
            "tool_use"
        };
        events.push(json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": { "output_tokens": 10 } }));
        events.push(json!({ "type": "message_stop" }));
        events
    }

    /// Sends `events` with status 200, and then ends or `stalls`.
    pub(crate) fn stream(self, events: &[Value], stalls: bool) {
        let frame = |event: &Value| match (event.as_str(), event["type"].as_str()) {
            (Some(text), _) => format!("data: {text}\n\n"),
            (None, Some(kind)) => format!("event: {kind}\r\ndata: {event}\r\n\r\n"),
            (None, None) => format!(": comment\ndata: {event}\n\n"),
        };
        let text: String = events.iter().map(frame).collect();
        let (first, second) = text.as_bytes().split_at(text.len() / 2);
        let chunks = stream::iter([first, second].map(|half| Ok::<_, Infallible>(half.to_vec())));
        let body = Body::from_stream(chunks.chain(stream::pending().take(stalls.into())));
        _ = self
            .response
            .send(Response::builder().header("content-type", "text/event-stream").body(body).unwrap());
    }

    pub(crate) fn fail(self, status: u16, headers: &[(&str, &str)], message: &str) {
        let response = headers.iter().fold(Response::builder().status(status), |response, (name, value)| {
            response.header(*name, *value)
        });
        _ = self
            .response
            .send(response.body(json!({ "error": { "message": message } }).to_string().into()).unwrap());
    }
}

fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text_of).collect::<Vec<_>>().join("\n"),
        block if block["is_error"] == true => format!("Error: {}", text_of(&block["content"])),
        block => block
            .get("text")
            .or(block.get("content"))
            .map_or_else(|| format!("[{}]", block["type"].as_str().unwrap()), text_of),
    }
}
