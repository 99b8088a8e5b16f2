//! `rewarm disk serve`. Like a VM process, this one owns its overlay and outlives the daemon.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use rewarm_api::{Code, Commit, Failure, Naming, Reference, routes};
use rewarm_blockserver::{Protocol, Server};
use rewarm_blockstore::Overlay;
use rewarm_daemon::failure;
use rewarm_storage::{Leftover, Slot, Slots};
use serde_json::json;

use super::local::{is_unknown, open, resolve};
use super::{find, print_new};
use crate::arguments::Serve;
use crate::daemon::Connection;
use crate::logging::start_logging;
use crate::output::{Printer, bytes};
use crate::progress::say;
use crate::service::{catch_signals, raise_descriptor_limit};

struct Served {
    slot: Slot,
    overlay: Arc<Overlay>,
    /// Whether it holds the changes of an earlier server.
    is_resumed: bool,
}

pub(super) async fn serve(connection: &Connection, printer: Printer, arguments: Serve) -> Result<()> {
    connection.require_local("`disk serve`")?;
    let Serve { name, nbd, vhost_user, commit, force, resume, discard } = arguments;
    let (protocol, path) = nbd
        .map(|path| (Protocol::Nbd, path))
        .or(vhost_user.map(|path| (Protocol::VhostUser, path)))
        .context("no socket")?;
    let naming = commit.map(|name| Naming { name, force });
    if let Some(naming) = &naming {
        connection.post(&routes::CHECK_NAME, naming).await?;
    }
    clear_socket(&path).with_context(|| cannot_listen(&path))?;
    start_logging(Default::default());
    raise_descriptor_limit()?;

    let Served { slot, overlay, is_resumed } = open_overlay(connection, &name, resume, discard).await?;
    let mut signalled = catch_signals()?;
    let (socket, listener) = Socket::bind(&path).with_context(|| cannot_listen(&path))?;
    let server = Server::start(protocol, listener, Arc::clone(&overlay))?;
    say(&format!("Serving {name} on {} until SIGINT or SIGTERM", path.display()));
    signalled().await;
    server.stop();
    drop(socket);

    let kept = format!("the flushed changes are kept, and `rewarm disk serve {name}` offers them back");
    if naming.is_some() || is_resumed {
        overlay.flush().map_err(failure).context(kept.clone())?;
    }
    drop(overlay);
    let Some(naming) = naming else {
        if is_resumed {
            say(&format!("{kept}; --commit stores them and --discard drops them"));
        } else {
            slot.delete().map_err(failure)?;
        }
        return printer.print(&json!({ "kept": is_resumed }), |_| String::new());
    };
    let request = Commit { overlay: slot.id().clone(), naming };
    let route = routes::COMMIT_OVERLAY;
    let stored = tokio::select! {
        stored = connection.follow(&route, &request) => stored,
        // Supervisors repeat their signal, so only a person's second Ctrl-C gives up.
        () = async { while signalled().await != nix::sys::signal::SIGINT {} } => {
            Err(Failure::new(Code::Interrupted, "interrupted").into())
        }
    };
    let disk = stored.inspect_err(|_| say(&kept))?;
    slot.delete().map_err(failure)?;
    print_new(printer, &disk)
}

/// Takes up what a crashed server left of this disk, or else starts a new overlay.
async fn open_overlay(
    connection: &Connection,
    name: &Reference,
    resume: bool,
    discard: bool,
) -> Result<Served> {
    // What was left of a disk can be taken up even if the disk has been removed.
    let disk = match find(connection, name).await {
        Err(error) if resume && is_unknown(&error) => Err(error),
        found => Ok(found?),
    };
    let slots = Slots::lock(&connection.data_dir).map_err(failure)?;
    let mut leftovers = slots.leftovers(|served| served == name).map_err(failure)?;
    if discard {
        leftovers.drain(..).try_for_each(|leftover| leftover.slot.delete()).map_err(failure)?;
    }
    if let Some(Leftover { slot, overlay }) = leftovers.pop() {
        drop((leftovers, slots));
        let left = overlay
            .map_err(failure)
            .context("cannot take up what a crashed server left; --discard drops it")?;
        if !resume && disk?.manifest != left.base.to_string() {
            let message = format!(
                "a crashed server left changes to an earlier `{name}`; go on with them by --resume, or drop them by --discard"
            );
            return Err(Failure::new(Code::Uncommitted, message).into());
        }
        let base = open(connection, left.base).await?.with_decoded_cache();
        let overlay = Overlay::open(&slot.overlay_dir(), base).map_err(failure)?;
        say(&format!(
            "Going on with the {} of flushed changes that an earlier server left; --discard drops them",
            bytes(left.changed_bytes)
        ));
        return Ok(Served { slot, overlay: Arc::new(overlay), is_resumed: true });
    }

    let manifest = disk?.manifest.parse()?;
    let slot = slots.create(name).map_err(failure)?;
    drop(slots);
    let base = open(connection, manifest).await?.with_decoded_cache();
    let len = base.len();
    let overlay = Overlay::create(&slot.overlay_dir(), base, len).map_err(failure)?;
    // Now that the overlay is a root, make sure that its base was not collected just before.
    resolve(connection, manifest).await?;
    Ok(Served { slot, overlay: Arc::new(overlay), is_resumed: false })
}

fn cannot_listen(path: &Path) -> String {
    format!("cannot listen on {}", path.display())
}

/// Removes a socket that a dead server left, and refuses anything else that is in the way.
fn clear_socket(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(found) if !found.file_type().is_socket() => {
            Err(io::Error::other("it exists, and is not a socket"))
        }
        found => match found.and_then(|_| UnixStream::connect(path)) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
            connected => connected.and(Err(io::Error::other("another server is listening there"))),
        },
    }
}

/// A socket's name, which is removed when this is dropped unless it has become another's.
struct Socket {
    path: PathBuf,
    inode: u64,
}

impl Socket {
    /// Whoever can connect can read the disk, so only its owner can.
    fn bind(path: &Path) -> io::Result<(Self, UnixListener)> {
        let usual = umask(Mode::from_bits_truncate(0o177));
        let listener = UnixListener::bind(path);
        umask(usual);
        let listener = listener?;
        Ok((Self { path: path.to_owned(), inode: fs::metadata(path)?.ino() }, listener))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if fs::metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}
