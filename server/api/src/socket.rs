//! Where a local daemon's socket and lock are.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tokio::net::UnixStream;

/// The folder of the socket, in the data directory.
pub const DIRECTORY: &str = "run";

const NAME: &str = "daemon.sock";

/// The lock is outside `run/`, which may be deleted under a running daemon.
const LOCK: &str = "daemon.lock";

/// The header in which a client says how new it is.
pub const BUILD_HEADER: &str = "rewarm-build";

/// Opens the file that the daemon keeps locked, and makes the data directory if need be.
pub fn open_lock(data_dir: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    File::options().create(true).append(true).open(data_dir.join(LOCK))
}

/// Where the socket is.
pub fn path(data_dir: &Path) -> PathBuf {
    data_dir.join(DIRECTORY).join(NAME)
}

pub(crate) async fn connect(data_dir: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(short_address(&File::open(data_dir.join(DIRECTORY))?)).await
}

/// The socket's address through its open folder. An address holds 107 bytes, and a data directory's path may be longer.
pub fn short_address(directory: &File) -> String {
    format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd())
}
