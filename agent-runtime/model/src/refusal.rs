//! What a provider's error means, and saying it in one line.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::error::Failure;
use crate::{Error, Model};

const MAX_SAID_CHARS: usize = 400;
/// Anthropic's status for an overload.
const OVERLOADED: u16 = 529;

// How servers word each kind of error, in lower case.
const OVERFLOW_PHRASES: &[&str] = &[
    "prompt is too long",
    "context length",
    "context_length",
    "context window",
    "context size",
    "context limit",
    "too many tokens",
    "request_too_large",
];
const QUOTA_PHRASES: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "credit balance",
    "spend limit",
    "usage limit",
    "budget_exceeded",
];
const THINKING_PHRASES: &[&str] =
    &["`signature`", "thought_signature", "bound to a different", "invalid_encrypted_content"];
const BLIND_PHRASES: &[&str] = &["image input is not supported", "not support image"];

impl Model {
    pub(crate) fn judge(&self, status: StatusCode, headers: &HeaderMap, body: &str) -> Failure {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let seconds = |name, unit: f64| {
            Duration::try_from_secs_f64(header(name)?.trim().parse::<f64>().ok()? * unit).ok()
        };
        // A proxy's page could have any word in it.
        let body = if body.trim_start().starts_with('<') { "" } else { body };
        let said = one_line(status, body);
        let complaint = body.to_lowercase();
        let has = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
        let wait = seconds("retry-after-ms", 1e-3).or(seconds("retry-after", 1.0));
        let may_pass = match header("x-should-retry") {
            Some(answer) => answer == "true",
            None => matches!(status.as_u16(), 408 | 409 | 429 | 500 | 502..),
        };
        let place = self.endpoint.key_setting.clone();

        let error = match status.as_u16() {
            401 => Error::WrongKey { place, said },
            code if code == 402 || has(QUOTA_PHRASES) => Error::Quota(said),
            // A rate limit may speak of too many tokens too.
            code if code == 413 || (code != 429 && has(OVERFLOW_PHRASES)) => Error::Overflow(said),
            _ if has(BLIND_PHRASES) => Error::Picture(said),
            code if may_pass && (matches!(code, 429 | 503 | OVERLOADED) || wait.is_some()) => {
                return Failure::Overloaded { said, wait };
            }
            _ if may_pass => return Failure::Broken(said),
            code if has(&["model_not_found"]) || (code == 404 && has(&["model"])) => {
                Error::UnknownModel { model: self.name.clone(), said }
            }
            403 => Error::Forbidden { place, said },
            ..=399 | 404 | 405 | 501 => Error::WrongAddress {
                url: self.endpoint.shown(),
                setting: self.endpoint.url_setting.clone(),
                said,
            },
            _ if has(THINKING_PHRASES) => Error::Thinking(said),
            _ if has(&["image"]) => Error::Picture(said),
            _ => Error::Refused(said),
        };
        Failure::Final { error, complaint }
    }
}

fn one_line(status: StatusCode, body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    // Gemini puts its error in a list.
    let json = json.get(0).unwrap_or(&json);
    let places = [&json["error"]["message"], &json["error"], &json["message"], &json["detail"]];
    let message = places.into_iter().find_map(Value::as_str).unwrap_or(body);
    let words = message.split_whitespace().collect::<Vec<_>>().join(" ");
    let words = match &*words {
        "" if status.is_success() => "a web page came",
        "" => status.canonical_reason().unwrap_or("no reason was given"),
        words => words,
    };
    format!("{words:.MAX_SAID_CHARS$} (status {})", status.as_u16())
}

/// The status that an error inside a stream would have had outside it.
pub(crate) fn status_of(error: &Value) -> StatusCode {
    let by_name = |name: &Value| match name.as_str()? {
        "overloaded_error" | "server_is_overloaded" => Some(OVERLOADED),
        "rate_limit_error" | "rate_limit_exceeded" | "slow_down" => Some(429),
        "authentication_error" => Some(401),
        "permission_error" => Some(403),
        name if name.starts_with("invalid_") || name.contains("image") || name.contains("policy") => {
            Some(400)
        }
        _ => None,
    };
    let numbered = error["code"].as_u64().and_then(|code| code.try_into().ok()).filter(|code| *code >= 400);
    let code = numbered.or_else(|| by_name(&error["code"])).or_else(|| by_name(&error["type"]));
    code.and_then(|code| StatusCode::from_u16(code).ok()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}
