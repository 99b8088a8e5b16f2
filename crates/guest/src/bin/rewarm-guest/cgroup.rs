//! The cgroups that hold everything but the agent.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Context;

pub(crate) struct Cgroup {
    path: PathBuf,
    directory: File,
    /// Held open because thawing is on the restore path.
    freeze: File,
}

impl Cgroup {
    /// The parent of every command's and service's cgroup.
    pub(crate) fn workload() -> io::Result<Self> {
        Self::create("/sys/fs/cgroup/workload".into())
    }

    pub(crate) fn child(&self, name: &str) -> io::Result<Self> {
        Self::create(self.path.join(name))
    }

    fn create(path: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&path).context(path.display())?;
        let freeze = File::options().write(true).open(path.join("cgroup.freeze"))?;
        Ok(Self { directory: File::open(&path)?, freeze, path })
    }

    pub(crate) fn freeze(&self) -> io::Result<()> {
        self.freeze.write_all_at(b"1", 0)?;
        crate::boot::wait_for("a frozen workload", || self.reports("frozen 1").then_some(()))
    }

    pub(crate) fn thaw(&self) -> io::Result<()> {
        self.freeze.write_all_at(b"0", 0).context("thawing the workload")
    }

    pub(crate) fn is_populated(&self) -> bool {
        self.reports("populated 1")
    }

    pub(crate) fn terminate(&self) -> io::Result<()> {
        for pid in fs::read_to_string(self.path.join("cgroup.procs"))?.lines().flat_map(str::parse) {
            // It may have ended since the list was read.
            _ = kill(Pid::from_raw(pid), Signal::SIGTERM);
        }
        Ok(())
    }

    pub(crate) fn kill(&self) -> io::Result<()> {
        fs::write(self.path.join("cgroup.kill"), "1")
    }

    fn reports(&self, event: &str) -> bool {
        fs::read_to_string(self.path.join("cgroup.events")).is_ok_and(|events| events.contains(event))
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}
