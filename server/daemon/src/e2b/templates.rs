//! What a sandbox starts from: an image, or a snapshot by its id or by the name that its maker gave it.

use std::collections::{BTreeMap, HashMap};

use axum::Json;
use axum::extract::RawQuery;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::creation::Rest;
use super::listing::Filters;
use super::unsupported;
use crate::access::{Call, Kind};
use crate::api::{Name, SnapshotId, Target};
use crate::http::Body;
use crate::{Code, Failure};

/// With the variables of the sandbox that a snapshot was taken of.
pub(super) async fn resolve(
    call: &Call,
    template: &str,
) -> Result<(Target, BTreeMap<String, String>), Failure> {
    let query = sqlx::query_as(
        "SELECT snapshot, body FROM sandbox_snapshots WHERE snapshot = $1 OR (name = $1 AND person = $2)",
    );
    let row: Option<(String, String)> =
        query.bind(template).bind(call.who.scope()).fetch_optional(call.pool().await?).await?;
    let (id, env) = row.unwrap_or_else(|| (template.to_owned(), "{}".to_owned()));
    let target = match id.parse() {
        Ok(snapshot) => Target::Snapshot(snapshot),
        Err(_) => Target::Image(id.parse().map_err(|error| Failure::new(Code::UnknownImage, error))?),
    };
    Ok((target, serde_json::from_str(&env).map_err(|error| Failure::new(Code::Damaged, error))?))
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
pub(super) async fn snapshot(call: Call, body: Body) -> Result<(StatusCode, Json<Value>), Failure> {
    let (NewSnapshot { name, rest }, (_, record)) = (body.json()?, call.sandbox(call.vm()).await?);
    rest.refuse()?;
    let name = name.map(|name| name.to_string());
    let take = async move |call: Call| {
        let id = call.runtime.snapshot(call.vm()).await?.id;
        let mut change = call.pool().await?.begin().await?;
        let query = sqlx::query("UPDATE sandbox_snapshots SET name = NULL WHERE person = $1 AND name = $2");
        query.bind(call.who.scope()).bind(&name).execute(&mut *change).await?;
        let query = sqlx::query(
            "INSERT INTO sandbox_snapshots (snapshot, person, name, body) VALUES ($1, $2, $3, $4)",
        );
        let query =
            query.bind(id.to_string()).bind(call.who.scope()).bind(&name).bind(crate::to_json(&record.env));
        query.execute(&mut *change).await?;
        change.commit().await?;
        Ok((id, name))
    };
    let (id, name) =
        call.attend(call.create((Kind::Snapshot, 1), take, |(id, _)| vec![id.to_string()])).await?;
    call.runtime.database().sync().await?;
    Ok((StatusCode::CREATED, Json(describe(id, name.as_deref()))))
}

pub(super) async fn list(call: Call, query: RawQuery) -> Result<Response, Failure> {
    let (filters, rows) =
        (Filters::new(query), sqlx::query_as("SELECT snapshot, name FROM sandbox_snapshots"));
    let names: HashMap<String, Option<String>> =
        rows.fetch_all(call.pool().await?).await?.into_iter().collect();
    let records = call.own(Kind::Snapshot, call.runtime.snapshots()?, |record| record.id.to_string()).await?;
    let wanted = records.iter().filter_map(|record| {
        let name = names.get(&record.id.to_string())?.as_deref();
        let is_wanted = filters.one("sandboxID").is_none_or(|vm| vm == record.vm.to_string())
            && filters.one("name").is_none_or(|wanted| Some(wanted) == name);
        is_wanted.then(|| (record.created, record.id.to_string(), describe(record.id, name)))
    });
    filters.page(wanted.collect())
}

pub(super) async fn remove(call: Call) -> Result<StatusCode, Failure> {
    let id = match resolve(&call, call.part("template")).await?.0 {
        Target::Snapshot(id) => id,
        Target::Image(image) if call.runtime.images().get(&image.name).is_ok() => {
            return Err(unsupported("deleting an image"));
        }
        _ => return Err(Failure::new(Code::UnknownSnapshot, "there is no snapshot of that name")),
    };
    call.require_snapshot(&id.to_string(), false).await?;
    call.runtime.remove_snapshot(id).await?;
    call.forget(&id.to_string()).await;
    Ok(StatusCode::NO_CONTENT)
}
