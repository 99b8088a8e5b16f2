//! The controller's side of a capture: a restored VM's state, changed memory and frozen disk at one moment.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use rewarm_blockstore::{Frozen, Reader};
use rustix::fs::{SealFlags, fcntl_add_seals};

use crate::control::Request;
use crate::error::{Context, Result};
use crate::{Vm, memory_file};

/// The state of 64 vCPUs takes well under 1 MiB.
pub(crate) const MAX_STATE_BYTES: u64 = 16 << 20;

/// A capture under way. Its steps are apart so that the guest's workload need be frozen for one only.
pub struct Capturing {
    memory: File,
    state: File,
    frozen: Option<Frozen>,
}

/// A VM at one moment, not yet stored.
pub struct Capture {
    /// A [`Delta`](rewarm_blockstore::Delta) from the snapshot that the VM was restored from or last
    /// [settled](Vm::settle) on. For a fork that has not settled, that is its parent's. Nobody can change it.
    pub memory: File,
    /// CPU, clock and device state.
    pub state: Vec<u8>,
    /// The overlay's contents. A VM that was left paused has no freeze: its whole overlay counts.
    pub frozen: Option<Frozen>,
}

impl Vm {
    /// Does what can be done for a capture while the guest runs.
    pub fn prepare_capture(&self) -> Result<Capturing> {
        let (memory, state) = (memory_file("rewarm-changes")?, memory_file("rewarm-state")?);
        self.ask(&Request::PrepareCapture, &[memory.as_fd()])?;
        Ok(Capturing { memory, state, frozen: None })
    }

    /// Pauses the guest and copies what has changed. With `resume` it then runs on, even after a failure.
    pub fn capture(&self, capturing: Capturing, resume: bool) -> Result<Capturing> {
        let frozen = self.ask(&Request::Capture { resume }, &[capturing.state.as_fd()])?.frozen;
        Ok(Capturing { frozen, ..capturing })
    }

    /// Completes a capture, and flushes the overlay.
    pub fn finish_capture(&self, Capturing { memory, state: file, frozen }: Capturing) -> Result<Capture> {
        self.flush()?;
        let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        fcntl_add_seals(&memory, seals).context("sealing the changed memory")?;
        let length = file.metadata().context("reading the machine's state")?.len();
        let length = usize::try_from(length).ok().filter(|_| length < MAX_STATE_BYTES);
        let mut state = vec![0; length.ok_or("it is too large").context("reading the machine's state")?];
        file.read_exact_at(&mut state, 0).context("reading the machine's state")?;
        Ok(Capture { memory, state, frozen })
    }

    /// Says that the last capture is stored, with `disk` for its overlay. Later ones are relative to it.
    pub fn settle(&self, frozen: Frozen, disk: &Reader) -> Result<()> {
        let (resolved, files) = disk.share();
        self.ask(&Request::Settle(frozen, resolved.clone()), &files).map(drop)
    }
}
