//! Gets an emulator to translate the code for starting a program while the guest init is still waking up.
//!
//! An emulator translates all code anew after each restore, and that is most of its time. The kernel's
//! `exec` and `exit`, the dynamic loader and the C library's start-up are the same for every command, so a
//! throwaway process goes through them first, on a vCPU that would be idle.

use std::io::{self, PipeWriter, Read};
use std::os::fd::AsFd;

use nix::unistd::{ForkResult, Pid, execve, fork};

use crate::spawn::close_all_but;

/// A process outside the workload's cgroup, which starts when this is dropped. It does nothing else on
/// its way: a command that caught up with it would only translate the same code beside it.
pub(crate) struct Scout {
    pub(crate) pid: Pid,
    _hold: PipeWriter,
}

impl Scout {
    /// `None` where it would only add work. The kernel hands `rewarm_emulated=1` on its command line to
    /// PID 1 as a variable.
    pub(crate) fn prepare() -> io::Result<Option<Self>> {
        if std::env::var_os("rewarm_emulated").is_none() || std::thread::available_parallelism()?.get() < 2 {
            return Ok(None);
        }
        let (mut held, hold) = io::pipe()?;
        // SAFETY: the guest init has one thread, so the child may go on running Rust.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Some(Self { pid: child, _hold: hold }));
        }
        // SAFETY: this process ends below, and uses and drops nothing else on its way.
        unsafe { close_all_but(held.as_fd()) };
        _ = held.read(&mut [0]);
        _ = execve(c"/usr/bin/true", &[c"true"], &[c"LANG=C.UTF-8"]);
        std::process::exit(0)
    }
}
