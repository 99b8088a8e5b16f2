//! Calls to Slack's Web API.

use std::time::Duration;

use rewarm_api::Code;
use rewarm_daemon::settings::slack::Rules;
use rewarm_daemon::{Error, Result, State};
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(15);
const PASSING_ERRORS: [&str; 5] =
    ["ratelimited", "internal_error", "fatal_error", "service_unavailable", "request_timeout"];

pub(super) struct Slack {
    pub(super) rules: Rules,
    http: reqwest::Client,
}

impl Slack {
    pub(super) async fn new(state: &State) -> Result<Self> {
        let rules = state
            .config()?
            .slack
            .clone()
            .ok_or_else(|| Error::new(Code::NotFound, "config.toml has no [slack]"))?;
        Ok(Self { rules, http: state.sessions.http().await?.clone() })
    }

    /// Slack reports a failure with status 200.
    pub(super) async fn call(&self, method: &str, fields: &[(&str, &str)]) -> Result<Value> {
        let token = rewarm_network::load_secret(&self.rules.token_file)
            .await
            .map_err(|error| Error::new(Code::BadConfig, error))?;
        let base = self
            .rules
            .api_url
            .as_ref()
            .map_or("https://slack.com/api", |url| url.as_str().trim_end_matches('/'));
        let request =
            self.http.post(format!("{base}/{method}")).bearer_auth(token).form(fields).timeout(TIMEOUT);
        let answer = async { request.send().await?.error_for_status()?.json::<Value>().await };
        let answer = answer
            .await
            .map_err(|error| Error::new(Code::RemoteFailed, format!("Slack cannot be used: {error}")))?;
        if answer["ok"] == true {
            return Ok(answer);
        }
        let error = answer["error"].as_str().unwrap_or_default();
        let code = if PASSING_ERRORS.contains(&error) { Code::RemoteFailed } else { Code::Forbidden };
        Err(Error::new(code, format!("Slack refused {method}: {error}")))
    }

    /// Adds a message, which is already escaped, to a channel's thread. Returns its id.
    pub(super) async fn post(&self, (channel, thread): (&str, &str), text: &str) -> Result<String> {
        // A link that Slack unfolds is a request that whoever wrote it can read.
        let fields = [
            ("channel", channel),
            ("thread_ts", thread),
            ("text", text),
            ("unfurl_links", "false"),
            ("unfurl_media", "false"),
        ];
        Ok(self.call("chat.postMessage", &fields).await?["ts"].as_str().unwrap_or_default().to_owned())
    }
}
