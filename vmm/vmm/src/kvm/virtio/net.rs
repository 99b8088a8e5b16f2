//! virtio-net on a datagram socket. Large frames take the place of segmentation offloads.
//!
//! The link is memory, so the guest need neither verify checksums nor compute those of TCP and UDP, which the gateway
//! does not look at.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::SendFlags;
use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_MAC, VIRTIO_NET_F_MTU,
};

use super::{Description, Device, Fault, Ring};
use crate::MAX_MTU;
use crate::config::GUEST_MAC;

/// `virtio_net_hdr` for a frame that is whole, checksummed, and in one buffer.
const HEADER: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0];
/// The same with `VIRTIO_NET_HDR_F_DATA_VALID`.
const VERIFIED_HEADER: [u8; 12] = [2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0];
/// With the Ethernet header and a VLAN tag.
const MAX_FRAME_BYTES: usize = MAX_MTU as usize + 18;

pub(super) struct Net {
    socket: Arc<OwnedFd>,
    /// What goes before each frame to the guest.
    header: [u8; 12],
    /// Each holds one frame that waits for room, or none.
    to_guest: Vec<u8>,
    to_host: Vec<u8>,
}

impl Net {
    pub(super) fn new(socket: Arc<OwnedFd>) -> Self {
        Self { socket, header: HEADER, to_guest: Vec::new(), to_host: Vec::new() }
    }

    /// Returns true if it stopped for lack of frames.
    fn receive(&mut self, ring: &mut Ring) -> Result<bool, Fault> {
        loop {
            if self.to_guest.is_empty() {
                self.to_guest.reserve(MAX_FRAME_BYTES);
                let Ok(1..) = rustix::io::read(&self.socket, spare_capacity(&mut self.to_guest)) else {
                    return Ok(true);
                };
            }
            let served = ring.serve(|_, mut output| {
                if output.available_bytes() >= HEADER.len() + self.to_guest.len() {
                    output.write_all(&self.header)?;
                    output.write_all(&self.to_guest)?;
                }
                self.to_guest.clear();
                Ok(output.bytes_written())
            })?;
            if !served {
                return Ok(false);
            }
        }
    }

    /// Returns true if it stopped for lack of room.
    fn transmit(&mut self, ring: &mut Ring) -> Result<bool, Fault> {
        loop {
            if !self.to_host.is_empty() {
                if rustix::net::send(&self.socket, &self.to_host, SendFlags::NOSIGNAL) == Err(Errno::AGAIN) {
                    return Ok(true);
                }
                self.to_host.clear();
            }
            let served = ring.serve(|mut input, _| {
                input.read_exact(&mut [0; HEADER.len()])?;
                if input.available_bytes() <= MAX_FRAME_BYTES {
                    self.to_host.resize(input.available_bytes(), 0);
                    input.read_exact(&mut self.to_host)?;
                }
                Ok(0)
            })?;
            if !served {
                return Ok(false);
            }
        }
    }
}

impl Device for Net {
    fn describe(&self) -> Description {
        Description {
            name: "virtio-net",
            id: VIRTIO_ID_NET,
            features: 1 << VIRTIO_NET_F_CSUM
                | 1 << VIRTIO_NET_F_GUEST_CSUM
                | 1 << VIRTIO_NET_F_MAC
                | 1 << VIRTIO_NET_F_MTU,
            // Each receive buffer holds a whole frame, so few are enough.
            queue_sizes: &[64, 256],
            // The status and the number of queue pairs lie between the two, unused.
            config: [&GUEST_MAC[..], &[0; 4], &MAX_MTU.to_le_bytes()].concat(),
            backend: Some(Arc::clone(&self.socket)),
        }
    }

    fn negotiate(&mut self, features: u64) {
        self.header = if features & 1 << VIRTIO_NET_F_GUEST_CSUM == 0 { HEADER } else { VERIFIED_HEADER };
    }

    fn process(&mut self, rings: &mut [Ring]) -> Result<PollFlags, Fault> {
        let mut wait_for = PollFlags::empty();
        wait_for.set(PollFlags::IN, self.receive(&mut rings[0])?);
        wait_for.set(PollFlags::OUT, self.transmit(&mut rings[1])?);
        Ok(wait_for)
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }

    fn load(&mut self, _: &[u8]) -> Result<(), Fault> {
        Ok(())
    }
}
