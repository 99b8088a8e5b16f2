//! Writing where the user may not. E2B makes files and folders as root and then gives them to the user, and programs count
//! on that, as for `/app`. Here that holds only for the built-in images' user, who has `sudo` anyway.

use std::path::Path;
use std::sync::Mutex;

use axum::body::Bytes;
use futures_util::{Stream, StreamExt, stream};
use rewarm_api::{Code, FileEntry};
use rewarm_daemon::command::paths::Paths;
use rewarm_daemon::{Error, Result};
use rewarm_guest::protocol::{Command, FileRequest};
use rewarm_machine::lock;

use crate::building::STEPS;
use crate::entrance::Sandbox;

const USER: &str = "user";
/// How much of a file is kept for a second try. A guest refuses one before it has taken nearly so much.
const MAX_REPLAY_BYTES: usize = 8 << 20;

pub(crate) async fn write(
    sandbox: &Sandbox,
    paths: &Paths,
    path: String,
    content: impl Stream<Item = Result<Bytes>>,
) -> Result<FileEntry> {
    let mut content = std::pin::pin!(content.fuse());
    let sent = Mutex::new(Some(Vec::new()));
    let mut sent_bytes = 0;
    let noted = content.by_ref().inspect(|piece| {
        let mut sent = lock(&sent);
        sent_bytes += piece.as_ref().map_or(0, Bytes::len);
        sent.take_if(|_| sent_bytes > MAX_REPLAY_BYTES);
        sent.iter_mut().for_each(|pieces| pieces.push(piece.clone()));
    });
    // Each pause lets a refusal be seen before more is taken.
    let paced = noted.then(async |piece| {
        tokio::task::yield_now().await;
        piece
    });
    let refusal = match paths.write(path.clone(), paced).await {
        Ok(entry) => return Ok(entry),
        Err(refusal) => refusal,
    };
    let Some(sent) = lock(&sent).take() else { return Err(refusal) };
    give(sandbox, "make_file", &path, refusal).await?;
    as_root(sandbox).await?.write(path, stream::iter(sent).chain(content)).await
}

pub(crate) async fn make_folder(sandbox: &Sandbox, path: String) -> Result<FileEntry> {
    match sandbox.paths().await?.entry(FileRequest::MakeFolder { path: path.clone() }).await {
        Ok(entry) => Ok(entry),
        Err(refusal) => {
            give(sandbox, "make_folder", &path, refusal).await?;
            as_root(sandbox).await?.entry(FileRequest::Stat { path }).await
        }
    }
}

/// Has root call a `function` of `steps.sh` for the user. If that is no cure for `refusal`, it is the result.
async fn give(sandbox: &Sandbox, function: &str, path: &str, refusal: Error) -> Result<()> {
    // Root would take `~` for its own home.
    let is_curable = refusal.code == Code::Forbidden && !path.starts_with('~');
    if !is_curable || sandbox.user().is_some_and(|user| user != USER) || !sandbox.is_built_in().await? {
        return Err(refusal);
    }
    let path = Path::new(&sandbox.home().await?).join(path).display().to_string();
    let command = Command::new(["sh", "-c", STEPS, "sh", function, &path, USER]);
    let status = sandbox.use_vm().await?.machine().run(command, None, |_, _| {}).await?;
    if status == 0 { Ok(()) } else { Err(refusal) }
}

async fn as_root(sandbox: &Sandbox) -> Result<Paths> {
    Ok(Paths::new(sandbox.use_vm().await?, Some("root".to_owned()), Some(sandbox.home().await?)))
}
