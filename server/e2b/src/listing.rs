//! Listing sandboxes, and the pages that E2B's lists come in.

use std::collections::HashMap;

use axum::Json;
use axum::extract::RawQuery;
use axum::response::{IntoResponse, Response};
use rewarm_api::{MAX_PAGE_ITEMS, Page, Paging};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::Paged;
use rewarm_daemon::{Error, Result};
use rewarm_records::{Listing, Order, unix_ms};
use serde_json::Value;
use url::form_urlencoded::parse;

use crate::record::Record;

/// A query in which a name may repeat.
pub(crate) struct Filters(Vec<(String, String)>);

impl Filters {
    pub(crate) fn new(RawQuery(query): RawQuery) -> Self {
        Self(parse(query.unwrap_or_default().as_bytes()).into_owned().collect())
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(each, value)| each == name && !value.is_empty())
            .map(|(_, value)| &**value)
    }

    pub(crate) fn one(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub(crate) fn paging(&self) -> Result<Paging> {
        let limit = self.one("limit").map(str::parse).transpose().map_err(Error::malformed)?;
        Ok(Paging { limit, cursor: self.one("nextToken").map(str::to_owned) })
    }

    /// The newest first, unless the other order is asked for.
    pub(crate) fn listing(&self, call: &Call) -> Result<Listing> {
        let order = if self.one("order") == Some("asc") { Order::OldestFirst } else { Order::NewestFirst };
        self.paging()?.listing(call.who.member(), order)
    }
}

pub(crate) fn respond(Page { items, next, .. }: Page<Value>) -> Response {
    (next.map(|next| [("x-next-token", next)]), Json(items)).into_response()
}

pub(crate) async fn list(call: Call, query: RawQuery) -> Result<Response> {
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
        .map_err(Error::malformed)?;
    let is_wanted = |record: &Record| {
        metadata.iter().all(|(name, value)| record.metadata.get(name) == Some(value))
            && (states.is_empty() || states.contains(&record.state()))
            && filters.one("template").is_none_or(|template| template == record.template)
            && after.is_none_or(|after| unix_ms(record.started) >= after.as_millisecond())
    };

    // A sandbox's metadata is in its body, so rows are read a batch at a time until the page is full.
    let paging = filters.paging()?;
    let mut wanted = Vec::new();
    let mut listing = Listing { limit: Some(MAX_PAGE_ITEMS), ..filters.listing(&call)? };
    while wanted.len() <= paging.limit()?.into() {
        let rows = call.records.sandboxes::<Record>(&listing).await?;
        let Some(last) = rows.last() else { break };
        listing.after = Some(last.position.clone());
        let found = rows.into_iter().map(|row| (row.position.clone(), (row.vm, Record::from(row))));
        wanted.extend(found.filter(|(_, (_, record))| is_wanted(record)));
    }
    let Page { items, next, .. } = paging.page_of(wanted)?;
    let ids: Vec<_> = items.iter().map(|(vm, _)| *vm).collect();
    let vms: HashMap<_, _> = call.runtime.list_among(&ids).await?.into_iter().map(|vm| (vm.id, vm)).collect();
    let items = items.iter().filter_map(|(vm, record)| Some(record.describe(vms.get(vm)?)));
    Ok(respond(Page::new(items.collect(), next)))
}
