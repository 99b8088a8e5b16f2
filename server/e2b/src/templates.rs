//! What a sandbox starts from: an image, a template that was built, or a snapshot by its id or its name.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::RawQuery;
use axum::http::StatusCode;
use axum::response::Response;
use rewarm_api::{Code, Context, Name, SnapshotId, Target};
use rewarm_daemon::access::Call;
use rewarm_daemon::base_image::BuiltIn;
use rewarm_daemon::http::{Body, Paged};
use rewarm_daemon::{Error, Result};
use rewarm_images::Reporter;
use rewarm_records::{Inheritance, Owned, OwnedKind, SnapshotFilter};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::building::{Traits, tags};
use crate::creation::Rest;
use crate::listing::{Filters, respond};
use crate::record::{self, Defaults};
use crate::unsupported;

/// What a template's name stands for.
pub(crate) struct Resolved {
    pub(crate) target: Target,
    /// The variables of the sandbox that a snapshot was taken of.
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) traits: Traits,
}

/// The caller's own snapshots come first, then their templates, and then the images.
pub(crate) async fn resolve(call: &Call, template: &str) -> Result<Resolved> {
    if let Some((snapshot, inheritance)) = call.records.sandbox_snapshot(template, &call.who.scope()).await? {
        let Inheritance { variables, user, workdir } = inheritance;
        let traits = Traits { defaults: Defaults { user, workdir }, ..Traits::default() };
        return Ok(Resolved { target: Target::Snapshot(snapshot), env: variables, traits });
    } else if let Some(build) = tags::find(call, template).await?
        && let Some(snapshot) = build.snapshot
    {
        return Ok(Resolved {
            target: Target::Snapshot(snapshot),
            env: BTreeMap::new(),
            traits: build.body.traits,
        });
    }
    let unknown =
        |_| Error::new(Code::UnknownImage, format!("there is no template or image `{template:.140}`"));
    let target = match template.parse() {
        Ok(snapshot) => Target::Snapshot(snapshot),
        Err(_) => Target::Image(template.parse().map_err(unknown)?),
    };
    Ok(Resolved { target, env: BTreeMap::new(), traits: Traits::default() })
}

/// Answers 404 unless the name is the caller's own, or that of an image which they may use.
pub(crate) async fn exists(call: Call) -> Result<Json<Value>> {
    let name = call.path_part("template");
    let mut is_public = false;
    if !tags::exists(&call, name).await? {
        match resolve(&call, name).await?.target {
            Target::Snapshot(id) => {
                call.require_snapshot(id, false).await?;
                call.records.snapshot(id).await?;
            }
            Target::Image(image) if BuiltIn::named(&call, name).is_none() => {
                call.permitted(Target::Image(image.clone()), &Context::default(), &Reporter::new(drop))
                    .await?;
                is_public = call.runtime.catalog().image(&image.name).map(|_| true)?;
            }
            _ => is_public = true,
        }
    }
    Ok(Json(json!({ "templateID": name, "public": is_public })))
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
        let Defaults { user, workdir } = record.defaults;
        let inheritance = Inheritance { variables: record.env, user, workdir };
        call.records.add_sandbox_snapshot(id, &call.who.scope(), name.as_ref(), &inheritance).await?;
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
    let name = call.path_part("template");
    if call.records.sandbox_snapshot(name, &call.who.scope()).await?.is_none() {
        if tags::remove_template(&call, name).await? {
            return Ok(StatusCode::NO_CONTENT);
        } else if name.contains(':') {
            return Err(Error::malformed("a template is deleted by its name alone; remove the tag instead"));
        }
    }
    let id = match resolve(&call, name).await?.target {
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
