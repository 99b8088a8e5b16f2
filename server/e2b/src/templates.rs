//! What a sandbox starts from: an image, or a snapshot by its id or by the name that its maker gave it.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::RawQuery;
use axum::http::StatusCode;
use axum::response::Response;
use rewarm_api::{Code, Name, SnapshotId, Target};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::{Body, Paged};
use rewarm_daemon::{Error, Result};
use rewarm_records::{Owned, OwnedKind, SnapshotFilter};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::creation::Rest;
use crate::listing::{Filters, respond};
use crate::{record, unsupported};

/// What a template stands for, with the variables of the sandbox that a snapshot was taken of.
pub(crate) async fn resolve(call: &Call, template: &str) -> Result<(Target, BTreeMap<String, String>)> {
    if let Some((snapshot, env)) = call.records.sandbox_snapshot(template, &call.who.scope()).await? {
        return Ok((Target::Snapshot(snapshot), env));
    }
    let target = match template.parse() {
        Ok(snapshot) => Target::Snapshot(snapshot),
        Err(_) => Target::Image(template.parse().map_err(|error| Error::new(Code::UnknownImage, error))?),
    };
    Ok((target, BTreeMap::new()))
}

fn describe(id: SnapshotId, name: Option<&str>) -> Value {
    json!({ "snapshotID": id, "names": Vec::from_iter(name) })
}

#[derive(Deserialize)]
struct NewSnapshot {
    name: Option<Name>,
    #[serde(flatten)]
    rest: Rest,
}

/// A name that is in use moves to the new snapshot.
pub(crate) async fn snapshot(call: Call, body: Body) -> Result<(StatusCode, Json<Value>)> {
    let NewSnapshot { name, rest } = body.json()?;
    let (_, record) = record::get(&call, call.vm()).await?;
    rest.refuse()?;

    let take = async move |call: Call| {
        let id = call.runtime.snapshot(call.vm()).await?.id;
        call.records.add_sandbox_snapshot(id, &call.who.scope(), name.as_ref(), &record.env).await?;
        Ok((id, name.map(|name| name.to_string())))
    };
    let (id, name) =
        call.attend(call.create(OwnedKind::Snapshot, 1, take, |(id, _)| vec![Owned::Snapshot(*id)])).await?;
    call.records.sync().await?;
    Ok((StatusCode::CREATED, Json(describe(id, name.as_deref()))))
}

pub(crate) async fn list(call: Call, query: RawQuery) -> Result<Response> {
    let filters = Filters::new(query);
    let filter = SnapshotFilter { vm: filters.one("sandboxID"), name: filters.one("name") };
    let rows = call.records.sandbox_snapshots(&filters.listing(&call)?, filter).await?;
    let items = rows.into_iter().map(|row| (row.position, describe(row.id, row.name.as_deref())));
    filters.paging()?.page_of(items).map(respond)
}

pub(crate) async fn remove(call: Call) -> Result<StatusCode> {
    let id = match resolve(&call, call.path_part("template")).await?.0 {
        Target::Snapshot(id) => id,
        Target::Image(image) if call.runtime.catalog().image(&image.name).is_ok() => {
            return Err(unsupported("deleting an image"));
        }
        _ => return Err(Error::new(Code::UnknownSnapshot, "there is no snapshot of that name")),
    };
    call.require_snapshot(id, false).await?;
    call.runtime.fleet().remove_snapshot(id).await?;
    Ok(StatusCode::NO_CONTENT)
}
