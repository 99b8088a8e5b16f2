//! Sending a request to a forge: redirects, rate limits, refusals, and lists that come in pages.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Forge, Kind, Result};

pub(crate) const JSON: &str = "application/json";
pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);
pub(crate) const MAX_PAGES: u32 = 40;
/// A repository that was renamed and whose owner was too takes two.
const MAX_REDIRECTS: u32 = 3;
/// How long GitHub wants a client to wait when it names no time.
const DEFAULT_WAIT: Duration = Duration::from_mins(1);

/// One page of a list.
pub(crate) struct Page {
    pub(crate) items: Vec<Value>,
    /// Whether its `Link` header names a next page.
    pub(crate) has_next: bool,
    /// The length of the whole list. Some of Gitea's lists have this and no `Link`.
    total: usize,
}

impl Forge {
    pub(crate) async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.read(self.fetch(request, JSON).await?).await
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        response.json().await.map_err(|error| self.unreachable(&error))
    }

    /// Returns only a success.
    pub(crate) async fn fetch(&self, request: RequestBuilder, accepted: &str) -> Result<Response> {
        let response = self.follow(request, accepted).await?;
        if response.status().is_success() { Ok(response) } else { Err(self.refusal(response).await) }
    }

    /// Returns any answer, after following a renamed repository to its new address. The method and the body stay the same,
    /// since Gitea answers a `POST` with 301 too.
    pub(crate) async fn follow(&self, request: RequestBuilder, accepted: &str) -> Result<Response> {
        let (http, request) = request.header("accept", accepted).timeout(TIMEOUT).build_split();
        let mut request = request.map_err(|error| self.unreachable(&error))?;
        let mut redirects = 0;
        loop {
            let copy = request.try_clone();
            let response = http.execute(request).await.map_err(|error| self.unreachable(&error))?;
            let next = copy.zip(self.new_address(&response)).filter(|_| redirects < MAX_REDIRECTS);
            let Some((copy, address)) = next else { return Ok(response) };
            request = copy;
            *request.url_mut() = address;
            redirects += 1;
        }
    }

    /// The request has a token, so only an address within this forge's API counts.
    fn new_address(&self, response: &Response) -> Option<Url> {
        let is_moved = matches!(response.status().as_u16(), 301 | 307 | 308);
        let api = format!("{}/", self.api_url);
        location(response).filter(|address| is_moved && address.as_str().starts_with(&api))
    }

    pub(crate) async fn refusal(&self, response: Response) -> Error {
        let forge = self.url.clone();
        let status = response.status();
        let wait = stated_wait(response.headers());
        let body: Value = response.json().await.unwrap_or_default();
        let parts = [&body["message"], &body["error_description"], &body["errors"][0]["message"]];
        let said = parts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": ");
        let limited = Error::RateLimited { forge: forge.clone(), wait: wait.unwrap_or(DEFAULT_WAIT) };
        match status {
            StatusCode::UNAUTHORIZED => Error::SignedOut { forge },
            StatusCode::TOO_MANY_REQUESTS => limited,
            // GitHub answers 403 past a rate limit too, and past a secondary one may say so only in its message.
            StatusCode::FORBIDDEN if wait.is_some() || said.contains("rate limit") => limited,
            _ if said.is_empty() => {
                let said = status.canonical_reason().unwrap_or_default().to_owned();
                Error::Refused { forge, status: status.as_u16(), said }
            }
            _ => Error::Refused { forge, status: status.as_u16(), said },
        }
    }

    pub(crate) fn unreachable(&self, error: &reqwest::Error) -> Error {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        Error::Unreachable {
            forge: self.url.clone(),
            cause: causes.last().map(ToString::to_string).unwrap_or_default(),
        }
    }

    /// Sends a GraphQL request to GitHub, which reports a failure with status 200.
    pub(crate) async fn mutate(&self, request: RequestBuilder) -> Result<()> {
        let response = self.fetch(request, JSON).await?;
        let wait = stated_wait(response.headers()).unwrap_or(DEFAULT_WAIT);
        let answer: Value = self.read(response).await?;
        let forge = self.url.clone();
        match &answer["errors"][0] {
            Value::Null => Ok(()),
            error if error["type"] == "RATE_LIMITED" => Err(Error::RateLimited { forge, wait }),
            error => {
                Err(Error::Refused { forge, status: 200, said: crate::text(&error["message"]).to_owned() })
            }
        }
    }

    /// All pages of a list.
    pub(crate) async fn list(&self, request: RequestBuilder) -> Result<Vec<Value>> {
        self.list_at("", request).await
    }

    /// All pages of a list that lies at the JSON `pointer` of each answer.
    pub(crate) async fn list_at(&self, pointer: &str, request: RequestBuilder) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for number in 1..=MAX_PAGES {
            let page = self.page(pointer, &request, number).await?;
            // Some of Gitea's lists are whole on every page.
            if all.ends_with(&page.items) {
                return Ok(all);
            }
            all.extend(page.items);
            if !page.has_next && all.len() >= page.total {
                return Ok(all);
            }
        }
        Err(Error::TooLong { forge: self.url.clone() })
    }

    pub(crate) async fn page(&self, pointer: &str, request: &RequestBuilder, number: u32) -> Result<Page> {
        let size = match self.kind {
            Kind::GitHub => ("per_page", 100),
            Kind::Gitea => ("limit", 50),
        };
        // Only a request that could not be built has no copy.
        let request = request.try_clone().ok_or_else(|| Error::SignedOut { forge: self.url.clone() })?;
        let response = self.fetch(request.query(&[size, ("page", number)]), JSON).await?;
        let has_next = header(response.headers(), "link").is_some_and(|links| links.contains("rel=\"next\""));
        let total = header(response.headers(), "x-total-count").and_then(|count| count.parse().ok());
        let mut answer: Value = self.read(response).await?;
        let items = match answer.pointer_mut(pointer).map(Value::take) {
            Some(Value::Array(items)) => items,
            // Gitea writes an empty list as null.
            _ => Vec::new(),
        };
        Ok(Page { items, has_next, total: total.unwrap_or(0) })
    }
}

/// Where a redirect leads.
pub(crate) fn location(response: &Response) -> Option<Url> {
    response.url().join(header(response.headers(), "location")?).ok()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// How long to wait, if the headers say that a rate limit is reached.
fn stated_wait(headers: &HeaderMap) -> Option<Duration> {
    let seconds = |name| header(headers, name)?.parse().ok().map(Duration::from_secs);
    if headers.contains_key("retry-after") {
        return Some(seconds("retry-after").unwrap_or(DEFAULT_WAIT));
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    // The extra second makes up for the part of one that the header leaves out.
    let until = |reset: Duration| reset.saturating_sub(now).saturating_add(Duration::from_secs(1));
    let is_spent = header(headers, "x-ratelimit-remaining") == Some("0");
    is_spent.then(|| seconds("x-ratelimit-reset").map_or(DEFAULT_WAIT, until))
}
