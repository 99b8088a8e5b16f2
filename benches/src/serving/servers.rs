//! Starts and stops the servers. Each begins with an empty overlay, and ours with no decoded frames.

use std::fs;
use std::path::{Path, PathBuf, absolute};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use tempfile::TempDir;

const NAME: &str = "served";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Nbd,
    VhostUser,
}

impl Protocol {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Nbd => "nbd",
            Self::VhostUser => "vhost-user",
        }
    }

    pub(super) fn peer(self) -> &'static str {
        match self {
            Self::Nbd => "qemu-nbd",
            Self::VhostUser => "qemu-storage-daemon",
        }
    }

    pub(super) fn missing_peer_program(self) -> Option<&'static str> {
        [self.peer(), "qemu-img"]
            .into_iter()
            .find(|program| Command::new(program).arg("--version").output().is_err())
    }
}

/// A data directory that holds the disk.
pub(super) struct Setup {
    program: PathBuf,
    work: PathBuf,
    disk: PathBuf,
}

impl Setup {
    pub(super) fn new(program: &Path, work: &Path, disk: &Path) -> Result<Self> {
        let setup = Self { program: absolute(program)?, work: work.to_owned(), disk: disk.to_owned() };
        finish(setup.rewarm().args(["disk", "import", "--force"]).arg(disk).arg(NAME))?;
        Ok(setup)
    }

    fn rewarm(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("--data-dir").arg(self.work.join("data"));
        command
    }

    pub(super) fn start_ours(&self, protocol: Protocol) -> Result<Running> {
        for file in files_in(&self.work.join("data/cache")).flat_map(|dir| files_in(&dir)) {
            if file.extension() == Some("blocks".as_ref()) {
                fs::remove_file(file)?;
            }
        }
        for pack in files_in(&self.work.join("data/store/packs")).filter(|path| path.is_file()) {
            fs::read(pack)?;
        }
        Running::start(self.rewarm(), |command, socket| {
            command.args(["disk", "serve", NAME, "--discard", &format!("--{}", protocol.name())]).arg(socket);
        })
    }

    /// With QEMU's defaults, which go through the page cache as we do.
    pub(super) fn start_peer(&self, protocol: Protocol) -> Result<Running> {
        let mut create = Command::new("qemu-img");
        create.args(["create", "-f", "qcow2", "-F", "raw", "-b"]).arg(&self.disk).arg("overlay.qcow2");
        finish(create.current_dir(&self.work))?;
        Running::start(Command::new(protocol.peer()), |command, socket| {
            command.current_dir(&self.work);
            match protocol {
                Protocol::Nbd => command
                    .args([
                        "--persistent",
                        "--cache=writeback",
                        "--format=qcow2",
                        "overlay.qcow2",
                        "--socket",
                    ])
                    .arg(socket),
                Protocol::VhostUser => command
                    .args(["--blockdev", "qcow2,node-name=disk,file.driver=file,file.filename=overlay.qcow2"])
                    .arg("--export")
                    .arg(format!(
                        "vhost-user-blk,id=disk,node-name=disk,writable=on,addr.type=unix,addr.path={}",
                        socket.display()
                    )),
            };
        })
    }
}

impl Drop for Setup {
    fn drop(&mut self) {
        let _ = finish(self.rewarm().arg("shutdown"));
        let _ = fs::remove_file(self.work.join("overlay.qcow2"));
    }
}

pub(super) struct Running {
    child: Child,
    pub(super) socket: PathBuf,
    /// Apart from the work folder, whose path may be too long for a socket.
    _socket_dir: TempDir,
}

impl Running {
    fn start(mut command: Command, add_arguments: impl FnOnce(&mut Command, &Path)) -> Result<Self> {
        let socket_dir = TempDir::new()?;
        let socket = socket_dir.path().join("socket");
        add_arguments(&mut command, &socket);
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        let child = child.with_context(|| format!("cannot run {command:?}"))?;
        let mut running = Self { child, socket, _socket_dir: socket_dir };
        let start = Instant::now();
        while !running.socket.exists() {
            ensure!(
                running.child.try_wait()?.is_none() && start.elapsed() < PATIENCE,
                "{command:?} did not start"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(running)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub(super) fn cpu_time(&self) -> Result<Duration> {
        Ok(clock_gettime(clock_getcpuclockid(self.pid())?)?.into())
    }

    pub(super) fn stop(mut self) -> Result<()> {
        kill(self.pid(), Signal::SIGTERM)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "a server ended with {status}");
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn finish(command: &mut Command) -> Result<()> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Nothing, if `dir` is no directory.
fn files_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
