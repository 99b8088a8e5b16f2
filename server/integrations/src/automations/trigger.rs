//! Reading each sender's payload.

use rewarm_daemon::settings::automation::Trigger;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sentry;
use crate::excerpt::excerpt;
use crate::slack::files::File;
use crate::threads::Place;

const MAX_TEXT_CHARS: usize = 30_000;

/// One event. Its serialised fields are a template's variables.
#[derive(Serialize, Deserialize)]
pub(crate) struct Occurrence {
    pub(super) title: String,
    pub(crate) text: String,
    url: String,
    event: Value,
    /// Without one, it is never grouped.
    pub(super) fingerprint: Option<String>,
    /// True for news that an alert is over, and the like.
    #[serde(skip)]
    pub(super) asks_nothing: bool,
    #[serde(skip)]
    pub(super) place: Option<Place>,
    #[serde(skip)]
    pub(super) reference: Option<String>,
    /// Whether it has an outsider's text.
    #[serde(skip)]
    pub(crate) is_untrusted: bool,
    /// What came with a message in Slack, such as an alert's graph.
    #[serde(skip)]
    pub(crate) files: Vec<File>,
}

impl Occurrence {
    /// Has the event answered at `place`, and its session start from `reference`.
    pub(crate) fn at(self, place: Place, reference: Option<String>) -> Self {
        Self { place: Some(place), reference, ..self }
    }
}

/// Reads what the sender of an automation's `trigger` has posted.
pub(crate) fn read(trigger: &Trigger, event: &Value) -> Occurrence {
    let first = |paths: &[&str]| {
        paths.iter().find_map(|path| match event.pointer(path)? {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        })
    };
    let mut text = if event.is_null() { String::new() } else { format!("{event:#}") };
    let mut asks_nothing = false;
    let (title, url, fingerprint) = match trigger {
        Trigger::Cron { .. } => (Some("Scheduled run".to_owned()), None, None),
        Trigger::Webhook { .. } => {
            (first(&["/title"]), first(&["/url"]), first(&["/fingerprint"]).or_else(|| Some(text.clone())))
        }
        Trigger::Sentry { .. } => {
            let id = first(&["/data/event/issue_id", "/data/error/issue_id", "/data/issue/id"]);
            let id = id
                .or_else(|| first(&["/data/metric_alert/alert_rule/id"]).map(|rule| format!("rule {rule}")));
            let is_firing = ["triggered", "created", "unresolved", "critical", "warning"]
                .iter()
                .any(|action| event["action"] == *action);
            asks_nothing = id.is_none() || !is_firing;
            let details = event.pointer("/data/event").or(event.pointer("/data/error"));
            text = details.and_then(sentry::report).unwrap_or(text);
            let title = first(&[
                "/data/event/title",
                "/data/error/title",
                "/data/issue/title",
                "/data/description_title",
            ]);
            (
                title,
                first(&[
                    "/data/event/web_url",
                    "/data/error/web_url",
                    "/data/issue/web_url",
                    "/data/web_url",
                ]),
                id,
            )
        }
        Trigger::Datadog { .. } => {
            asks_nothing = event["transition"] == "Recovered";
            text = first(&["/body"]).unwrap_or(text);
            let monitor = first(&["/alert_id", "/title"])
                .map(|id| format!("{id} {}", first(&["/scope"]).unwrap_or_default()));
            (first(&["/title"]), first(&["/link"]), monitor)
        }
        Trigger::Forge { .. } => {
            let title = first(&["/pull_request/title", "/issue/title", "/head_commit/message"]);
            (title, first(&["/pull_request/html_url", "/issue/html_url", "/repository/html_url"]), None)
        }
        Trigger::Slack { .. } => {
            text = crate::slack::of_message(event);
            // People's messages often begin alike.
            let title = text.lines().next().map(str::to_owned);
            (title.clone(), None, title.filter(|_| event["bot_id"].is_string()))
        }
    };
    let title = title.unwrap_or_else(|| format!("An event from {}", trigger.kind()));
    Occurrence {
        title: format!("{:.200}", title.lines().next().unwrap_or_default().replace(char::is_control, " ")),
        text: excerpt(&text, MAX_TEXT_CHARS),
        url: url.unwrap_or_default(),
        event: event.clone(),
        fingerprint,
        asks_nothing,
        place: None,
        reference: None,
        is_untrusted: false,
        files: Vec::new(),
    }
}
