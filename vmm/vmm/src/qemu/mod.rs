//! The `qemu` engine: QEMU's emulator as a child of the VM process, with its disk served over NBD.

mod arguments;
mod monitor;
mod version;

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rewarm_blockserver::nbd;
use rewarm_blockstore::Resolved;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{FdFlags, retry_on_intr};
use rustix::process::{Pid, Signal};
use serde_json::json;

use self::monitor::Monitor;
use self::version::Version;
pub(crate) use self::version::check_version;
use crate::capture::MAX_STATE_BYTES;
use crate::console_log::ConsoleLog;
use crate::engine::{Backends, Running, end, end_for_guest};
use crate::error::{Context, Error, Result};
use crate::pages::{Buffer, Changes, Owner, PAGE_BYTES, Pages, Region};
use crate::{Config, QEMU_PROGRAM, Start, jail};

pub(crate) struct Qemu {
    monitor: Monitor,
    pid: Pid,
    /// QEMU has this under the same number, and opens it anew to write its state.
    state_pipe: PipeReader,
    memory_bytes: u64,
    /// Found on first use, which a plain restore has none of.
    pages: Option<Pages>,
    stopping: Arc<AtomicBool>,
    watcher: Option<JoinHandle<()>>,
}

/// The descriptors that QEMU inherits for its devices.
struct Inherited {
    monitor: RawFd,
    disk: RawFd,
    channel: RawFd,
    link: RawFd,
}

/// This process has one thread until now, and enters its jail as QEMU starts.
pub(crate) fn start_in_jail(
    config: &Config,
    base: &Resolved,
    start: Start,
    changes: &Changes,
    backends: Backends,
) -> Result<Qemu> {
    let (Start::Boot { memory, .. } | Start::Restore { memory, .. }) = &start else {
        return Err(Error::Refused("only the kvm engine restores lazily".to_owned()));
    };
    let Backends { overlay, flushes, channel, link } = backends;
    let (monitor, their_monitor) = UnixStream::pair().context("creating QEMU's monitor")?;
    let (disk, their_disk) = UnixStream::pair().context("creating the NBD socket")?;
    let inherited = Inherited {
        monitor: inherit(their_monitor.as_fd())?,
        disk: inherit(their_disk.as_fd())?,
        channel: inherit(channel.as_fd())?,
        link: inherit(link.as_fd())?,
    };

    // Newer releases take a pipe as a descriptor to load state from, but no file.
    let (their_state, state_writer) = io::pipe().context("creating a pipe")?;
    let (state, saved) = match &start {
        Start::Boot { .. } => (String::new(), None),
        Start::Restore { state, .. } | Start::RestoreLazily { state, .. } => (
            format!("fd:{}", inherit(their_state.as_fd())?),
            Some(state.try_clone().context("reading the saved state")?),
        ),
    };
    let incoming = if changes.is_empty() { &state } else { "defer" };

    let (state_pipe, _) = io::pipe().context("creating a pipe")?;
    rustix::pipe::fcntl_setpipe_size(&state_pipe, PAGE_BYTES).context("narrowing a pipe")?;
    inherit(state_pipe.as_fd())?;

    let version = Version::parse(config.platform.model())?;
    let program = program()?;
    let mut command = Command::new(&program);
    command.args(arguments::firmware(&program));
    command.args(arguments::machine(config, version, &inherited));
    command.args(arguments::start(config, version, &start, incoming)?);
    command.stdin(memory.try_clone().context("passing the memory to QEMU")?).stdout(Stdio::piped());
    let kernel = if let Start::Boot { kernel, .. } = &start { Some(kernel) } else { None };
    let child = jail::enter_with_child(base, command, kernel)?;
    drop((their_monitor, their_disk, their_state, channel, link, start));
    let pid = Pid::from_child(&child);
    config.limits.cpus.map(|cpus| jail::throttle_child(pid, cpus)).transpose()?;

    if let Some(mut saved) = saved {
        // QEMU ends with its own message if the state stops short.
        thread::spawn(move || io::copy(&mut saved, &mut { state_writer }));
    }
    thread::spawn(move || {
        if let Err(error) = nbd::serve(disk, &overlay, flushes) {
            eprintln!("rewarm-vm: serving the disk: {error}");
        }
    });
    let stopping = Arc::new(AtomicBool::new(false));
    let watcher = thread::spawn({
        let stopping = Arc::clone(&stopping);
        move || watch(child, &stopping)
    });
    let mut qemu = Qemu {
        monitor: Monitor::new(monitor),
        pid,
        state_pipe,
        memory_bytes: config.machine.memory_bytes,
        pages: None,
        stopping,
        watcher: Some(watcher),
    };
    let started = qemu.start_guest(changes, &state);
    if started.is_err() && qemu.monitor.has_ended() {
        // The watcher learns why, and ends this process with the status that says so.
        qemu.watcher.take().map(JoinHandle::join);
    }
    started.map(|()| qemu)
}

impl Qemu {
    /// With `changes` to its memory, QEMU has been told to wait for the address of its `state`.
    fn start_guest(&mut self, changes: &Changes, state: &str) -> Result<()> {
        self.monitor.execute("qmp_capabilities", json!({}))?;
        if !changes.is_empty() {
            self.pages()?.apply(changes)?;
            self.monitor.execute("migrate-incoming", json!({ "uri": state }))?;
        }
        self.monitor.wait_until_running()
    }
}

/// The jail needs QEMU's path.
fn program() -> Result<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut paths = std::env::split_paths(&folders).map(|folder| folder.join(QEMU_PROGRAM));
    paths.find(|path| path.is_file()).ok_or(Error::QemuMissing)
}

fn inherit(descriptor: BorrowedFd<'_>) -> Result<RawFd> {
    rustix::io::fcntl_setfd(descriptor, FdFlags::empty()).context("passing a descriptor to QEMU")?;
    Ok(descriptor.as_raw_fd())
}

/// Copies the serial console to the log until QEMU ends.
fn watch(mut child: Child, stopping: &AtomicBool) {
    if let Some(mut serial) = child.stdout.take() {
        _ = io::copy(&mut serial, &mut ConsoleLog::default());
    }
    match child.wait() {
        _ if stopping.load(Ordering::Acquire) => {}
        Ok(status) if status.success() => end_for_guest("the guest panicked, rebooted or powered off"),
        // QEMU gives up by itself on a state that it cannot load. Other signals come from the host.
        Ok(status) if matches!(status.signal(), None | Some(libc::SIGABRT)) => {
            end_for_guest(format_args!("QEMU ended with {status}"))
        }
        Ok(status) => end(format_args!("QEMU ended with {status}")),
        Err(error) => end(format_args!("waiting for QEMU: {error}")),
    }
}

impl Running for Qemu {
    fn pause(&mut self) -> Result<()> {
        self.monitor.execute("stop", json!({})).map(drop)
    }

    fn resume(&mut self) -> Result<()> {
        self.monitor.execute("cont", json!({})).map(drop)
    }

    /// Despite its name the command needs no Xen: it writes a migration stream without memory.
    ///
    /// QEMU's console device goes on writing to the memory of a stopped guest, so the state goes into a small
    /// pipe. While QEMU waits for room there it holds its one lock, and memory is as that state expects.
    fn save(&mut self, mut state: File, buffer: Option<&mut Buffer>) -> Result<()> {
        self.pages()?;
        let Self { monitor, pages, state_pipe, .. } = self;
        let path = format!("/proc/self/fd/{}", state_pipe.as_raw_fd());
        // The pipe does not end before QEMU has answered.
        let writer = File::options().write(true).open(&path).context("opening a pipe")?;
        thread::scope(|scope| {
            let saving = scope.spawn(move || {
                let _writer = writer;
                monitor.execute("xen-save-devices-state", json!({ "filename": path, "live": false }))
            });
            let began = retry_on_intr(|| poll(&mut [PollFd::new(state_pipe, PollFlags::IN)], None));
            let captured = began.context("waiting for QEMU").and_then(|_| {
                pages.as_mut().zip(buffer).map_or(Ok(()), |(pages, buffer)| pages.capture(buffer))
            });
            let copied = io::copy(&mut state_pipe.take(MAX_STATE_BYTES), &mut state);
            _ = io::copy(state_pipe, &mut io::sink());
            saving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            copied.context("reading QEMU's state").and(captured)
        })
    }

    fn pages(&mut self) -> Result<&mut Pages> {
        Ok(match &mut self.pages {
            Some(pages) => pages,
            unknown => {
                let region = Region { bytes: 0..self.memory_bytes, address: self.monitor.memory_address()? };
                unknown.insert(Pages::new(Owner::Child(self.pid), vec![region], Arc::default()))
            }
        })
    }

    /// Translating code is what a restore waits for here, not faults.
    fn save_working_set(&mut self, _: File, _: usize) -> Result<()> {
        Ok(())
    }

    fn stop(&mut self) {
        self.stopping.store(true, Ordering::Release);
        _ = rustix::process::kill_process(self.pid, Signal::KILL);
        self.watcher.take().map(JoinHandle::join);
    }
}
