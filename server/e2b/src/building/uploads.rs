//! The files that a template copies. Each step's come as one tar archive, which only a guest ever unpacks.
//!
//! An archive is kept as a disk, so that every host of a fleet can read it and unchanged files are stored once.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Component;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_compression::tokio::bufread::GzipDecoder;
use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{self, Request};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::TryStreamExt;
use rewarm_api::{Code, Name, VmId};
use rewarm_daemon::access::{Call, Purpose};
use rewarm_daemon::http::{Query, chunks, gate, header};
use rewarm_daemon::{Error, Result, State};
use rewarm_guest::tree::Limited;
use rewarm_machine::{Feed, Locks, blocking, to_the_end};
use rewarm_records::{CacheEntry, Disk, Record};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::cache;

/// Where archives are sent.
pub(crate) const ROUTE: &str = "/template-files/{hash}";
const LINK_LIFE: Duration = Duration::from_hours(1);
/// A grant is for a VM, and an upload has none.
const NO_VM: VmId = VmId(0);
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// What may come between two files' contents. `tar` reads a long name into memory, whatever its size.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const PIECE_BYTES: usize = 1 << 20;

/// Each person's uploads arrive one at a time, which bounds the space that they take on their way.
#[derive(Default)]
struct Arriving(Locks<String>);

/// The client computes `hash`, and nothing checks it. A wrong one spoils only that person's builds.
fn key(call: &Call, hash: &str) -> Name {
    cache::key(call, "upload", &hash)
}

fn purpose(hash: &str) -> Purpose {
    Purpose::Upload(blake3::hash(hash.as_bytes()))
}

/// Says whether an archive is here, and where to send it. The SDKs send it with no token, so the link is signed.
pub(crate) async fn link(call: Call, headers: HeaderMap) -> Result<(StatusCode, Json<Value>)> {
    let hash = call.path_part("hash");
    if hash.len() > 128 || !hash.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Error::malformed("the hash of a step's files must be up to 128 letters and digits"));
    }
    let grant = call.grant(call.who.token, NO_VM, purpose(hash), Some(LINK_LIFE)).await?;
    // The address that the daemon listens on may not be one that the client can reach, but the one that it has used is.
    let origin = match call.public_url().filter(|url| url.scheme() == "https") {
        Some(url) => url.origin().ascii_serialization(),
        None => {
            let scheme = header(&headers, "x-forwarded-proto").unwrap_or("http");
            format!("{scheme}://{}", header(&headers, "host").unwrap_or("localhost"))
        }
    };
    let url = format!("{origin}{}?grant={grant}", ROUTE.replace("{hash}", hash));
    Ok((StatusCode::CREATED, Json(json!({ "present": is_present(&call, hash).await?, "url": url }))))
}

async fn is_present(call: &Call, hash: &str) -> Result<bool> {
    let key = key(call, hash);
    Ok(call.records.use_cache_entry(&key).await?.is_some()
        && call.runtime.catalog().find_disk(&key)?.is_some())
}

#[derive(Deserialize)]
pub(crate) struct Signed {
    #[serde(default)]
    grant: String,
}

/// Lets an upload in by its link.
pub(crate) async fn by_grant(
    extract::State(state): extract::State<Arc<State>>,
    extract::Path(hash): extract::Path<String>,
    Query(Signed { grant }): Query<Signed>,
    request: Request,
    next: Next,
) -> Result<Response> {
    state.admit(None)?;
    let who = state.grantee(&grant, NO_VM, purpose(&hash)).await?;
    let who = gate::vet(&state, request.extensions().get().copied(), who)?;
    Ok(gate::pass(state, who, true, request, next).await)
}

pub(crate) async fn receive(call: Call, body: Body) -> Result<StatusCode> {
    let limit = cache::upload_limit(&call)?;
    if body.size_hint().lower() > limit {
        return Err(too_large(limit));
    }
    let receive = async {
        let _turn = call.part::<Arriving>().0.take(call.who.scope()).await;
        let rules = call.config()?.images.clone();
        let spooled =
            call.runtime.images().while_there_is_room(&rules, async { Ok(spool(&call, body, limit).await) });
        let archive = spooled.await??;
        to_the_end(keep(call.clone(), archive)).await
    };
    call.attend(receive).await.map(|()| StatusCode::OK)
}

fn too_large(limit: u64) -> Error {
    let message =
        format!("the files are larger than {} MiB, the limit of `uploads` under [quotas]", limit >> 20);
    Error::new(Code::TooLarge, message)
}

/// Writes the archive to a file that has no name, without any compression.
async fn spool(call: &Call, body: Body, limit: u64) -> Result<File> {
    let broken = |error: io::Error| match error.downcast::<Error>() {
        Ok(failure) => failure,
        Err(error) if error.raw_os_error().is_some() => Error::new(Code::NoSpace, error),
        Err(error) => not_an_archive(error),
    };
    let mut sent = StreamReader::new(chunks(body, call.patience()).map_err(io::Error::other));
    let mut start = [0; GZIP_MAGIC.len()];
    sent.read_exact(&mut start).await.map_err(broken)?;
    let sent = AsyncReadExt::chain(&start[..], sent);
    let plain: Box<dyn AsyncRead + Send + Unpin> =
        if start == GZIP_MAGIC { Box::new(GzipDecoder::new(sent)) } else { Box::new(sent) };

    let mut file = tokio::fs::File::from_std(call.runtime.host().store().temp_file()?);
    let mut plain = tokio::io::BufReader::with_capacity(PIECE_BYTES, plain.take(limit.saturating_add(1)));
    if tokio::io::copy_buf(&mut plain, &mut file).await.map_err(broken)? > limit {
        return Err(too_large(limit));
    }
    Ok(file.into_std().await)
}

fn not_an_archive(cause: io::Error) -> Error {
    Error::malformed(format!("the upload is not a usable tar archive: {}", cause.to_string().escape_debug()))
}

/// The row goes first, so that a crash leaves no disk that nothing would ever evict.
async fn keep(call: Call, mut archive: File) -> Result<()> {
    let host = Arc::clone(call.runtime.host());
    let stored = blocking(move || {
        archive.rewind().and_then(|()| check_paths(BufReader::new(&archive))).map_err(not_an_archive)?;
        Ok::<_, Error>(host.store().ingest_file(&archive)?)
    })
    .await?;
    let name = key(&call, call.path_part("hash"));
    let now = SystemTime::now();
    let catalog = call.runtime.catalog();
    let lock = catalog.lock(&name, || {}).await?;
    let entry = CacheEntry {
        key: name.clone(),
        person: call.who.scope(),
        snapshot: None,
        bytes: stored.len,
        used: now,
    };
    call.records.put_cache_entry(&entry).await?;
    let disk = Disk {
        name,
        manifest: stored.manifest,
        size_bytes: stored.len,
        created: now,
        added_bytes: stored.added_bytes,
    };
    catalog.publish(Record::Disk(disk), &lock).await?;
    drop(lock);
    cache::trim(&call).await
}

/// The guest would pass over a path that leaves the archive, and the build would succeed without that file.
fn check_paths(archive: impl Read) -> io::Result<()> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    for entry in tar::Archive::new(Limited { input: archive, allowance: &allowance }).entries()? {
        let mut entry = entry?;
        let path = entry.path()?;
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other(format!("{:.200} is outside it", path.display().to_string())));
        } else if entry.header().entry_type().is_gnu_sparse() {
            return Err(io::Error::other("it has a sparse file"));
        }
        allowance.set(u64::MAX);
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

/// Writes the caller's archive with this hash to a command's standard input.
pub(super) async fn feed(call: &Call, hash: &str) -> Result<Feed> {
    if !is_present(call, hash).await? {
        let message =
            "its files were not uploaded, or later uploads have displaced them under the quota `uploads`";
        return Err(Error::new(Code::BuildFailed, message));
    }
    let disk = call.runtime.catalog().contents(&key(call, hash).into()).await?;
    let host = Arc::clone(call.runtime.host());
    Ok(Box::new(move |output| {
        let pin = host.store().pin(disk.manifest)?;
        let reader = host.store().reader(&pin)?;
        let mut piece = vec![0; PIECE_BYTES];
        for offset in (0..disk.size_bytes).step_by(PIECE_BYTES) {
            piece.truncate((disk.size_bytes - offset).try_into()?);
            reader.read_at(&mut piece, offset)?;
            output.write_all(&piece)?;
        }
        Ok(())
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An archive of one empty file. The name is not checked, as `tar` itself would.
    fn archive_of(name: &str) -> Vec<u8> {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(0);
        header.set_cksum();
        header.as_bytes().to_vec()
    }

    #[test]
    fn only_an_archive_whose_paths_stay_inside_passes() {
        check_paths(&*archive_of("./folder/file")).unwrap();
        for name in ["../file", "/etc/passwd", "folder/../../file"] {
            assert_eq!(
                check_paths(&*archive_of(name)).unwrap_err().to_string(),
                format!("{name} is outside it")
            );
        }
        assert!(check_paths(&[b'x'; 2000][..]).is_err());

        let mut long = tar::Builder::new(Vec::new());
        long.append_data(&mut tar::Header::new_gnu(), "n".repeat(2 << 20), io::empty()).unwrap();
        assert!(check_paths(&*long.into_inner().unwrap()).unwrap_err().to_string().contains("too long"));
    }
}
