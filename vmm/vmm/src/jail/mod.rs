//! What a VM process gives up before its guest runs. `docs/security.md` has the threat model.
//!
//! Capabilities, niceness, Landlock and seccomp all belong to a thread and pass to those that it starts. So
//! the process enters its jail while it has only one.

mod calls;
mod files;
mod filter;
mod resources;
#[cfg(test)]
mod tests;
mod throttle;

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use rewarm_blockstore::Resolved;
use rustix::process::{Pid, Signal, getpid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use self::files::Files;
pub(crate) use self::resources::{limit_memory, yield_to_host};
pub(crate) use self::throttle::{Threads, throttle_child};
use crate::error::{Context, Result};

/// Closes what the controller left open across `exec`, but for the three standard streams.
///
/// # Safety
///
/// Nothing in this process owns a descriptor yet.
pub(crate) unsafe fn close_inherited() -> Result<()> {
    // SAFETY: the caller's promise.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } == 0 {
        return Ok(());
    }
    // Before Linux 5.9. The listing's own descriptor is closed by the time of the loop.
    let listed = std::fs::read_dir("/proc/self/fd").context("listing inherited descriptors")?;
    let open: Vec<i32> =
        listed.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for number in open.into_iter().filter(|&number| number > libc::STDERR_FILENO) {
        // SAFETY: as above.
        unsafe { libc::close(number) };
    }
    Ok(())
}

/// Confines this process as the VMM of the `kvm` engine. Its overlay exists, and lies over `base`. KVM is open
/// already, and cannot be opened again.
pub(crate) fn enter(base: &Resolved) -> Result<()> {
    drop_privileges()?;
    let mut files = Files::of_vm(base)?;
    files.allow_own_pagemap()?;
    files.enforce()?;
    calls::of_vmm(getpid()).install().context("installing the seccomp filter")
}

/// Gives up all of KVM that only building a machine needs, before the guest runs. This process still has one thread.
pub(crate) fn narrow_to_running() -> Result<()> {
    filter::keep_only_ioctls(calls::KVM_IOCTL_TYPE, &calls::KVM_WHILE_RUNNING)
        .context("narrowing the seccomp filter")
}

/// Confines this process, and starts `emulator` in a narrower jail inside that one, where the child can be
/// looked into and cannot look out. Of the host's files it reads only its installation, and `kernel`.
///
/// QEMU opens its memory file for writing even to map it privately, which would let it change every VM on
/// that file. So the child's `open(_, O_RDWR)` opens nothing and returns 0: it gets its standard input, which
/// the caller has set to that file, opened as it sees fit.
pub(crate) fn enter_with_child(
    base: &Resolved,
    mut emulator: Command,
    kernel: Option<&File>,
) -> Result<Child> {
    drop_privileges()?;
    let program = Path::new(emulator.get_program()).to_owned();
    let (mut ours, mut theirs) = (Files::of_vm(base)?, Files::none()?);
    Files::allow_program([&mut ours, &mut theirs], &program, kernel)?;
    ours.allow_pagemaps()?;
    ours.enforce()?;

    let mut theirs = Some(theirs);
    let confine = move || {
        // The signal follows the spawning thread, the main one.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        theirs.take().map(Files::restrict).transpose()?;
        calls::opening_for_update().answer_with_zero()?;
        calls::of_emulator(getpid()).install()
    };
    // SAFETY: this process has one thread, so its copy finds no lock held and may allocate.
    unsafe { emulator.pre_exec(confine) };
    // Were it stopped in our process group when the controller exits, the kernel would hang up on both.
    let child = emulator.env_clear().process_group(0).spawn().context(program.display())?;
    drop(emulator);
    calls::of_parent(getpid(), Pid::from_child(&child)).install().context("installing the seccomp filter")?;
    Ok(child)
}

/// With `no_new_privs`, not even root gets a capability back by running a program.
fn drop_privileges() -> Result<()> {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    let dropped = rustix::thread::set_capabilities(None, sets).and(rustix::thread::set_no_new_privs(true));
    dropped.map_err(io::Error::from).context("dropping privileges")
}
