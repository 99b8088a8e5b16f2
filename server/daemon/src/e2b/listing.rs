//! Listing sandboxes, and the pages that E2B's lists come in.

use std::time::SystemTime;

use axum::Json;
use axum::extract::RawQuery;
use axum::response::{IntoResponse, Response};
use rewarm_leases::unix_ms;
use serde_json::Value;
use url::form_urlencoded::parse;

use super::record::Record;
use crate::Failure;
use crate::access::{Call, Kind};
use crate::api::Page;
use crate::http::Paging;

/// A query in which a name may repeat.
pub(super) struct Filters(Vec<(String, String)>);

impl Filters {
    pub(super) fn new(RawQuery(query): RawQuery) -> Self {
        Self(parse(query.unwrap_or_default().as_bytes()).into_owned().collect())
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(each, value)| each == name && !value.is_empty())
            .map(|(_, value)| &**value)
    }

    pub(super) fn one(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// The newest first, unless the other order is asked for. Each item has its time and its id.
    pub(super) fn page(&self, items: Vec<(SystemTime, String, Value)>) -> Result<Response, Failure> {
        let limit = self.one("limit").map(str::parse).transpose().map_err(Failure::malformed)?;
        let paging = Paging { limit, cursor: self.one("nextToken").map(str::to_owned) };
        let rank =
            |time| if self.one("order") == Some("asc") { unix_ms(time) } else { i64::MAX - unix_ms(time) };
        let Page { items, next, .. } =
            paging.page(items, |(time, id, _)| format!("{:019}{id}", rank(*time)))?;
        let items: Vec<_> = items.into_iter().map(|(.., item)| item).collect();
        Ok((next.map(|next| [("x-next-token", next)]), Json(items)).into_response())
    }
}

pub(super) async fn list(call: Call, query: RawQuery) -> Result<Response, Failure> {
    let filters = Filters::new(query);
    // The SDKs encode each name and value, and then the pairs.
    let decoded = |text: &str| parse(text.as_bytes()).next().unwrap_or_default().0.into_owned();
    let pairs = filters.all("metadata").flat_map(|pairs| parse(pairs.as_bytes()));
    let metadata: Vec<_> = pairs.map(|(name, value)| (decoded(&name), decoded(&value))).collect();
    let states: Vec<_> = filters.all("state").flat_map(|states| states.split(',')).collect();
    let after = filters
        .one("startedAfter")
        .map(str::parse::<jiff::Timestamp>)
        .transpose()
        .map_err(Failure::malformed)?;
    let is_wanted = |record: &Record| {
        metadata.iter().all(|(name, value)| record.metadata.get(name) == Some(value))
            && (states.is_empty() || states.contains(&record.state()))
            && filters.one("template").is_none_or(|template| template == record.template)
            && after.is_none_or(|after| unix_ms(record.started) >= after.as_millisecond())
    };
    let sandboxes = call.own(Kind::Vm, call.all_sandboxes().await?, |(vm, _)| vm.id.to_string()).await?;
    let wanted = sandboxes.iter().filter(|(_, record)| is_wanted(record));
    filters
        .page(wanted.map(|(vm, record)| (record.started, vm.id.to_string(), record.describe(vm))).collect())
}
