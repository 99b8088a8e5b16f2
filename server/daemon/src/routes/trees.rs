//! Working trees that clients send: finding what one goes on top of, and receiving it.

use std::sync::Arc;

use rewarm_api::{
    Code, Event, FindBase, GitRemote, MAX_BASE_CANDIDATES, MAX_TREE_BYTES, Target, TreeBase, WorkingTree,
    routes,
};
use rewarm_images::{Found, Settings};
use rewarm_machine::blocking;
use rewarm_project::Upload;
use rewarm_records::Image;
use rewarm_sessions::Right;

use crate::access::Call;
use crate::http::stream::Peer;
use crate::http::{Api, too_slow};
use crate::{Error, Result};

pub(super) fn add(api: &mut Api) {
    api.long(routes::FIND_TREE_BASE, find_base);
}

async fn find_base(call: Call, request: FindBase, peer: Peer) -> Result<TreeBase> {
    let FindBase { context, remotes, ancestors } = request;
    if remotes.len().max(ancestors.len()) > MAX_BASE_CANDIDATES {
        let message = format!("there are more than {MAX_BASE_CANDIDATES} remotes or ancestors, the limit");
        return Err(Error::new(Code::TooLarge, message));
    }
    let context = call.context(context)?;
    let (image, remote) = image_of(&call, &remotes).await?;
    let images = call.runtime.images();
    let may_fetch = ancestors.is_empty();
    let commits = if may_fetch { vec![remote.commit.clone()] } else { ancestors };
    let mut commit = images.known_base(&image, commits.clone()).await?;
    if commit.is_none() && may_fetch {
        let settings = call.settings(context, &peer.report).await?;
        // The client can send the commits that this host lacks.
        if let Err(error) = images.fetch_for(&image, &settings, &peer.report).await {
            peer.report.note(error.to_string());
        }
        commit = images.known_base(&image, commits).await?;
    }
    Ok(TreeBase { image: image.name, commit })
}

/// The best image that the caller may use, of the first remote that has one.
async fn image_of<'a>(call: &Call, remotes: &'a [GitRemote]) -> Result<(Image, &'a GitRemote)> {
    let mut refusal = None;
    for remote in remotes {
        for image in call.runtime.images().of_remote(&remote.url) {
            match call.require_right(&image.source, Right::Read).await {
                Ok(()) => return Ok((image, remote)),
                Err(failure) => _ = refusal.get_or_insert(failure),
            }
        }
    }
    let urls: Vec<_> = remotes.iter().map(|remote| rewarm_types::public_url(&remote.url)).collect();
    let message = format!(
        "the server has no image of {}; make one with `rewarm image build URL`, which may take an admin",
        if urls.is_empty() { "a tree without remotes".to_owned() } else { urls.join(" or ") }
    );
    Err(refusal.unwrap_or_else(|| Error::new(Code::UnknownImage, message)))
}

/// Takes a tree's upload from the client, and checks it.
pub(super) async fn receive(call: &Call, tree: WorkingTree, peer: &mut Peer) -> Result<Arc<Upload>> {
    if tree.bytes > MAX_TREE_BYTES {
        let message = format!("the upload is larger than {} MiB, the limit", MAX_TREE_BYTES >> 20);
        return Err(Error::new(Code::TooLarge, message));
    } else if peer.sender.is_absent() {
        return Err(Error::new(Code::BadRequest, "`tree` needs a WebSocket"));
    }
    let mut bytes = Vec::new();
    while (bytes.len() as u64) < tree.bytes {
        peer.sender.event(Event::FilesWanted).await;
        let patience = call.patience();
        let piece =
            tokio::time::timeout(patience, peer.input.recv()).await.map_err(|_| too_slow(patience))?;
        let Some(piece) = piece.filter(|piece| !piece.is_empty()) else { break };
        bytes.extend_from_slice(&piece);
    }
    if bytes.len() as u64 != tree.bytes {
        return Err(Error::malformed("the upload's length is not that of `tree.bytes`"));
    }
    Ok(Arc::new(blocking(|| Upload::new(tree, bytes)).await.map_err(rewarm_images::Error::from)?))
}

/// Receives `tree`, and finds what to restore for it. The caller is known to be permitted `target`.
pub(super) async fn find(
    call: &Call,
    target: &Target,
    tree: WorkingTree,
    settings: &Settings,
    peer: &mut Peer,
) -> Result<Found> {
    let Target::Image(image) = target else { return Err(needs_image()) };
    let upload = receive(call, tree, peer).await?;
    Ok(call.runtime.images().find_for_tree(image.clone(), upload, settings, &peer.report).await?)
}

pub(super) fn needs_image() -> Error {
    Error::new(Code::BadRequest, "a `tree` goes on top of an image, with no `reference`")
}
