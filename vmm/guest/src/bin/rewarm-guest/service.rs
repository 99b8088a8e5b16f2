//! One supervised service.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use rewarm_guest::protocol::{Command, ServiceStatus};

use crate::Context;
use crate::cgroup::{Cgroup, Workload};
use crate::spawn::Forked;

const LOG_DIRECTORY: &str = "/var/log/rewarm";
const LOG_TAIL_BYTES: u64 = 4096;
const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

pub(crate) struct Service {
    command: Command,
    cgroup: Cgroup,
    log: PathBuf,
    state: State,
    exits: u32,
    last_status: u8,
    started: Instant,
    /// Doubles with each quick exit.
    delay: Duration,
}

#[derive(PartialEq)]
enum State {
    Running(Pid),
    /// Its first process exited well and left others running, as classic daemons do.
    Daemonized,
    Restarting(Instant),
    Stopped,
}

impl Service {
    pub(crate) fn start(name: &str, command: Command, workload: &Workload) -> io::Result<Self> {
        fs::create_dir_all(LOG_DIRECTORY).context(LOG_DIRECTORY)?;
        let mut service = Self {
            command,
            cgroup: workload.child(&format!("service-{name}"))?,
            log: Path::new(LOG_DIRECTORY).join(format!("{name}.log")),
            state: State::Stopped,
            exits: 0,
            last_status: 0,
            started: Instant::now(),
            delay: FIRST_DELAY,
        };
        service.launch()?;
        Ok(service)
    }

    pub(crate) fn stop(&mut self, force: bool) -> io::Result<()> {
        self.state = State::Stopped;
        self.cgroup.signal(if force { libc::SIGKILL } else { libc::SIGTERM })
    }

    /// Called for every process that PID 1 reaps, since a daemon's last one has an unknown id.
    pub(crate) fn reaped(&mut self, pid: Pid, status: u8) {
        if self.state != State::Running(pid) && self.state != State::Daemonized {
            return;
        }
        if (status == 0 || self.state == State::Daemonized) && self.cgroup.is_populated() {
            self.state = State::Daemonized;
            return;
        }
        // What it left behind would hold its port.
        _ = self.cgroup.signal(libc::SIGKILL);
        self.exits = self.exits.saturating_add(1);
        self.last_status = status;
        self.schedule_restart();
    }

    pub(crate) fn restart_time(&self) -> Option<Instant> {
        if let State::Restarting(time) = self.state { Some(time) } else { None }
    }

    pub(crate) fn restart_if_due(&mut self) {
        if self.restart_time().is_some_and(|time| time <= Instant::now()) && self.launch().is_err() {
            self.schedule_restart();
        }
    }

    pub(crate) fn status(&self) -> ServiceStatus {
        ServiceStatus {
            running: self.cgroup.is_populated(),
            exits: self.exits,
            last_status: self.last_status,
            log_tail: self.log_tail().unwrap_or_else(|error| format!("{}: {error}", self.log.display())),
        }
    }

    fn launch(&mut self) -> io::Result<()> {
        self.started = Instant::now();
        let nothing = File::open("/dev/null")?;
        let log = File::options().create(true).append(true).open(&self.log).context(self.log.display())?;
        let stdio = [nothing.as_fd(), log.as_fd(), log.as_fd()];
        self.state = State::Running(Forked::new(&self.cgroup, stdio)?.run(&self.command)?);
        Ok(())
    }

    fn schedule_restart(&mut self) {
        if self.started.elapsed() > LONGEST_DELAY {
            self.delay = FIRST_DELAY;
        }
        self.state = State::Restarting(Instant::now() + self.delay);
        self.delay = (self.delay * 2).min(LONGEST_DELAY);
    }

    fn log_tail(&self) -> io::Result<String> {
        let mut log = File::open(&self.log)?;
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
        let mut tail = Vec::new();
        log.take(LOG_TAIL_BYTES).read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(&tail).into_owned())
    }
}
