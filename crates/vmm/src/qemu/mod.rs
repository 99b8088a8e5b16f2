//! The `qemu` engine: QEMU's emulator as a child of the VM process, with its disk served over NBD.

mod arguments;
mod monitor;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rewarm_blockserver::nbd;
use rustix::io::FdFlags;
use rustix::process::{Pid, PidfdFlags, Signal};
use serde_json::json;

use self::monitor::Monitor;
use crate::console_log::ConsoleLog;
use crate::engine::{Backends, Running, end};
use crate::error::{Context, Result};
use crate::{Config, QEMU_PROGRAM, Start};

pub(crate) struct Qemu {
    monitor: Monitor,
    pidfd: OwnedFd,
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

pub(crate) fn start(config: &Config, start: Start, backends: Backends) -> Result<Qemu> {
    let Backends { overlay, flushes, channel, link } = backends;
    let (monitor, their_monitor) = UnixStream::pair().context("creating QEMU's monitor")?;
    let (disk, their_disk) = UnixStream::pair().context("creating the NBD socket")?;
    let inherited = Inherited {
        monitor: inherit(their_monitor.as_fd())?,
        disk: inherit(their_disk.as_fd())?,
        channel: inherit(channel.as_fd())?,
        link: inherit(link.as_fd())?,
    };

    let mut command = Command::new(QEMU_PROGRAM);
    command.args(arguments::machine(config.machine, &inherited)).args(arguments::start(config, &start)?);
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    // SAFETY: the hook makes one system call. The signal follows the spawning thread, the main one.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    let child = command.spawn().context(QEMU_PROGRAM)?;
    drop((their_monitor, their_disk, channel, link, start));
    let pidfd =
        rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).context(QEMU_PROGRAM)?;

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
    let mut monitor = Monitor::connect(monitor)?;
    monitor.wait_until_running()?;
    Ok(Qemu { monitor, pidfd, stopping, watcher: Some(watcher) })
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
        Ok(status) if status.success() => end("the guest panicked, rebooted or powered off"),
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
    fn save(&mut self, state: File) -> Result<()> {
        let path = format!("/proc/{}/fd/{}", std::process::id(), state.as_raw_fd());
        self.monitor.execute("xen-save-devices-state", json!({ "filename": path, "live": false })).map(drop)
    }

    /// Translating code is what a restore waits for here, not faults.
    fn save_working_set(&mut self, _: File) -> Result<()> {
        Ok(())
    }

    fn stop(&mut self) {
        self.stopping.store(true, Ordering::Release);
        _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
        self.watcher.take().map(JoinHandle::join);
    }
}
