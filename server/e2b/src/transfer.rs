//! `/files`: a sandbox's files, up and down. None is ever whole in memory.

use async_compression::tokio::bufread::GzipDecoder;
use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use rewarm_api::{BYTES, FileEntry};
use rewarm_daemon::http::{Query, chunks, header};
use rewarm_daemon::{Error, Result};
use serde_json::{Value, json};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::entrance::{FileQuery, Sandbox};
use crate::filesystem::name_of;
use crate::rights;

const PIECE_BYTES: usize = 64 << 10;

pub(crate) async fn download(sandbox: Sandbox, Query(query): Query<FileQuery>) -> Result<impl IntoResponse> {
    let sandbox = Sandbox { user: query.username, ..sandbox };
    let body = sandbox.paths().await?.read(query.path, sandbox.call.who.ended.clone()).await?;
    // A guest's file must never be a page of the API's origin.
    Ok((
        [(CONTENT_TYPE, BYTES), (CONTENT_DISPOSITION, "attachment"), (X_CONTENT_TYPE_OPTIONS, "nosniff")],
        body,
    ))
}

pub(crate) async fn upload(
    sandbox: Sandbox,
    Query(query): Query<FileQuery>,
    request: Request,
) -> Result<Json<Vec<Value>>> {
    let sandbox = Sandbox { user: query.username, ..sandbox };
    let written = sandbox.call.attend(write(&sandbox, query.path, request)).await?;
    Ok(Json(
        written
            .iter()
            .map(|entry| json!({ "name": name_of(entry), "type": "file", "path": entry.path }))
            .collect(),
    ))
}

async fn write(sandbox: &Sandbox, path: String, request: Request) -> Result<Vec<FileEntry>> {
    let paths = sandbox.paths().await?;
    let (parts, body) = request.into_parts();
    let mut body = Body::from_stream(chunks(body, sandbox.call.patience()));
    if header(&parts.headers, "content-encoding") == Some("gzip") {
        let packed = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
        body = Body::from_stream(ReaderStream::with_capacity(GzipDecoder::new(packed), PIECE_BYTES));
    }
    if !header(&parts.headers, "content-type").is_some_and(|kind| kind.starts_with("multipart/")) {
        return Ok(vec![
            rights::write(sandbox, &paths, path, body.into_data_stream().map_err(Error::malformed)).await?,
        ]);
    }
    let mut request = Request::from_parts(parts, body);
    axum::extract::DefaultBodyLimit::disable().apply(&mut request);
    let mut form = axum::extract::Multipart::from_request(request, &()).await.map_err(Error::malformed)?;
    let mut written = Vec::new();
    while let Some(field) = form.next_field().await.map_err(Error::malformed)? {
        // A signature covers the query's path, so that one wins.
        let path = if path.is_empty() { field.file_name().unwrap_or_default() } else { &path }.to_owned();
        if field.name() == Some("file") {
            written.push(rights::write(sandbox, &paths, path, field.map_err(Error::malformed)).await?);
        }
    }
    Ok(written)
}
