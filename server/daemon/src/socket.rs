//! The daemon's socket, and the lock that makes it the only daemon.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

const DIRECTORY: &str = "run";
const NAME: &str = "daemon.sock";

/// Outside `run/`, which may be deleted under a running daemon.
const LOCK: &str = "daemon.lock";

/// The header in which a client says how new it is.
pub(crate) const BUILD_HEADER: &str = "rewarm-build";

pub(crate) fn open_lock(data_dir: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    File::options().create(true).append(true).open(data_dir.join(LOCK))
}

/// Whether the data directory, and the lock in it, have been deleted.
pub(crate) fn is_unlinked(lock: &File) -> bool {
    lock.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
}

pub(crate) fn path(data_dir: &Path) -> PathBuf {
    data_dir.join(DIRECTORY).join(NAME)
}

pub(crate) fn private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path).or_else(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => fs::set_permissions(path, Permissions::from_mode(0o700)),
        _ => Err(error),
    })
}

/// The caller holds the lock, so a socket that is there is a dead daemon's.
pub(crate) fn listen(data_dir: &Path) -> io::Result<UnixListener> {
    let directory = data_dir.join(DIRECTORY);
    private_directory(&directory)?;
    let directory = File::open(directory)?;
    let address = short_address(&directory);
    _ = fs::remove_file(&address);
    let listener = UnixListener::bind(&address)?;
    fs::set_permissions(&address, Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(crate) async fn connect(data_dir: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(short_address(&File::open(data_dir.join(DIRECTORY))?)).await
}

/// A socket's address holds 107 bytes, and a data directory's path may be longer.
fn short_address(directory: &File) -> String {
    format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd())
}
