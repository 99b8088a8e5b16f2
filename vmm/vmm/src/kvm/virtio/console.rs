//! virtio-console with one port, which carries the channel to the guest init.
//!
//! The port is announced through the control queues. That makes it a plain character device in the
//! guest, where the default console would be a terminal.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::event::PollFlags;
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ids::VIRTIO_ID_CONSOLE;

use super::{Description, Device, Fault, Ring};

const FEATURE_MULTIPORT: u64 = 1 << 1;

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;
const CONTROL_RECEIVE: usize = 2;
const CONTROL_TRANSMIT: usize = 3;

const DEVICE_READY: u16 = 0;
const PORT_ADD: u16 = 1;
const PORT_READY: u16 = 3;
const PORT_OPEN: u16 = 6;

/// Linux writes at most 32 KiB at a time.
const MAX_BUFFER_BYTES: usize = 64 * 1024;

pub(super) struct Console {
    socket: Arc<OwnedFd>,
    /// Without this feature there are no control queues, and the one port is always open.
    is_multiport: bool,
    handshake: Handshake,
    to_guest: VecDeque<u8>,
    to_host: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
struct Handshake {
    /// The control event that the guest is owed. It asks for one at a time.
    owed: Option<u16>,
    /// The guest drops what arrives while no process has the port open.
    port_open: bool,
}

impl Console {
    pub(super) fn new(socket: Arc<OwnedFd>) -> Self {
        Self {
            socket,
            is_multiport: true,
            handshake: Handshake::default(),
            to_guest: VecDeque::new(),
            to_host: Vec::new(),
        }
    }

    fn control(&mut self, rings: &mut [Ring]) -> Result<(), Fault> {
        let handshake = &mut self.handshake;
        while rings[CONTROL_TRANSMIT].serve(|mut input, _| {
            let [port_low, port_high, event, value] = input.read_obj::<[u16; 4]>()?;
            let is_our_port = port_low == 0 && port_high == 0;
            // A value of 0 reports that the driver failed, or that the port is closed.
            match (event, value) {
                (DEVICE_READY, 1) => handshake.owed = Some(PORT_ADD),
                (PORT_READY, 1) if is_our_port => handshake.owed = Some(PORT_OPEN),
                (PORT_OPEN, _) if is_our_port => handshake.port_open = value == 1,
                _ => {}
            }
            Ok(0)
        })? {}
        if let Some(event) = handshake.owed {
            rings[CONTROL_RECEIVE].serve(|_, mut output| {
                output.write_obj([0, 0, event, 1])?;
                handshake.owed = None;
                Ok(output.bytes_written())
            })?;
        }
        Ok(())
    }

    /// Returns true if it stopped for lack of data.
    fn receive(&mut self, ring: &mut Ring) -> Result<bool, Fault> {
        loop {
            if self.to_guest.is_empty() {
                let mut buffer = Vec::from(std::mem::take(&mut self.to_guest));
                buffer.reserve(MAX_BUFFER_BYTES);
                let read = rustix::io::read(&self.socket, spare_capacity(&mut buffer));
                self.to_guest = buffer.into();
                let Ok(1..) = read else { return Ok(true) };
            }
            let served = ring.serve(|_, mut output| {
                let written = output.write(self.to_guest.as_slices().0)?;
                self.to_guest.drain(..written);
                Ok(written)
            })?;
            if !served {
                return Ok(false);
            }
        }
    }

    /// Returns true if it stopped for lack of room.
    fn transmit(&mut self, ring: &mut Ring) -> Result<bool, Fault> {
        loop {
            while !self.to_host.is_empty() {
                let Ok(sent) = rustix::net::send(&self.socket, &self.to_host, SendFlags::NOSIGNAL) else {
                    return Ok(true);
                };
                self.to_host.drain(..sent);
            }
            let served = ring.serve(|mut input, _| {
                if input.available_bytes() > MAX_BUFFER_BYTES {
                    return Err(Fault::Malformed("a write is larger than 64 KiB"));
                }
                input.read_to_end(&mut self.to_host)?;
                Ok(0)
            })?;
            if !served {
                return Ok(false);
            }
        }
    }
}

impl Device for Console {
    fn describe(&self) -> Description {
        Description {
            name: "virtio-console",
            id: VIRTIO_ID_CONSOLE,
            features: FEATURE_MULTIPORT,
            queue_sizes: &[64, 64, 8, 8],
            // No columns, no rows, one port.
            config: vec![0, 0, 0, 0, 1, 0, 0, 0],
            backend: Some(Arc::clone(&self.socket)),
        }
    }

    fn negotiate(&mut self, features: u64) {
        self.is_multiport = features & FEATURE_MULTIPORT != 0;
    }

    fn process(&mut self, rings: &mut [Ring]) -> Result<PollFlags, Fault> {
        self.control(rings)?;
        let mut wait_for = PollFlags::empty();
        let is_open = self.handshake.port_open || !self.is_multiport;
        wait_for.set(PollFlags::IN, is_open && self.receive(&mut rings[RECEIVE])?);
        wait_for.set(PollFlags::OUT, self.transmit(&mut rings[TRANSMIT])?);
        Ok(wait_for)
    }

    fn save(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.handshake).expect("it is plain data, and a Vec grows")
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), Fault> {
        self.handshake = match saved {
            [] => Handshake::default(),
            _ => postcard::from_bytes(saved).map_err(|_| Fault::Malformed("the port's state is damaged"))?,
        };
        Ok(())
    }
}
