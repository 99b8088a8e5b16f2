//! The machine's devices, and which of them a guest's access reaches.

use std::convert::Infallible;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvm_ioctls::VmFd;
use serde::{Deserialize, Serialize};

use super::interrupt::Interrupt;
use super::layout::{self, SERIAL_PORT, VIRTIO_BASE, VIRTIO_STRIDE};
use super::memory::Memory;
use super::serial::{self, Serial};
use super::virtio::{self, Balloon, Slot, Wiring};
use crate::engine::{Backends, end};
use crate::error::{Context, Error, Result};

pub(super) struct Bus {
    serial: Mutex<Serial>,
    virtio: Vec<Arc<Slot>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    serial: serial::State,
    virtio: Vec<virtio::State>,
}

impl Bus {
    /// Nothing is served until [`start`](Self::start).
    pub(super) fn new(
        vm: &Arc<VmFd>,
        wirings: Vec<Wiring>,
        memory: &Memory,
        backends: Backends,
        balloon: Balloon,
        state: Option<&State>,
    ) -> Result<Self> {
        let devices = virtio::devices(backends, balloon).context("connecting the devices")?;
        if state.is_some_and(|state| state.virtio.len() != devices.len()) {
            return Err(Error::State("it has other devices than this machine".to_owned()));
        }
        let mut virtio = Vec::new();
        for (wiring, device) in wirings.into_iter().zip(devices) {
            let saved = state.map(|state| &state.virtio[virtio.len()]);
            virtio.push(Slot::new(wiring, memory, device, saved)?);
        }
        let fresh = serial::State::default();
        let serial = state.map_or(&fresh, |state| &state.serial);
        Ok(Self {
            serial: Mutex::new(serial::create(serial, Interrupt::new(vm, layout::SERIAL_IRQ))?),
            virtio,
        })
    }

    /// Only the console is served at once. The other devices wait until all senders to `mapped` are gone, since
    /// starting a thread holds up the mapping of the working set, and a first command seldom needs them.
    pub(super) fn start(&self, mapped: Receiver<Infallible>) -> Result<()> {
        let mut others = self.virtio.clone();
        let console = others.remove(virtio::CONSOLE);
        let disk = others.remove(virtio::DISK);
        console.start(|| {})?;
        disk.start(move || {
            _ = mapped.recv();
            others.iter().try_for_each(|slot| slot.start(|| {})).unwrap_or_else(|error| end(error));
        })
    }

    pub(super) fn set_paused(&self, paused: bool) {
        self.virtio.iter().for_each(|slot| slot.set_paused(paused));
    }

    pub(super) fn save(&self) -> State {
        let virtio = self.virtio.iter().map(|slot| slot.save()).collect();
        State { serial: serial::State(self.serial().state()), virtio }
    }

    /// Where nothing is attached, reads give all ones and writes vanish, as on real hardware.
    pub(super) fn read_port(&self, port: u16, data: &mut [u8]) {
        match (serial_register(port), data) {
            (Some(register), [byte]) => *byte = self.serial().read(register),
            (_, data) => data.fill(0xff),
        }
    }

    pub(super) fn write_port(&self, port: u16, data: &[u8]) {
        if let (Some(register), [byte]) = (serial_register(port), data) {
            // Losing console output is no reason to stop the guest.
            _ = self.serial().write(register, *byte);
        }
    }

    pub(super) fn write_memory(&self, address: u64, data: &[u8]) {
        if let Some((slot, offset)) = self.slot_at(address) {
            slot.write(offset, data);
        }
    }

    fn serial(&self) -> MutexGuard<'_, Serial> {
        self.serial.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn slot_at(&self, address: u64) -> Option<(&Slot, u32)> {
        let offset = u32::try_from(address).ok()?.checked_sub(VIRTIO_BASE)?;
        Some((self.virtio.get((offset / VIRTIO_STRIDE) as usize)?, offset % VIRTIO_STRIDE))
    }
}

fn serial_register(port: u16) -> Option<u8> {
    u8::try_from(port.checked_sub(SERIAL_PORT)?).ok().filter(|&register| register < 8)
}
