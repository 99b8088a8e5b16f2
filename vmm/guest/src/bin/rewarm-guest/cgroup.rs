//! The cgroups that hold everything but the guest init.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::Context;

const ROOT: &str = "/sys/fs/cgroup";
const WORKLOAD: &str = "/sys/fs/cgroup/workload";

/// A process freezes on its way out of the kernel, so one that waits for the disk can take a while.
const FREEZE_LIMIT: Duration = Duration::from_secs(2);

/// The kernel tells of changes to `cgroup.events` only every 10 ms or so, and a thaw is one of them.
const FREEZE_CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// The parent of every command's and service's cgroup.
///
/// The scheduler weighs it against the guest init, and its children against each other. None of those may take
/// more than half of the kernel's tasks. So the guest init and other commands go on beside a fork bomb.
pub(crate) struct Workload {
    /// Held open because thawing is on the restore path.
    freeze: File,
    events: File,
    max_tasks: u64,
}

/// One command's or service's processes.
pub(crate) struct Cgroup {
    path: PathBuf,
}

impl Workload {
    pub(crate) fn create() -> io::Result<Self> {
        fs::create_dir_all(WORKLOAD).context(WORKLOAD)?;
        for parent in [ROOT, WORKLOAD] {
            fs::write(format!("{parent}/cgroup.subtree_control"), "+cpu +pids").context(parent)?;
        }
        let limit = |name| {
            let text = fs::read_to_string(format!("/proc/sys/kernel/{name}")).context(name)?;
            text.trim().parse::<u64>().map_err(io::Error::other)
        };
        Ok(Self {
            freeze: File::options().write(true).open(format!("{WORKLOAD}/cgroup.freeze"))?,
            events: File::open(format!("{WORKLOAD}/cgroup.events"))?,
            max_tasks: limit("threads-max")?.min(limit("pid_max")?) / 2,
        })
    }

    pub(crate) fn child(&self, name: &str) -> io::Result<Cgroup> {
        let path = Path::new(WORKLOAD).join(name);
        fs::create_dir_all(&path).context(path.display())?;
        fs::write(path.join("pids.max"), self.max_tasks.to_string()).context(path.display())?;
        Ok(Cgroup { path })
    }

    pub(crate) fn freeze(&self) -> io::Result<()> {
        self.freeze.write_all_at(b"1", 0).context("freezing the workload")?;
        self.wait_until_frozen()
    }

    pub(crate) fn thaw(&self) -> io::Result<()> {
        self.freeze.write_all_at(b"0", 0).context("thawing the workload")
    }

    fn wait_until_frozen(&self) -> io::Result<()> {
        let deadline = Instant::now() + FREEZE_LIMIT;
        loop {
            let mut events = [0; 64];
            let length = self.events.read_at(&mut events, 0)?;
            if events[..length].split(|&byte| byte == b'\n').any(|line| line == b"frozen 1") {
                return Ok(());
            }
            if Instant::now() > deadline {
                let seconds = FREEZE_LIMIT.as_secs();
                return Err(io::Error::other(format!("a process did not freeze within {seconds} s")));
            }
            let mut changed = [PollFd::new(self.events.as_fd(), PollFlags::POLLPRI)];
            match ppoll(&mut changed, Some(FREEZE_CHECK_INTERVAL.into()), None) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Cgroup {
    pub(crate) fn open(&self) -> io::Result<File> {
        File::open(&self.path).context(self.path.display())
    }

    pub(crate) fn is_populated(&self) -> bool {
        fs::read_to_string(self.path.join("cgroup.events")).is_ok_and(|events| events.contains("populated 1"))
    }

    /// Only SIGKILL is sure to reach a process that is being forked meanwhile.
    pub(crate) fn signal(&self, signal: i32) -> io::Result<()> {
        if signal == libc::SIGKILL {
            return fs::write(self.path.join("cgroup.kill"), "1");
        }
        for path in self.subtree() {
            for pid in fs::read_to_string(path.join("cgroup.procs"))?.lines().flat_map(str::parse) {
                // SAFETY: `kill` takes no pointer. The process may have ended since the list was read.
                unsafe { libc::kill(pid, signal) };
            }
        }
        Ok(())
    }

    /// Removes it, with any that its processes made inside it. Returns false while it holds a process.
    pub(crate) fn remove(&self) -> bool {
        if fs::remove_dir(&self.path).is_ok() {
            return true;
        }
        if self.is_populated() {
            return false;
        }
        self.subtree().iter().rev().for_each(|path| _ = fs::remove_dir(path));
        true
    }

    /// Parents come before their children.
    fn subtree(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.path.clone()];
        let mut visited = 0;
        while let Some(entries) = paths.get(visited).map(fs::read_dir) {
            let entries = entries.into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            paths.extend(folders.map(|entry| entry.path()));
            visited += 1;
        }
        paths
    }
}
