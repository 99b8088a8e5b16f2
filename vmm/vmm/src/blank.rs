//! A VM process that is started before anyone knows its guest.

use std::path::Path;
use std::process::Child;

use crate::control::{Connection, Request};
use crate::error::{Context, Result};
use crate::handle;

/// A VM process of the `kvm` engine that has made its KVM VM, and waits for [`Vm::start_in`](crate::Vm::start_in).
/// It has no directory and has read nothing. Dropping it ends the process.
pub struct Blank {
    pub(crate) control: Connection,
    pub(crate) process: Waiting,
}

/// Ends a process that is still here when this is dropped.
pub(crate) struct Waiting(pub(crate) Option<Child>);

impl Blank {
    /// Runs `program`, which is the `rewarm-vm` binary. It does not wait for the process to be ready.
    pub fn spawn(program: &Path) -> Result<Self> {
        let (control, theirs) = handle::control_pair()?;
        control.send(&Request::Blank, &[]).context("sending the configuration")?;
        let mut command = handle::command(program, theirs);
        let child = command.current_dir("/").stderr(std::process::Stdio::null()).spawn();
        Ok(Self { control, process: Waiting(Some(child.context("starting the VM process")?)) })
    }

    /// Whether the process is still there.
    pub fn is_alive(&mut self) -> bool {
        self.process.0.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            _ = child.kill();
            _ = child.wait();
        }
    }
}
