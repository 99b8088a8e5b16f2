//! The daemon's socket, and the lock that makes it the only daemon.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use rewarm_api::socket::{DIRECTORY, short_address};
use tokio::net::UnixListener;

/// Whether the data directory, and the lock in it, have been deleted.
pub(crate) fn is_unlinked(lock: &File) -> bool {
    lock.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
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
