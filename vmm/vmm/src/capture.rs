//! The controller's side of a capture: a restored VM's state, changed memory and frozen disk at one moment.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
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
    /// The VM process fills one of these two with the changed memory.
    in_memory: File,
    on_disk: File,
    state: File,
    frozen: Option<Frozen>,
}

/// A VM at one moment, not yet stored.
pub struct Capture {
    /// A [`Delta`](rewarm_blockstore::Delta) from the snapshot that the VM was restored from or last
    /// [settled](Vm::settle) on. For a fork that has not settled, that is its parent's.
    ///
    /// Up to 256 MiB are in memory, and sealed. More are in a file on disk, which only the captured VM's process can change.
    pub memory: File,
    /// CPU, clock and device state.
    pub state: Vec<u8>,
    /// The overlay's contents. A VM that was left paused has no freeze: its whole overlay counts.
    pub frozen: Option<Frozen>,
}

impl Vm {
    /// Does what can be done for a capture while the guest runs.
    pub fn prepare_capture(&self) -> Result<Capturing> {
        let in_memory = memory_file("rewarm-changes")?;
        let on_disk = tempfile::tempfile_in(self.directory()).context(self.directory().display())?;
        // A VM process that an earlier release started takes only the last.
        self.ask(&Request::PrepareCapture, &[on_disk.as_fd(), in_memory.as_fd()])?;
        Ok(Capturing { in_memory, on_disk, state: memory_file("rewarm-state")?, frozen: None })
    }

    /// Pauses the guest and copies what has changed. With `resume` it then runs on, even after a failure.
    pub fn capture(&self, capturing: Capturing, resume: bool) -> Result<Capturing> {
        let frozen = self.ask(&Request::Capture { resume }, &[capturing.state.as_fd()])?.frozen;
        Ok(Capturing { frozen, ..capturing })
    }

    /// Completes a capture, and flushes the overlay.
    pub fn finish_capture(&self, capturing: Capturing) -> Result<Capture> {
        let Capturing { in_memory, on_disk, state: file, frozen } = capturing;
        self.flush()?;
        let memory = unchangeable(in_memory, &on_disk).context("sealing the changed memory")?;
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

/// Whichever file was filled, so that no fork can write to it.
fn unchangeable(in_memory: File, on_disk: &File) -> io::Result<File> {
    fcntl_add_seals(&in_memory, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    if in_memory.metadata()?.len() > 0 {
        Ok(in_memory)
    } else {
        File::open(format!("/proc/self/fd/{}", on_disk.as_raw_fd()))
    }
}
