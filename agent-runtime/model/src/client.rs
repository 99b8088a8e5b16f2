//! Sending a request, reading its stream, and trying again.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{StatusCode, Url};
use rewarm_types::model::{Keys, ModelName, Provider, Reply};
use serde_json::Value;
use sse_stream::SseStream;
use tokio::time::timeout;

use crate::decoder::Decoder;
use crate::error::Failure;
use crate::{Error, Request, Result, Traits, anthropic, openai};

const MAX_ATTEMPTS: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const MAX_STREAM_BYTES: usize = 64 << 20;
const MAX_SAID_CHARS: usize = 400;

/// How servers word a conversation that is too long, in lower case.
const OVERFLOW_PHRASES: [&str; 8] = [
    "prompt is too long",
    "context length",
    "context_length",
    "context window",
    "context size",
    "context limit",
    "too many tokens",
    "request_too_large",
];

/// News of a reply that is on its way.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Activity<'a> {
    /// More of its text.
    Text(&'a str),
    /// The attempt failed, and its text is void. The next comes after `wait`.
    Retry { said: &'a str, wait: Duration },
}

/// A model, with all that it takes to ask it.
#[derive(Clone)]
pub struct Model {
    name: ModelName,
    traits: Traits,
    url: Url,
    headers: HeaderMap,
    http: reqwest::Client,
}

impl Model {
    /// `http` should follow no redirect, which would take the key along.
    pub fn new(name: ModelName, traits: Traits, keys: &Keys, http: reqwest::Client) -> Result<Self> {
        let address = name.provider.address();
        let variable = address.key_variable;
        let key = keys.get(variable).ok_or_else(|| Error::NoKey { model: name.clone(), variable })?;
        let (header, value) = match name.provider {
            Provider::Anthropic => (HeaderName::from_static("x-api-key"), key.to_owned()),
            Provider::OpenAi => (AUTHORIZATION, format!("Bearer {key}")),
        };
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| Error::BadVariable { variable, what: "one line of text" })?;
        value.set_sensitive(true);
        let mut headers = HeaderMap::from_iter([(header, value)]);
        if name.provider == Provider::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(anthropic::VERSION));
        }
        let base = keys.get(address.url_variable).unwrap_or(address.default_url).trim_end_matches('/');
        let url = Url::parse(&format!("{base}{}", address.route)).ok();
        let url = (url.filter(|url| matches!(url.scheme(), "http" | "https")))
            .ok_or(Error::BadVariable { variable: address.url_variable, what: "an http or https URL" })?;
        Ok(Self { name, traits, url, headers, http })
    }

    /// Its name.
    pub fn name(&self) -> &ModelName {
        &self.name
    }

    /// What the operator says of it.
    pub fn traits(&self) -> &Traits {
        &self.traits
    }

    /// The scheme, host and port that requests go to.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Asks for a reply, up to six times. It is safe to cancel.
    pub async fn reply(
        &self,
        request: Request<'_>,
        mut tell: impl FnMut(Activity<'_>) + Send,
    ) -> Result<Reply> {
        let encode = if self.name.provider == Provider::Anthropic { anthropic::body } else { openai::body };
        let body = encode(&self.name.name, self.traits.output_tokens, request).to_string();
        let mut attempts = 0;
        loop {
            let (said, asked) = match self.attempt(body.clone(), &mut tell).await {
                Ok(reply) => return Ok(reply),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Passing { said, wait }) => (said, wait),
            };
            let wait = asked
                .unwrap_or_else(|| (FIRST_WAIT * (1 << attempts)).mul_f64(rand::random_range(0.75..1.0)));
            attempts += 1;
            if wait > LONGEST_WAIT {
                return Err(Error::LongWait { wait, said });
            } else if attempts == MAX_ATTEMPTS {
                return Err(Error::Exhausted { attempts, last: said });
            }
            tell(Activity::Retry { said: &said, wait });
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(
        &self,
        body: String,
        tell: &mut (impl FnMut(Activity<'_>) + Send),
    ) -> Result<Reply, Failure> {
        let patience = self.traits.stall_timeout;
        let stalled =
            |_| Failure::passing(format!("nothing came for {}", humantime::format_duration(patience)));
        let request = self.http.post(self.url.clone()).headers(self.headers.clone());
        let sent = request.header("content-type", "application/json").body(body).send();
        let mut response = timeout(patience, sent)
            .await
            .map_err(stalled)?
            .map_err(|error| self.broken(&error.without_url()))?;
        if !response.status().is_success() {
            let mut body = Vec::new();
            while body.len() < 64 << 10
                && let Ok(Ok(Some(chunk))) = timeout(patience, response.chunk()).await
            {
                body.extend_from_slice(&chunk);
            }
            return Err(self.judge(response.status(), response.headers(), &String::from_utf8_lossy(&body)));
        }

        let mut decoder: Box<dyn Decoder> = match self.name.provider {
            Provider::Anthropic => Box::<anthropic::Stream>::default(),
            Provider::OpenAi => Box::<openai::Stream>::default(),
        };
        let mut bytes = 0;
        let chunks = response.bytes_stream().map_err(reqwest::Error::without_url).take_while(move |chunk| {
            bytes += chunk.as_ref().map_or(0, |chunk| chunk.len());
            std::future::ready(bytes <= MAX_STREAM_BYTES)
        });
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(chunks));
        // A ping shows that the connection lives, not that the reply goes on.
        let mut deadline = tokio::time::Instant::now() + patience;
        while let Some(event) = tokio::time::timeout_at(deadline, events.next()).await.map_err(stalled)? {
            let data = event.map_err(|error| self.broken(&error))?.data.unwrap_or_default();
            if data.is_empty() {
                continue;
            } else if data == "[DONE]" {
                return decoder.finish(true);
            }
            let event: Value = serde_json::from_str(&data).map_err(|error| self.broken(&error))?;
            match event["type"].as_str() {
                Some("ping") => continue,
                Some("message_stop") => return decoder.finish(true),
                _ if !event["error"].is_null() => {
                    return Err(self.judge(status_of(&event["error"]), &HeaderMap::new(), &data));
                }
                _ => decoder.take(&event, &mut |text| tell(Activity::Text(text))),
            }
            deadline = tokio::time::Instant::now() + patience;
        }
        decoder.finish(false)
    }

    fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Failure {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Failure::passing(format!("{}: {cause}", self.origin()))
    }

    fn judge(&self, status: StatusCode, headers: &HeaderMap, body: &str) -> Failure {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let message =
            [&json["error"]["message"], &json["error"], &json["message"]].into_iter().find_map(Value::as_str);
        let words: Vec<_> = message.unwrap_or(body).split_whitespace().collect();
        let said = format!("{:.MAX_SAID_CHARS$} (status {})", words.join(" "), status.as_u16());

        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let seconds = |name, unit: f64| {
            Duration::try_from_secs_f64(header(name)?.trim().parse::<f64>().ok()? * unit).ok()
        };
        let lower = body.to_lowercase();
        let is_passing = match header("x-should-retry") {
            Some(answer) => answer == "true",
            None => {
                matches!(status.as_u16(), 408 | 409 | 429 | 500..) && !lower.contains("insufficient_quota")
            }
        };
        // A rate limit may speak of too many tokens too.
        let overflows = status != StatusCode::TOO_MANY_REQUESTS
            && OVERFLOW_PHRASES.iter().any(|phrase| lower.contains(phrase));
        Failure::Final(match status {
            StatusCode::UNAUTHORIZED => {
                Error::WrongKey { variable: self.name.provider.address().key_variable, said }
            }
            _ if overflows || status == StatusCode::PAYLOAD_TOO_LARGE => Error::Overflow(said),
            _ if is_passing => {
                return Failure::Passing {
                    said,
                    wait: seconds("retry-after-ms", 1e-3).or(seconds("retry-after", 1.0)),
                };
            }
            _ if status == StatusCode::NOT_FOUND || lower.contains("model_not_found") => {
                Error::UnknownModel { model: self.name.clone(), said }
            }
            _ => Error::Refused(said),
        })
    }
}

/// The status that an error inside a stream would have had outside it.
fn status_of(error: &Value) -> StatusCode {
    let code = error["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
    code.unwrap_or(match error["type"].as_str() {
        Some("invalid_request_error" | "permission_error" | "billing_error") => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    })
}
