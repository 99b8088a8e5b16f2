//! The interface that both engines give the VM process.

use std::fs::File;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Arc;

use rewarm_blockstore::{Flushes, Overlay};

use crate::error::Result;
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

    /// Writes the pages touched since a restore, or nothing if they were not recorded.
    fn save_working_set(&mut self, file: File) -> Result<()>;

    /// Ends whatever the process's own exit would not.
    fn stop(&mut self);
}

/// Ends the VM process, leaving `reason` at the end of its log.
pub(crate) fn end(reason: impl std::fmt::Display) -> ! {
    use std::io::Write;
    _ = writeln!(std::io::stderr(), "rewarm-vm: {reason}");
    std::process::exit(1)
}
