//! Virtio devices on the MMIO transport.
//!
//! A [`Device`] sees only [`Ring`]s and its backend. [`Transport`](transport::Transport) holds the
//! registers and is plain state. [`Slot`] ties one to KVM and gives it a thread.
//!
//! The devices follow version 1.2 of the virtio specification, except in these ways:
//!
//! - A request that no correct driver makes ends the VM, where a device could ask to be reset.
//! - A driver that declines `VIRTIO_F_EVENT_IDX` gets interrupts even while it asks for none.
//! - The balloon numbers its queues as Linux does, without gaps for features that are absent.
//! - The interrupt status always says that a queue was used, and acknowledging it does nothing.
//! - One write to the console is at most 64 KiB.

mod balloon;
mod block;
mod console;
mod net;
mod registers;
mod ring;
mod rng;
mod slot;
#[cfg(test)]
mod tests;
mod transport;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::event::PollFlags;

pub(super) use self::balloon::Balloon;
pub(super) use self::registers::RegisterPages;
use self::ring::Ring;
pub(super) use self::slot::{Slot, Wiring};
pub(super) use self::transport::State;
use crate::engine::Backends;

/// Something that no correct driver does. It ends this VM.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Queue(#[from] virtio_queue::Error),
    #[error("a request is shorter than its header: {0}")]
    Short(#[from] io::Error),
    #[error("{0}")]
    Block(#[from] rewarm_blockserver::virtio_blk::Malformed),
    #[error("{0}")]
    Malformed(&'static str),
}

/// What never changes about a device.
pub(super) struct Description {
    name: &'static str,
    id: u32,
    features: u64,
    queue_sizes: &'static [u16],
    config: Vec<u8>,
    /// The host's socket, or whatever else the device waits for.
    backend: Option<Arc<OwnedFd>>,
}

pub(super) trait Device: Send {
    fn describe(&self) -> Description;

    /// Takes the features that the driver has accepted, before any request.
    fn negotiate(&mut self, _features: u64) {}

    /// Does all that can be done without waiting, and returns what to wait for on the backend.
    fn process(&mut self, rings: &mut [Ring]) -> Result<PollFlags, Fault>;

    /// State beyond the queues. Data on its way to or from a backend is not state: the connection that
    /// it belongs to ends with a restore.
    fn save(&self) -> Vec<u8>;

    /// Takes what [`save`](Self::save) gave, or nothing for a reset.
    fn load(&mut self, saved: &[u8]) -> Result<(), Fault>;
}

/// Positions among the [`devices`].
pub(super) const DISK: usize = 0;
pub(super) const CONSOLE: usize = 1;

pub(super) fn devices(backends: Backends, balloon: Balloon) -> io::Result<[Box<dyn Device>; 5]> {
    let socket = |socket: OwnedFd| rustix::io::ioctl_fionbio(socket.as_fd(), true).map(|()| Arc::new(socket));
    Ok([
        Box::new(block::Block::new(backends.overlay, backends.flushes)?),
        Box::new(console::Console::new(socket(backends.channel.into())?)),
        Box::new(net::Net::new(socket(backends.link.into())?)),
        Box::new(rng::Rng),
        Box::new(balloon),
    ])
}
