//! A model's server on loopback, in all three protocols. The test plays the model: it takes each request and answers it. A
//! request that a provider would refuse fails the test.

#![allow(dead_code, reason = "each user needs a part")]

pub(crate) mod models;
mod replies;
mod rules;
pub(crate) mod sdk;

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Path};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use self::rules::items;

pub(crate) const KEY: &str = "canary-model-key-5f1c9";
pub(crate) const SIGNATURE: &str = "c2lnbmVk";
pub(crate) const THOUGHT: &str = "Hm, so.";
/// How the runtime asks for a review.
pub(crate) const REVIEW: &str = "Review the change before it is committed.";

/// Only keeps a failure from hanging.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protocol {
    Messages,
    Responses,
    Chat,
}

impl Protocol {
    fn name(self) -> &'static str {
        match self {
            Self::Messages => "messages",
            Self::Responses => "responses",
            Self::Chat => "chat",
        }
    }
}

pub(crate) struct Server {
    pub(crate) url: String,
    requests: mpsc::Receiver<Request>,
    shows_reviews: Arc<AtomicBool>,
    _stop: oneshot::Sender<()>,
}

pub(crate) struct Request {
    pub(crate) body: Value,
    /// The body as it was sent.
    pub(crate) bytes: Bytes,
    pub(crate) headers: HeaderMap,
    pub(crate) protocol: Protocol,
    pub(crate) arrived: Instant,
    /// What its reply will count as its input.
    pub(crate) input_tokens: u64,
    /// Stands for all of the request that thinking is bound to.
    prefix_digest: String,
    response: oneshot::Sender<Response>,
}

impl Server {
    pub(crate) fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (queue, requests) = mpsc::channel();
        let (_stop, stopped) = oneshot::channel();
        let shows_reviews = Arc::<AtomicBool>::default();
        let route = |protocol| {
            let (queue, shows_reviews) = (queue.clone(), Arc::clone(&shows_reviews));
            post(async move |headers: HeaderMap, bytes: Bytes| {
                let (request, answer) = Request::new(protocol, headers, bytes);
                if let Some(request) = request.unless_routine(shows_reviews.load(Ordering::Relaxed)) {
                    _ = queue.send(request);
                }
                answer.await.unwrap_or_default()
            })
        };
        let info =
            async |Path(name): Path<String>| models::info(&name).map(Json).ok_or(StatusCode::NOT_FOUND);
        let routes = axum::Router::new()
            .route("/v1/messages", route(Protocol::Messages))
            .route("/v1/responses", route(Protocol::Responses))
            .route("/v1/chat/completions", route(Protocol::Chat))
            .route("/v1/models", get(async || Json(models::listing())))
            .route("/v1/models/{name}", get(info))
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
        Self { url, requests, shows_reviews, _stop }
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

    /// Has the test answer requests for a review too. Until then the model finds nothing, and repeats its last reply.
    pub(crate) fn show_reviews(&self) {
        self.shows_reviews.store(true, Ordering::Relaxed);
    }

    #[track_caller]
    pub(crate) fn next(&self) -> Request {
        self.next_within(PATIENCE).expect("no request came")
    }

    #[track_caller]
    pub(crate) fn next_within(&self, time: Duration) -> Option<Request> {
        let mut request = self.requests.recv_timeout(time).ok()?;
        if let Err(rule) = request.admit() {
            panic!(
                "a provider would refuse this, since {rule}:\n{:.20000}",
                format!("{:#}", json!(request.messages()))
            );
        }
        Some(request)
    }
}

impl Request {
    fn new(protocol: Protocol, headers: HeaderMap, bytes: Bytes) -> (Self, oneshot::Receiver<Response>) {
        let arrived = Instant::now();
        let (response, answer) = oneshot::channel();
        let body = serde_json::from_slice(&bytes).unwrap();
        let prefix_digest = String::new();
        (Self { body, bytes, headers, protocol, arrived, input_tokens: 100, prefix_digest, response }, answer)
    }

    fn admit(&mut self) -> Result<(), String> {
        self.prefix_digest = rules::prefix_digests(&self.body, self.messages()).pop().unwrap();
        rules::check(self.protocol, &self.headers, &self.body)
    }

    /// Answers a request that the test need not see, and returns any other.
    fn unless_routine(mut self, shows_reviews: bool) -> Option<Self> {
        if let Some(message) = models::refusal(self.protocol, &self.body) {
            self.fail(400, &[], message);
            return None;
        }
        let is_review =
            self.news().contains(&format!("<runtime>\n{REVIEW}")) && self.news().ends_with("</runtime>");
        if shows_reviews || !is_review || self.admit().is_err() {
            return Some(self);
        }
        let content =
            &self.messages().iter().rfind(|message| message["role"] == "assistant").unwrap()["content"];
        let said = content.as_str().or_else(|| items(content).last()?["text"].as_str()).unwrap().to_owned();
        self.say(&said);
        None
    }

    fn messages(&self) -> &[Value] {
        items(&self.body[if self.protocol == Protocol::Responses { "input" } else { "messages" }])
    }

    /// All that the model has been told since its last reply.
    pub(crate) fn news(&self) -> String {
        let is_news = |message: &&Value| {
            matches!(message["role"].as_str(), Some("user" | "tool"))
                || message["type"] == "function_call_output"
        };
        let mut texts: Vec<_> = self.messages().iter().rev().take_while(is_news).map(text_of).collect();
        texts.reverse();
        texts.join("\n")
    }

    /// The whole conversation, as JSON.
    pub(crate) fn history(&self) -> String {
        json!(self.messages()).to_string()
    }

    /// The names of the tools that the model is offered.
    pub(crate) fn tools(&self) -> Vec<&str> {
        let tools = items(&self.body["tools"]).iter();
        tools.filter_map(|tool| tool["name"].as_str().or(tool["function"]["name"].as_str())).collect()
    }

    /// Whether it starts with an `earlier` request, byte for byte up to that one's closing brackets.
    pub(crate) fn continues(&self, earlier: &[u8]) -> bool {
        self.bytes.starts_with(earlier.strip_suffix(b"]}").unwrap())
    }

    pub(crate) fn say(self, text: &str) {
        self.reply(text, &[], false);
    }

    pub(crate) fn call(self, name: &str, arguments: Value) {
        self.reply("", &[(name, &arguments.to_string())], false);
    }

    pub(crate) fn reply(self, text: &str, calls: &[(&str, &str)], is_cut: bool) {
        let events = self.events(text, calls, is_cut);
        self.stream(&events, false);
    }

    /// Sends `events` with status 200, and then ends or `stalls`.
    pub(crate) fn stream(self, events: &[Value], stalls: bool) {
        let text: String = events.iter().map(frame).collect();
        let (first, second) = text.as_bytes().split_at(text.len() / 2);
        let chunks = stream::iter([first, second].map(|half| Ok::<_, Infallible>(half.to_vec())));
        self.send_events(Body::from_stream(chunks.chain(stream::pending().take(stalls.into()))));
    }

    /// Sends each of `events` after `pause`.
    pub(crate) fn drip(self, events: Vec<Value>, pause: Duration) {
        let chunks = stream::iter(events).then(move |event| async move {
            tokio::time::sleep(pause).await;
            Ok::<_, Infallible>(frame(&event))
        });
        self.send_events(Body::from_stream(chunks));
    }

    fn send_events(self, body: Body) {
        _ = self
            .response
            .send(Response::builder().header("content-type", "text/event-stream").body(body).unwrap());
    }

    pub(crate) fn fail(self, status: u16, headers: &[(&str, &str)], message: &str) {
        self.answer(status, headers, json!({ "error": { "message": message } }).to_string());
    }

    pub(crate) fn answer(self, status: u16, headers: &[(&str, &str)], body: String) {
        let response = headers.iter().fold(Response::builder().status(status), |response, (name, value)| {
            response.header(*name, *value)
        });
        _ = self.response.send(response.body(body.into()).unwrap());
    }
}

fn frame(event: &Value) -> String {
    match (event.as_str(), event["type"].as_str()) {
        (Some(text), _) => format!("data: {text}\n\n"),
        (None, Some(kind)) => format!("event: {kind}\r\ndata: {event}\r\n\r\n"),
        (None, None) => format!(": comment\ndata: {event}\n\n"),
    }
}

fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text_of).collect::<Vec<_>>().join("\n"),
        block if block["is_error"] == true => format!("Error: {}", text_of(&block["content"])),
        block => {
            let inner = ["text", "content", "output"].into_iter().find_map(|name| block.get(name));
            inner.map_or_else(|| "[image]".to_owned(), text_of)
        }
    }
}
