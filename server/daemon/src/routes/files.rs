//! The routes for a guest's files.

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use rewarm_api::{BYTES, FileEntry, Files, GuestPath, Listing, Move, Page, Paging, routes};
use rewarm_guest::protocol::FileRequest;

use crate::Result;
use crate::access::Call;
use crate::command::files;
use crate::command::paths::Paths;
use crate::http::stream::Peer;
use crate::http::{Api, Paged, Query, chunks};

pub(super) fn add(api: &mut Api) {
    api.get_raw(routes::READ_FILE, BYTES, read);
    api.put(routes::WRITE_FILE, write);
    api.delete(routes::REMOVE_FILE, remove);
    api.get(routes::STAT_FILE, stat);
    api.get(routes::LIST_FOLDER, list);
    api.post(routes::MAKE_FOLDER, make_folder);
    api.post(routes::MOVE_FILE, rename);
    api.stream(routes::UPLOAD, upload);
    api.stream(routes::DOWNLOAD, download);
}

async fn paths(call: &Call, user: Option<String>) -> Result<Paths> {
    Ok(Paths::new(call.use_vm().await?, user, None))
}

async fn read(call: Call, Query(GuestPath { path, user }): Query<GuestPath>) -> Result<impl IntoResponse> {
    Ok(([(CONTENT_TYPE, BYTES)], paths(&call, user).await?.read(path, call.who.ended.clone()).await?))
}

async fn write(
    call: Call,
    Query(GuestPath { path, user }): Query<GuestPath>,
    body: Body,
) -> Result<Json<FileEntry>> {
    call.attend(paths(&call, user).await?.write(path, chunks(body, call.patience()))).await.map(Json)
}

async fn remove(call: Call, GuestPath { path, user }: GuestPath) -> Result<()> {
    paths(&call, user).await?.entries(FileRequest::Remove { path }).await.map(drop)
}

async fn stat(call: Call, GuestPath { path, user }: GuestPath) -> Result<FileEntry> {
    paths(&call, user).await?.entry(FileRequest::Stat { path }).await
}

async fn list(call: Call, Listing { path, user, depth, limit, cursor }: Listing) -> Result<Page<FileEntry>> {
    let entries =
        paths(&call, user).await?.entries(FileRequest::List { path, depth: depth.unwrap_or(1) }).await?;
    Paging { limit, cursor }.page(entries, |entry| entry.path.clone())
}

async fn make_folder(call: Call, GuestPath { path, user }: GuestPath) -> Result<FileEntry> {
    paths(&call, user).await?.entry(FileRequest::MakeFolder { path }).await
}

async fn rename(call: Call, Move { from: GuestPath { path, user }, to }: Move) -> Result<FileEntry> {
    paths(&call, user).await?.entry(FileRequest::Move { from: path, to }).await
}

async fn upload(call: Call, request: Files, peer: Peer) -> Result<()> {
    files::upload(&*call.use_vm().await?, request, peer).await
}

async fn download(call: Call, request: Files, peer: Peer) -> Result<()> {
    files::download(&*call.use_vm().await?, request, peer).await
}
