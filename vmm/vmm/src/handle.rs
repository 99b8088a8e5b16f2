//! The controller's side of a VM process.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use rewarm_blockstore::{Reader, Reads};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SocketAddrUnix;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use crate::control::{self, Connection, Reply, Request, Response};
use crate::engine::GUEST_FAILED;
use crate::error::{Context, Error, Result};
use crate::{Blank, Config, Start, console_log};

/// The longest that any request may take. Saving waits for the overlay to reach the host's disk.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
const ATTACH_TIMEOUT: Duration = Duration::from_secs(3);
const LOG_TAIL_LINES: usize = 40;
const REFUSAL_LINES: usize = 3;

/// A VM process. Its methods block.
///
/// Unless it was [detached](Self::detach), the VM ends when this is dropped or this process dies.
pub struct Vm {
    directory: PathBuf,
    control: Mutex<Connection>,
    pid: Pid,
    pidfd: OwnedFd,
    /// Known once a process that this controller started has exited by itself.
    exit_status: OnceLock<i32>,
}

/// The host's ends of a VM's byte streams. None may be shut down: the next controller gets them too.
#[derive(Debug)]
pub struct Ports {
    /// The virtio-console port.
    pub channel: UnixStream,
    /// The network link, one Ethernet frame a datagram.
    pub link: UnixDatagram,
    /// Where the process asks for the data of a [lazy disk](rewarm_blockstore::Reader::with_relay).
    pub relay: UnixDatagram,
}

impl Vm {
    /// Runs `program`, which is the `rewarm-vm` binary, and returns once the guest's vCPUs run. The
    /// VM keeps its files in `directory`, which must exist and be [clear](Self::clear). `base` lies under its overlay.
    ///
    /// A snapshot that the host refuses is an [`Error::State`].
    pub fn start(
        program: &Path,
        directory: &Path,
        config: Config,
        base: &Reader,
        start: &Start,
    ) -> Result<(Self, Ports)> {
        let (control, theirs) = control_pair()?;
        send_start(&control, config, base, start)?;
        let log = console_log::create(directory).context(directory.display())?;
        let child = command(program, theirs).current_dir(directory).stderr(log).spawn();
        let pid = Pid::from_child(&child.context("starting the VM process")?);
        Self::new(directory, control, pid)?.started(start)
    }

    /// The same as [`start`](Self::start), in a process that runs already. `config` is for the `kvm` engine.
    pub fn start_in(
        blank: Blank,
        directory: &Path,
        config: Config,
        base: &Reader,
        start: &Start,
    ) -> Result<(Self, Ports)> {
        let Blank { control, mut process } = blank;
        let folder = File::open(directory).context(directory.display())?;
        let log = console_log::create(directory).context(directory.display())?;
        control.send(&Request::Enter, &[folder.as_fd(), log.as_fd()]).context("sending the configuration")?;
        send_start(&control, config, base, start)?;
        #[expect(clippy::zombie_processes, reason = "`stop` reaps it")]
        let child = process.0.take().expect("a blank has its process");
        Self::new(directory, control, Pid::from_child(&child))?.started(start)
    }

    /// Waits for the answer to `start`.
    fn started(self, start: &Start) -> Result<(Self, Ports)> {
        let answer = self.response(&self.control.lock().unwrap_or_else(PoisonError::into_inner));
        match (answer, start) {
            (Ok((_, descriptors)), _) => Ok((self, ports(descriptors)?)),
            (Err(error), Start::Restore { .. } | Start::RestoreLazily { .. }) => {
                Err(self.blame_snapshot(error))
            }
            (Err(error), Start::Boot { .. }) => Err(error),
        }
    }

    /// Takes control of the detached VM in `directory`. After a failure its process may still be there, and answer a
    /// later attempt, unless the error [says that it is gone](Error::is_process_gone).
    pub fn attach(directory: &Path) -> Result<(Self, Ports)> {
        let connect = || -> io::Result<(Connection, (Response, Vec<OwnedFd>))> {
            // A socket's address is short, and the directory's path need not be.
            let directory = File::open(directory)?;
            let path = format!("/proc/self/fd/{}/{}", directory.as_raw_fd(), control::SOCKET_NAME);
            let control = Connection(Connection::socket()?);
            set_socket_timeout(&control.0, Timeout::Recv, Some(ATTACH_TIMEOUT))?;
            // This one bounds `connect`, which waits once earlier attempts have filled the queue.
            set_socket_timeout(&control.0, Timeout::Send, Some(ATTACH_TIMEOUT))?;
            rustix::net::connect(&control.0, &SocketAddrUnix::new(path)?)?;
            control.send(&Request::Attach, &[])?;
            let answer = control.receive()?;
            set_socket_timeout(&control.0, Timeout::Recv, Some(REQUEST_TIMEOUT))?;
            Ok((control, answer))
        };
        let (control, (response, descriptors)) = connect().context("reaching the VM process")?;
        let pid = Pid::from_raw(response.map_err(Error::Refused)?.pid.max(0));
        let vm = Self::new(directory, control, pid.ok_or("it has no id").context("the VM process")?)?;
        Ok((vm, ports(descriptors)?))
    }

    fn new(directory: &Path, control: Connection, pid: Pid) -> Result<Self> {
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty()).context("the VM process")?;
        Ok(Self {
            directory: directory.to_owned(),
            control: Mutex::new(control),
            pid,
            pidfd,
            exit_status: OnceLock::new(),
        })
    }

    /// The VM process's id.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw_nonzero().get().cast_unsigned()
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// The overlay's directory. After [`save`](Self::save) it is flushed and ready to commit.
    pub fn overlay(&self) -> PathBuf {
        Self::overlay_in(&self.directory)
    }

    /// Where the VM that has, or had, `directory` keeps its overlay.
    pub fn overlay_in(directory: &Path) -> PathBuf {
        directory.join(crate::process::OVERLAY_NAME)
    }

    /// Deletes the overlay and the socket that an ended VM left in `directory`, so that another can start there.
    pub fn clear(directory: &Path) -> Result<()> {
        let socket = fs::remove_file(directory.join(control::SOCKET_NAME));
        let removals = [socket, fs::remove_dir_all(Self::overlay_in(directory))];
        let failure = removals
            .into_iter()
            .filter_map(Result::err)
            .find(|error| error.kind() != io::ErrorKind::NotFound);
        failure.map_or(Ok(()), Err).context(directory.display())
    }

    /// The log of the VM that has, or had, `directory`.
    pub fn log(directory: &Path) -> Result<String> {
        let path = directory.join(console_log::FILE_NAME);
        Ok(String::from_utf8_lossy(&fs::read(&path).context(path.display())?).replace("\r\n", "\n"))
    }

    /// Lets the VM outlive this controller, until [`attach`](Self::attach) finds it again.
    pub fn detach(&self) -> Result<()> {
        self.request(&Request::Detach, &[])
    }

    /// Gives a VM that was [restored lazily](Start::RestoreLazily) the flat file of that same memory.
    pub fn map_memory(&self, flat: &File) -> Result<()> {
        self.request(&Request::MapMemory, &[flat.as_fd()])
    }

    /// Stops the vCPUs and waits for I/O in flight.
    pub fn pause(&self) -> Result<()> {
        self.request(&Request::Pause, &[])
    }

    /// Makes the overlay durable.
    pub fn flush(&self) -> Result<()> {
        self.request(&Request::Flush, &[])
    }

    /// Lets a paused VM go on.
    pub fn resume(&self) -> Result<()> {
        self.request(&Request::Resume, &[])
    }

    /// Writes a paused VM's CPU, clock and device state to `state`, and flushes its overlay.
    pub fn save(&self, state: &File) -> Result<()> {
        self.request(&Request::Save, &[state.as_fd()])
    }

    /// Writes the pages that a restored VM has touched, if [`Config::record_working_set`] was set and the
    /// engine and the host can make use of them. Otherwise `file` stays empty.
    pub fn save_working_set(&self, file: &File) -> Result<()> {
        self.request(&Request::SaveWorkingSet, &[file.as_fd()])
    }

    /// The same with a higher limit, 256 MiB in place of 32, for a VM that has done real work.
    pub fn save_large_working_set(&self, file: &File) -> Result<()> {
        self.request(&Request::SaveLargeWorkingSet, &[file.as_fd()])
    }

    /// Adds to `reads` the blocks of the disk that were read since the last call. The first starts the recording.
    pub fn take_reads(&self, reads: &mut Reads) -> Result<()> {
        let (mut file, mut bytes) = (crate::memory_file("rewarm-reads")?, Vec::new());
        self.request(&Request::TakeReads, &[file.as_fd()])?;
        file.rewind()
            .and_then(|()| file.take(Reads::MAX_BYTES).read_to_end(&mut bytes))
            .context("listing the reads")?;
        Ok(reads.add_encoded(&bytes)?)
    }

    /// Ends the VM, and waits until its processes are gone.
    pub fn stop(&self) {
        // Asking first lets the process reap QEMU. A request in progress is no reason to wait.
        let asked = self.control.try_lock().is_ok_and(|control| control.send(&Request::Stop, &[]).is_ok());
        if !(asked && self.ends_within_seconds(5)) {
            _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
            self.ends_within_seconds(30);
        }
        // This fails for a process that an earlier controller started, which init reaps.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
        let reaped = rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), options);
        if let Some(status) = reaped.ok().flatten().and_then(|ended| ended.exit_status()) {
            _ = self.exit_status.set(status);
        }
    }

    /// For the [`post_mortem`](Self::post_mortem) of a restored VM whose guest had not yet shown a sign of life. Makes
    /// it an [`Error::State`] if the guest could not go on, and leaves it as it is if the host failed.
    pub fn blame_snapshot(&self, error: Error) -> Error {
        match error {
            Error::Stopped(log) if self.exit_status.get() == Some(&GUEST_FAILED) => {
                let lines: Vec<_> = log.lines().map(|line| line.trim_start_matches("rewarm-vm: ")).collect();
                Error::State(lines[lines.len().saturating_sub(REFUSAL_LINES)..].join("; "))
            }
            other => other,
        }
    }

    /// Ends a VM that has failed, and returns the error that shows the end of its log.
    pub fn post_mortem(&self) -> Error {
        // It may still be writing its last words.
        self.ends_within_seconds(1);
        self.stop();
        match Self::log(&self.directory) {
            Ok(log) => {
                let lines: Vec<_> = log.lines().collect();
                // A panic's cause comes before a long trace.
                let panic = lines.iter().rposition(|line| line.contains("Kernel panic"));
                let end = panic.map_or(lines.len(), |panic| lines.len().min(panic + 1));
                Error::Stopped(lines[end.saturating_sub(LOG_TAIL_LINES)..end].join("\n"))
            }
            Err(_) if !self.directory.join(console_log::FILE_NAME).exists() => {
                Error::Stopped("nothing, since it was removed with the VM".to_owned())
            }
            Err(error) => error,
        }
    }

    fn ends_within_seconds(&self, seconds: i64) -> bool {
        let timeout = Timespec { tv_sec: seconds, tv_nsec: 0 };
        let wait = || rustix::event::poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&timeout));
        rustix::io::retry_on_intr(wait) == Ok(1)
    }

    fn request(&self, request: &Request, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        self.ask(request, descriptors).map(drop)
    }

    pub(crate) fn ask(&self, request: &Request, descriptors: &[BorrowedFd<'_>]) -> Result<Reply> {
        let control = self.control.lock().unwrap_or_else(PoisonError::into_inner);
        control.send(request, descriptors).map_err(|_| self.post_mortem())?;
        Ok(self.response(&control)?.0)
    }

    fn response(&self, control: &Connection) -> Result<(Reply, Vec<OwnedFd>)> {
        let (response, descriptors) = loop {
            match control.receive::<Response>() {
                // A pause waits for the guest's writes, and those for room.
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock && crate::is_disk_full(&self.directory) => {}
                received => break received.map_err(|_| self.post_mortem())?,
            }
        };
        response.map(|reply| (reply, descriptors)).map_err(Error::Refused)
    }
}

/// The controller's end of a new control socket, and the process's.
pub(crate) fn control_pair() -> Result<(Connection, OwnedFd)> {
    let (control, theirs) = Connection::pair().context("creating the control socket")?;
    set_socket_timeout(&control.0, Timeout::Recv, Some(REQUEST_TIMEOUT)).context("setting a timeout")?;
    Ok((control, theirs))
}

/// The process gets no credentials from the environment, and no signals from a terminal.
pub(crate) fn command(program: &Path, control: OwnedFd) -> Command {
    let mut command = Command::new(program);
    command
        .arg0("rewarm-vm")
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into()))
        .process_group(0)
        .stdin(control)
        .stdout(Stdio::null());
    command
}

fn send_start(control: &Connection, config: Config, base: &Reader, start: &Start) -> Result<()> {
    let (resolved, base_files) = base.share();
    let mut descriptors = Vec::from(base_files);
    let (request, files): (_, Vec<_>) = match start {
        Start::Boot { memory, kernel, initramfs } => {
            (Request::Boot(config, resolved.clone()), vec![memory, kernel, initramfs])
        }
        Start::Restore { memory, state, working_set, stored, captured } => {
            let optional = [working_set, stored, captured];
            let files = [memory, state].into_iter().chain(optional.into_iter().flatten());
            (Request::Restore(config, resolved.clone(), optional.map(Option::is_some)), files.collect())
        }
        Start::RestoreLazily { memory, state, working_set } => {
            let (memory, memory_files) = memory.share();
            descriptors.extend(memory_files);
            let request =
                Request::RestoreLazily(config, resolved.clone(), memory.clone(), working_set.is_some());
            (request, [state].into_iter().chain(working_set).collect())
        }
    };
    descriptors.extend(files.into_iter().map(AsFd::as_fd));
    control.send(&request, &descriptors).context("sending the configuration")
}

fn ports(descriptors: Vec<OwnedFd>) -> Result<Ports> {
    let [channel, link, relay] =
        descriptors.try_into().map_err(|_| "they did not arrive").context("the VM's ports")?;
    Ok(Ports { channel: channel.into(), link: link.into(), relay: relay.into() })
}
