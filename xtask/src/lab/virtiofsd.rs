//! The server of the host's files, in both labs.

use std::fs::Permissions;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use super::machine::Machine;

const STANDALONE: &str = "/usr/libexec/virtiofsd";
const PART_OF_QEMU_7: &str = "/usr/lib/qemu/virtiofsd";

/// Serves all the host's files, which the lab may cache for good. Returns a vhost-user connection.
pub(super) fn serve_root(machine: &mut Machine) -> Result<UnixStream> {
    serve(machine, Path::new("/"), "always")
}

/// Serves the folder that the lab writes to. Returns a vhost-user connection.
pub(super) fn serve_out(machine: &mut Machine, dir: &Path) -> Result<UnixStream> {
    serve(machine, dir, "auto")
}

fn serve(machine: &mut Machine, dir: &Path, cache: &str) -> Result<UnixStream> {
    let (listener, connection) = connected_listener()?;
    let mut command = command(dir, cache)?;
    command.arg(format!("--fd={}", listener.as_raw_fd()));
    machine
        .spawn(command, vec![listener.into()])
        .context("cannot run virtiofsd; install it, or qemu-system-common where that holds it")?;
    Ok(connection)
}

/// virtiofsd takes only a listening socket. This one has its connection waiting, and has lost its name.
fn connected_listener() -> Result<(UnixListener, UnixStream)> {
    let private = Permissions::from_mode(0o700);
    let dir = tempfile::Builder::new().prefix("rewarm-lab-").permissions(private).tempdir_in("/var/tmp")?;
    let path = dir.path().join("socket");
    let listener = UnixListener::bind(&path)?;
    Ok((listener, UnixStream::connect(&path)?))
}

fn command(dir: &Path, cache: &str) -> Result<Command> {
    let mut command;
    if Path::new(STANDALONE).exists() {
        command = Command::new(STANDALONE);
        command.args(["--sandbox=none", "--cache", cache, "--shared-dir"]).arg(dir);
    } else {
        ensure!(
            geteuid().is_root(),
            "{PART_OF_QEMU_7} needs root; install the virtiofsd package or run as root"
        );
        command = Command::new(PART_OF_QEMU_7);
        let source = dir.to_str().context("virtiofsd takes only UTF-8 paths")?;
        let source = source.replace('\\', r"\\").replace(',', r"\,");
        command.args(["-o", &format!("source={source},sandbox=chroot,log_level=warn,cache={cache}")]);
    }
    Ok(command)
}
