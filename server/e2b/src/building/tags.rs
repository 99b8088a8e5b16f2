//! Tags, by which sandboxes find a template's builds. `NAME` alone means `NAME:default`.

use std::time::SystemTime;

use axum::Json;
use axum::http::StatusCode;
use rewarm_api::{Code, Name};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::Body;
use rewarm_daemon::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Build, tidying};

pub(super) const DEFAULT: &str = "default";
const MAX_TAGS: usize = 1000;

fn parse(text: &str) -> Result<Name> {
    text.parse().map_err(|_| {
        let rule = "up to 64 letters, digits, `.`, `_` and `-`, starting with a letter or a digit";
        Error::malformed(format!("`{text:.80}` is not a template's name or tag, which is {rule}"))
    })
}

fn parse_all(tags: &[String]) -> Result<Vec<Name>> {
    if tags.len() > MAX_TAGS {
        return Err(too_many());
    }
    tags.iter().map(|tag| parse(tag)).collect()
}

fn too_many() -> Error {
    Error::new(Code::QuotaExceeded, format!("a template may have {MAX_TAGS} tags"))
}

fn unknown() -> Error {
    Error::new(Code::UnknownImage, "you have no template with that name and tag")
}

/// The template and the tags of a build that is asked for as `NAME` or `NAME:TAG`.
pub(super) fn of_new_build(name: &str, mut tags: Vec<String>) -> Result<(Name, Vec<Name>)> {
    let template = match name.split_once(':') {
        Some((template, tag)) => {
            tags.insert(0, tag.to_owned());
            template
        }
        None => name,
    };
    if tags.is_empty() {
        tags.push(DEFAULT.to_owned());
    }
    Ok((parse(template)?, parse_all(&tags)?))
}

/// The caller's build that `NAME`, `NAME:TAG` or `NAME:BUILD` means, if there is one.
pub(crate) async fn find(call: &Call, reference: &str) -> Result<Option<Build>> {
    let (template, tag) = reference.split_once(':').unwrap_or((reference, DEFAULT));
    let Ok(template) = template.parse() else { return Ok(None) };
    Ok(call.records.tagged_build(&call.who.scope(), &template, tag).await?)
}

/// Whether the caller has a template of this name, under any tag.
pub(crate) async fn exists(call: &Call, name: &str) -> Result<bool> {
    let Ok(template) = name.parse() else { return Ok(false) };
    Ok(!call.records.template_tags(&call.who.scope(), &template).await?.is_empty())
}

/// Removes one of the caller's templates with all its builds' snapshots. Returns whether there was one.
pub(crate) async fn remove_template(call: &Call, name: &str) -> Result<bool> {
    let Ok(template) = name.parse() else { return Ok(false) };
    let person = call.who.scope();
    let existed = call.records.untag_template(&person, &template, None).await?;
    tidying::tidy_builds(call, Some(&person), SystemTime::now()).await.map(|()| existed)
}

#[derive(Deserialize)]
struct Tagging {
    #[serde(alias = "name")]
    target: String,
    tags: Vec<String>,
}

pub(crate) async fn assign(call: Call, body: Body) -> Result<(StatusCode, Json<Value>)> {
    let Tagging { target, tags } = body.json()?;
    let tags = parse_all(&tags)?;
    let build = find(&call, &target).await?.ok_or_else(unknown)?;
    let present = call.records.template_tags(&build.person, &build.template).await?;
    if present.iter().filter(|(tag, ..)| !tags.contains(tag)).count() + tags.len() > MAX_TAGS {
        return Err(too_many());
    }
    call.records.tag_template_build(&build, &tags).await?;
    Ok((StatusCode::CREATED, Json(json!({ "buildID": build.id, "tags": tags }))))
}

/// A build that loses its last tag is removed.
pub(crate) async fn remove(call: Call, body: Body) -> Result<StatusCode> {
    let Tagging { target, tags } = body.json()?;
    let person = call.who.scope();
    if !exists(&call, &target).await? {
        return Err(unknown());
    }
    for tag in parse_all(&tags)? {
        call.records.untag_template(&person, &parse(&target)?, Some(&tag)).await?;
    }
    tidying::tidy_builds(&call, Some(&person), SystemTime::now()).await.map(|()| StatusCode::NO_CONTENT)
}

pub(crate) async fn list(call: Call) -> Result<Json<Vec<Value>>> {
    let tags = call.records.template_tags(&call.who.scope(), &parse(call.path_part("template"))?).await?;
    if tags.is_empty() {
        return Err(unknown());
    }
    let describe = |(tag, build, created)| json!({ "tag": tag, "buildID": build, "createdAt": humantime::format_rfc3339_millis(created).to_string() });
    Ok(Json(tags.into_iter().map(describe).collect()))
}
