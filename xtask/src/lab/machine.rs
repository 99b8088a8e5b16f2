//! What both labs have on the host: processes that die with this one, files without names, and a log.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, Stdio};

use anyhow::{Context, Error, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::getppid;

const SCRATCH_BYTES: u64 = 64 << 30;
const REPORTED_LINES: usize = 50;

/// A running lab. It stops when this is dropped, or when this process dies.
pub(super) struct Machine {
    /// Leads to the supervisor, and closes when the emulator exits.
    pub(super) port: UnixStream,
    processes: Vec<Child>,
    /// What the emulator and its servers print.
    log: File,
    /// What the lab's kernel prints.
    console: File,
    /// Files that other processes open through [`path_of`].
    files: Vec<File>,
}

impl Machine {
    /// Returns a machine with no processes yet, and the far end of its port.
    pub(super) fn new() -> Result<(Self, UnixStream)> {
        let (port, far_end) = UnixStream::pair()?;
        let log = unnamed_file()?;
        let console = unnamed_file()?;
        Ok((Self { port, processes: Vec::new(), log, console, files: Vec::new() }, far_end))
    }

    pub(super) fn log(&self) -> Result<File> {
        Ok(self.log.try_clone()?)
    }

    pub(super) fn console_path(&self) -> String {
        path_of(&self.console)
    }

    /// Keeps `file` open as long as the machine runs, and returns a path to it.
    pub(super) fn keep(&mut self, file: File) -> String {
        let path = path_of(&file);
        self.files.push(file);
        path
    }

    /// Returns the path of a new file with this content.
    pub(super) fn add_file(&mut self, content: &[u8]) -> Result<String> {
        let mut file = unnamed_file()?;
        file.write_all(content)?;
        Ok(self.keep(file))
    }

    /// Returns the path of a new, empty ext4 disk.
    pub(super) fn add_scratch_disk(&mut self) -> Result<String> {
        let file = unnamed_file()?;
        file.set_len(SCRATCH_BYTES)?;
        let path = self.keep(file);
        let mut mke2fs = Command::new("/sbin/mke2fs");
        mke2fs.args(["-q", "-t", "ext4", "-m", "0", "-O", "^has_journal,^resize_inode,sparse_super2", &path]);
        let status = mke2fs.stdout(Stdio::null()).status().context("cannot run mke2fs; install e2fsprogs")?;
        ensure!(status.success(), "mke2fs could not format the lab's scratch disk");
        Ok(path)
    }

    /// Starts a process that prints to the log, inherits `sockets` and dies with the calling thread.
    pub(super) fn spawn(&mut self, command: Command, sockets: Vec<OwnedFd>) -> Result<()> {
        self.spawn_printing_to(self.log()?.into(), command, sockets)
    }

    pub(super) fn spawn_printing_to(
        &mut self,
        output: OwnedFd,
        mut command: Command,
        sockets: Vec<OwnedFd>,
    ) -> Result<()> {
        let parent = process::id().cast_signed();
        let prepare = move || {
            for socket in &sockets {
                fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            set_pdeathsig(Signal::SIGKILL)?;
            if getppid().as_raw() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
        };
        // SAFETY: the closure only makes system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        self.processes.push(command.spawn()?);
        Ok(())
    }

    /// Says what happened to the lab, with the ends of its console and its log.
    pub(super) fn last_words(&self, what_happened: &str) -> Error {
        let console = last_lines(&self.console);
        let log = last_lines(&self.log);
        anyhow!("the lab {what_happened}. Its console ends:\n{console}\nIts emulator's log ends:\n{log}")
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            // Either call fails only for a process that is already gone.
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

/// Creates a file without a name, which cannot stay behind however this process ends.
pub(super) fn unnamed_file() -> Result<File> {
    // /tmp is often in memory, which is no place for the scratch disk.
    tempfile::tempfile_in("/var/tmp").context("cannot create a file in /var/tmp")
}

/// The path under which this process and its children can open `file`.
pub(super) fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd())
}

fn last_lines(file: &File) -> String {
    let bytes = fs::read(path_of(file)).unwrap_or_else(|error| format!("(unreadable: {error})").into());
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(REPORTED_LINES)..].join("\n")
}
