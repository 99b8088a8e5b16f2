//! The user's files on their way to and from the store.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigHandler, raise};
use rewarm_api::{Code, Failure, Upload};
use tempfile::NamedTempFile;

use crate::output::Printer;
use crate::service::catch_signals;

/// Says how the daemon gets at `path`: by its name if it can, which lets it skip holes and find backing
/// files, and otherwise as the stream that is returned.
pub(super) fn upload(path: &Path, is_remote: bool) -> Result<(Upload, Option<File>)> {
    let open = || -> io::Result<(Upload, Option<File>)> {
        let mut file =
            if path == "-" { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
        let opened = file.metadata()?;
        if opened.is_dir() {
            return Err(ErrorKind::IsADirectory.into());
        }
        if file.is_terminal() {
            return Err(io::Error::other("it is a terminal"));
        }
        let is_whole =
            (opened.is_file() || opened.file_type().is_block_device()) && file.stream_position()? == 0;
        let is_it = |name: &PathBuf| {
            let found = File::open(name).and_then(|file| file.metadata());
            name.to_str().is_some()
                && found.is_ok_and(|found| (found.dev(), found.ino()) == (opened.dev(), opened.ino()))
        };
        // A name such as /dev/fd/3 would mean another file to the daemon.
        let name = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
            .ok()
            .filter(|name| !is_remote && is_whole && is_it(name));
        Ok(name.map_or((Upload::Input, Some(file)), |name| (Upload::Path(name), None)))
    };
    let name = if path == "-" { Path::new("standard input") } else { path };
    Ok(open()
        .map_err(|error| Failure::new(Code::BadFile, format!("cannot read {}: {error}", name.display())))?)
}

/// Where a result goes.
pub(super) enum Destination {
    /// A regular file, which appears under its name only when it is complete.
    Replacing(NamedTempFile, PathBuf),
    /// Standard output, a pipe or a device, which is written from its start to its end.
    Stream(File),
}

impl Destination {
    pub(super) fn open(path: &Path, printer: Printer) -> Result<Self> {
        let is_stdout = path == "-" || path == "/dev/stdout";
        if is_stdout && (printer.json || io::stdout().is_terminal()) {
            bail!(
                "the data cannot go to standard output, which {}",
                if printer.json { "--json needs" } else { "is a terminal" }
            );
        }
        let open = || -> io::Result<Self> {
            if is_stdout {
                return Ok(Self::Stream(io::stdout().as_fd().try_clone_to_owned()?.into()));
            }
            let (path, old) = match fs::metadata(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => (std::path::absolute(path)?, None),
                Ok(old) if old.is_file() => (fs::canonicalize(path)?, Some(old.permissions())),
                // On a block device, O_EXCL refuses one that is mounted.
                found => return found.and_then(|_| open_exclusive(path)).map(Self::Stream),
            };
            let mut builder = tempfile::Builder::new();
            builder.prefix(".rewarm-").permissions(old.unwrap_or(Permissions::from_mode(0o666)));
            Ok(Self::Replacing(builder.tempfile_in(path.parent().unwrap_or(&path))?, path))
        };
        open().with_context(|| writing(path))
    }

    pub(super) fn file(&self) -> &File {
        match self {
            Self::Replacing(temporary, _) => temporary.as_file(),
            Self::Stream(file) => file,
        }
    }

    /// Like `cp`, this leaves syncing a new file to the kernel. One that replaces another is synced first.
    pub(super) fn finish(self) -> Result<()> {
        let Self::Replacing(temporary, path) = self else { return Ok(()) };
        let publish = || -> io::Result<()> {
            if path.exists() {
                temporary.as_file().sync_data()?;
            }
            Ok(temporary.persist(&path).map(drop)?)
        };
        publish().with_context(|| writing(&path))
    }
}

fn open_exclusive(path: &Path) -> io::Result<File> {
    File::options().write(true).custom_flags(nix::libc::O_EXCL).open(path)
}

pub(super) fn writing(path: &Path) -> String {
    format!("cannot write {}", if path == "-" { Path::new("standard output") } else { path }.display())
}

/// A signal drops `work`, and so its unfinished file, before it ends the process.
pub(super) async fn until_signalled(work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut signalled = catch_signals()?;
    let caught = tokio::select! {
        result = work => return result,
        caught = signalled() => caught,
    };
    // SAFETY: the default action runs no code of ours.
    unsafe { nix::sys::signal::signal(caught, SigHandler::SigDfl) }?;
    Ok(raise(caught)?)
}
