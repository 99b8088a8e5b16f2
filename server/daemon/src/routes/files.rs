//! The routes for a guest's files.

use axum::Json;
use axum::body::Body;
use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use rewarm_guest::protocol::FileRequest;
use serde_json::Value;

use crate::Failure;
use crate::access::Call;
use crate::api::{FileEntry, Files, GuestPath, Listing, Move, Page};
use crate::command::files;
use crate::command::paths::Paths;
use crate::http::{Api, BYTES, Paging, Query, chunks, member};
use crate::stream::Peer;

pub(super) fn add(api: &mut Api) {
    const FILES: &str = "/v1/vms/{vm}/files";
    const FOLDERS: &str = "/v1/vms/{vm}/folders";
    let (bytes, entry) = (Api::raw_result(BYTES), api.result::<FileEntry>());
    api.other::<GuestPath, _>(
        (Method::GET, member(FILES, "readFile", "Read a file")),
        (Value::Null, bytes),
        read,
    );
    let route = member(FILES, "writeFile", "Write a file, making the folders above it");
    api.other::<GuestPath, _>((Method::PUT, route), (Api::raw_body(), entry), write);
    api.delete(member(FILES, "removeFile", "Remove a file or a whole folder"), remove);
    api.get(member("/v1/vms/{vm}/stat", "statFile", "Describe a file or a folder"), stat);
    api.get(member(FOLDERS, "listFolder", "List a folder, in order of paths"), list);
    api.post(member(FOLDERS, "makeFolder", "Make a folder and those above it"), make_folder);
    api.post(member("/v1/vms/{vm}/moves", "moveFile", "Move a file or a folder"), rename);
    api.stream(member("/v1/vms/{vm}/upload", "upload", "Unpack a tar stream in a guest"), upload);
    api.stream(
        member("/v1/vms/{vm}/download", "download", "Fetch a file or a folder as a tar stream"),
        download,
    );
}

async fn paths(call: &Call, user: Option<String>) -> Result<Paths, Failure> {
    Ok(Paths::new(call.hold().await?, user, None))
}

async fn read(
    call: Call,
    Query(GuestPath { path, user }): Query<GuestPath>,
) -> Result<impl IntoResponse, Failure> {
    Ok(([(CONTENT_TYPE, BYTES)], paths(&call, user).await?.read(path, call.who.ended.clone()).await?))
}

async fn write(
    call: Call,
    Query(GuestPath { path, user }): Query<GuestPath>,
    body: Body,
) -> Result<Json<FileEntry>, Failure> {
    call.attend(paths(&call, user).await?.write(path, chunks(body, call.patience()))).await.map(Json)
}

async fn remove(call: Call, GuestPath { path, user }: GuestPath) -> Result<(), Failure> {
    paths(&call, user).await?.entries(FileRequest::Remove { path }).await.map(drop)
}

async fn stat(call: Call, GuestPath { path, user }: GuestPath) -> Result<FileEntry, Failure> {
    paths(&call, user).await?.entry(FileRequest::Stat { path }).await
}

async fn list(
    call: Call,
    Listing { path, user, depth, limit, cursor }: Listing,
) -> Result<Page<FileEntry>, Failure> {
    let entries =
        paths(&call, user).await?.entries(FileRequest::List { path, depth: depth.unwrap_or(1) }).await?;
    Paging { limit, cursor }.page(entries, |entry| entry.path.clone())
}

async fn make_folder(call: Call, GuestPath { path, user }: GuestPath) -> Result<FileEntry, Failure> {
    paths(&call, user).await?.entry(FileRequest::MakeFolder { path }).await
}

async fn rename(call: Call, Move { from: GuestPath { path, user }, to }: Move) -> Result<FileEntry, Failure> {
    paths(&call, user).await?.entry(FileRequest::Move { from: path, to }).await
}

async fn upload(call: Call, request: Files, peer: Peer) -> Result<(), Failure> {
    files::upload(&*call.hold().await?, request, peer).await
}

async fn download(call: Call, request: Files, peer: Peer) -> Result<(), Failure> {
    files::download(&*call.hold().await?, request, peer).await
}
