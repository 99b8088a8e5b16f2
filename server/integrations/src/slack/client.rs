//! Calls to Slack's Web API.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::header::RETRY_AFTER;
use rewarm_api::Code;
use rewarm_daemon::http::header;
use rewarm_daemon::settings::slack::Rules;
use rewarm_daemon::{Error, Result, State};
use rewarm_machine::lock;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(15);
const PASSING_ERRORS: [&str; 5] =
    ["ratelimited", "internal_error", "fatal_error", "service_unavailable", "request_timeout"];
/// The wait after a 429 that names none, and the longest that is obeyed.
const DEFAULT_PAUSE_SECONDS: u64 = 30;
const MAX_PAUSE_SECONDS: u64 = 600;

pub(crate) struct Slack {
    pub(super) rules: Rules,
    pub(super) http: reqwest::Client,
    pauses: Arc<Pauses>,
}

/// For each method that has met its rate limit, when it may be called again.
#[derive(Default)]
struct Pauses(Mutex<HashMap<String, Instant>>);

/// Where a conversation is.
#[derive(Clone, Copy)]
pub(crate) struct ThreadAddress<'a> {
    pub(crate) channel: &'a str,
    /// The id of the thread's first message.
    pub(crate) root: &'a str,
}

impl Slack {
    pub(crate) async fn new(state: &State) -> Result<Self> {
        let rules = state
            .config()?
            .slack
            .clone()
            .ok_or_else(|| Error::new(Code::NotFound, "config.toml has no [slack]"))?;
        Ok(Self { rules, http: state.sessions.http().await?.clone(), pauses: state.part() })
    }

    /// Calls a method as the app's bot.
    pub(super) async fn call(&self, method: &str, fields: &[(&str, &str)]) -> Result<Value> {
        self.call_with(&self.rules.token_file, method, fields).await
    }

    pub(super) async fn call_with(
        &self,
        token_file: &Path,
        method: &str,
        fields: &[(&str, &str)],
    ) -> Result<Value> {
        let limited =
            || Error::new(Code::RemoteFailed, format!("Slack's rate limit for {method} is reached"));
        if lock(&self.pauses.0).get(method).is_some_and(|end| Instant::now() < *end) {
            return Err(limited());
        }
        let base = self
            .rules
            .api_url
            .as_ref()
            .map_or("https://slack.com/api", |url| url.as_str().trim_end_matches('/'));
        let request = self.http.post(format!("{base}/{method}")).bearer_auth(load_token(token_file).await?);
        let response = request.form(fields).timeout(TIMEOUT).send().await.map_err(unreachable)?;
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            let seconds = header(response.headers(), RETRY_AFTER.as_str()).and_then(|text| text.parse().ok());
            let pause = Duration::from_secs(seconds.unwrap_or(DEFAULT_PAUSE_SECONDS).min(MAX_PAUSE_SECONDS));
            lock(&self.pauses.0).insert(method.to_owned(), Instant::now() + pause);
            return Err(limited());
        }
        let answer: Value =
            response.error_for_status().map_err(unreachable)?.json().await.map_err(unreachable)?;
        // Slack reports other failures with status 200.
        if answer["ok"] == true {
            return Ok(answer);
        }
        let error = answer["error"].as_str().unwrap_or_default();
        let code = if PASSING_ERRORS.contains(&error) { Code::RemoteFailed } else { Code::Forbidden };
        Err(Error::new(code, format!("Slack refused {method}: {error}")))
    }

    /// Adds a message, which is already escaped, to a thread. Returns its id.
    pub(super) async fn post(&self, at: ThreadAddress<'_>, text: &str) -> Result<String> {
        self.post_fields(at, &[("text", text)]).await
    }

    /// Adds a message of `blocks`. Notifications show `text`, and so does the thread if Slack refuses the blocks.
    pub(super) async fn post_blocks(
        &self,
        at: ThreadAddress<'_>,
        blocks: &Value,
        text: &str,
    ) -> Result<String> {
        match self.post_fields(at, &[("text", text), ("blocks", &blocks.to_string())]).await {
            Err(failure) if !failure.may_pass() => self.post(at, text).await,
            posted => posted,
        }
    }

    async fn post_fields(&self, at: ThreadAddress<'_>, content: &[(&str, &str)]) -> Result<String> {
        // A link that Slack unfolds is a request that whoever wrote it can read.
        let common = [
            ("channel", at.channel),
            ("thread_ts", at.root),
            ("unfurl_links", "false"),
            ("unfurl_media", "false"),
        ];
        let answer = self.call("chat.postMessage", &[&common, content].concat()).await?;
        Ok(answer["ts"].as_str().unwrap_or_default().to_owned())
    }
}

pub(super) async fn load_token(file: &Path) -> Result<String> {
    rewarm_network::load_secret(file).await.map_err(|error| Error::new(Code::BadConfig, error))
}

/// The message leaves out the URL, since that of a socket holds a ticket.
pub(super) fn unreachable(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    Error::new(Code::RemoteFailed, format!("Slack cannot be used: {}", causes.join(": ")))
}
