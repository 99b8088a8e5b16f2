//! The interface that both engines give the VM process.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Arc;

use rewarm_blockstore::{Flushes, Overlay};

use crate::error::{Error, Result};
use crate::pages::{Buffer, Pages};

/// What the guest's devices are connected to.
pub(crate) struct Backends {
    pub(crate) overlay: Arc<Overlay>,
    pub(crate) flushes: Flushes,
    /// Behind the virtio-console port.
    pub(crate) channel: UnixStream,
    /// Behind virtio-net, one Ethernet frame a datagram.
    pub(crate) link: UnixDatagram,
}

/// A started guest. When the guest itself stops, the engine ends the process.
pub(crate) trait Running {
    /// Stops the vCPUs and waits for I/O in flight. Memory and the overlay then stay as they are.
    fn pause(&mut self) -> Result<()>;

    fn resume(&mut self) -> Result<()>;

    /// Writes all CPU, clock and device state of a paused guest, and copies the unsettled pages of that same
    /// moment to `buffer`.
    fn save(&mut self, state: File, buffer: Option<&mut Buffer>) -> Result<()>;

    /// The memory of a restored guest.
    fn pages(&mut self) -> Result<&mut Pages>;

    /// Ends the laziness of a guest's memory, with its flat file.
    fn map_memory(&mut self, _flat: &File) -> Result<()> {
        Err(not_lazy())
    }

    /// Lists up to `max_bytes` of the pages touched since a restore, or nothing if they were not recorded.
    fn save_working_set(&mut self, file: File, max_bytes: usize) -> Result<()>;

    /// Ends whatever the process's own exit would not.
    fn stop(&mut self);
}

pub(crate) fn not_lazy() -> Error {
    Error::Refused("the guest's memory is not lazy".to_owned())
}

/// The exit status of a VM process whose guest could not go on, as against one that its host failed.
pub(crate) const GUEST_FAILED: i32 = 3;

/// Ends the VM process, leaving `reason` at the end of its log.
pub(crate) fn end(reason: impl Display) -> ! {
    exit(1, reason)
}

/// The same, where the cause is the guest or its saved state.
pub(crate) fn end_for_guest(reason: impl Display) -> ! {
    exit(GUEST_FAILED, reason)
}

fn exit(status: i32, reason: impl Display) -> ! {
    _ = writeln!(std::io::stderr(), "rewarm-vm: {reason}");
    std::process::exit(status)
}
