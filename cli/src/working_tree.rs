//! Sending a working tree to a server, which finds its image by the tree's git remotes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use rewarm_api::{
    Code, Failure, FindBase, GitRemote, MAX_BASE_CANDIDATES, Reference, TreeBase, WorkingTree, routes,
};
use rewarm_project::{Error as ProjectError, Repository};

use crate::daemon::Connection;

/// A working tree that is ready to send.
pub(crate) struct Packed {
    /// The server's image of its repository.
    pub(crate) image: Reference,
    pub(crate) tree: WorkingTree,
    pub(crate) upload: File,
    /// The folder that the user named, within the repository. It is empty for the root.
    pub(crate) folder: PathBuf,
}

/// What a command's arguments say of its target.
#[derive(Default)]
pub(crate) struct Named<'a> {
    pub(crate) target: &'a str,
    /// A commit to send in place of the head and its uncommitted files.
    pub(crate) reference: Option<&'a str>,
    pub(crate) recipe: Option<&'a Path>,
}

/// `None` unless the target is a folder here, and the daemon is a server's. A path that starts with `/` is the server's.
pub(crate) async fn pack(connection: &Connection, named: Named<'_>) -> Result<Option<Packed>> {
    let Named { target, reference, recipe } = named;
    if !connection.is_remote || !target.starts_with('.') {
        return Ok(None);
    } else if recipe.is_some() {
        let message = "a server runs your working tree on the image that it has, so --recipe does not apply";
        bail!(Failure::new(Code::BadRequest, message));
    }
    // For submodules that have moved, and are not checked out here.
    let mirrors = tempfile::tempdir()?;
    let (repository, folder) =
        Repository::open_around(Path::new(target), reference, mirrors.path()).map_err(failure)?;
    let (image, base) = find_base(connection, &repository).await?;
    let (tree, upload) = repository.upload_since(&base).map_err(failure)?;
    Ok(Some(Packed { image, tree, upload, folder }))
}

/// The server's image, and the latest commit of the tree that the server has.
async fn find_base(connection: &Connection, repository: &Repository) -> Result<(Reference, String)> {
    let remotes = repository.remotes().map_err(failure)?;
    if remotes.is_empty() {
        let message = "this repository has no remote, by which a server would find its image; add the one that the \
            image was built from with `git remote add origin URL`";
        bail!(Failure::new(Code::BadRepository, message));
    }
    let mut request = FindBase { context: connection.context.clone(), remotes, ancestors: Vec::new() };
    let mut answer = connection.follow(&routes::FIND_TREE_BASE, &request).await;
    let is_unknown = |error: &anyhow::Error| {
        error.downcast_ref::<Failure>().is_some_and(|failure| failure.code == Code::UnknownImage)
    };
    if answer.as_ref().is_err_and(is_unknown) {
        let resolved: Vec<_> = request.remotes.iter().filter_map(without_ssh_alias).collect();
        if !resolved.is_empty() {
            request.remotes.extend(resolved);
            answer = connection.follow(&routes::FIND_TREE_BASE, &request).await;
        }
    }
    let mut found: TreeBase = answer?;
    // The remote's branch may have been deleted or rewritten since the last fetch.
    if found.commit.is_none() {
        request.ancestors = repository.ancestors(MAX_BASE_CANDIDATES).map_err(failure)?;
        found = connection.follow(&routes::FIND_TREE_BASE, &request).await?;
    }
    let Some(commit) = found.commit else {
        let message = format!(
            "the repository of the image {} has none of this tree's last {MAX_BASE_CANDIDATES} commits; push your \
             branch first",
            found.image
        );
        bail!(Failure::new(Code::BadRepository, message));
    };
    Ok((found.image.into(), commit))
}

/// The remote with its host's real name, if it has one from `~/.ssh/config`.
fn without_ssh_alias(remote: &GitRemote) -> Option<GitRemote> {
    let address =
        rewarm_api::Source::Url(remote.url.clone()).address().filter(|address| address.scheme == "ssh")?;
    let settings =
        Command::new("ssh").args(["-G", "--", &address.host]).stdin(Stdio::null()).output().ok()?;
    let settings = String::from_utf8(settings.stdout).ok()?;
    let host = settings.lines().find_map(|line| line.strip_prefix("hostname "))?;
    (!host.eq_ignore_ascii_case(&address.host))
        .then(|| GitRemote { url: format!("ssh://{host}/{}", address.path), commit: remote.commit.clone() })
}

fn failure(error: ProjectError) -> Failure {
    let is_too_large = matches!(error, ProjectError::UploadTooLarge(_));
    Failure::new(if is_too_large { Code::TooLarge } else { Code::BadRepository }, error)
}
