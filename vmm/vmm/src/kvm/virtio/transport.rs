//! The virtio-mmio registers of one device, and its saved state.

use rustix::event::PollFlags;
use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::{Queue, QueueState, QueueT};

use super::{Description, Device, Fault, Ring};
use crate::kvm::memory::Memory;

const COMMON_FEATURES: u64 =
    1 << VIRTIO_F_VERSION_1 | 1 << VIRTIO_RING_F_EVENT_IDX | 1 << VIRTIO_RING_F_INDIRECT_DESC;

pub(super) struct Transport {
    device: Box<dyn Device>,
    description: Description,
    registers: Registers,
    rings: Vec<Ring>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Registers {
    status: u32,
    device_features_page: u32,
    driver_features_page: u32,
    driver_features: [u32; 2],
    selected_queue: u32,
}

#[derive(Serialize, Deserialize)]
pub(in crate::kvm) struct State {
    registers: Registers,
    queues: Vec<SavedQueue>,
    device: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct SavedQueue(#[serde(with = "QueueFields")] QueueState);

#[derive(Serialize, Deserialize)]
#[serde(remote = "QueueState")]
struct QueueFields {
    max_size: u16,
    next_avail: u16,
    next_used: u16,
    event_idx_enabled: bool,
    size: u16,
    ready: bool,
    desc_table: u64,
    avail_ring: u64,
    used_ring: u64,
}

/// What one pass over a device's queues asks of its caller.
#[derive(Debug, PartialEq)]
pub(super) struct Pass {
    pub(super) interrupt: bool,
    pub(super) again: bool,
    pub(super) wait_for: PollFlags,
}

impl Pass {
    pub(super) const IDLE: Self = Self { interrupt: false, again: false, wait_for: PollFlags::empty() };
}

impl Transport {
    pub(super) fn new(device: Box<dyn Device>, memory: &Memory) -> Result<Self, Fault> {
        let description = device.describe();
        let ring = |&size| Queue::new(size).map(|queue| Ring::new(queue, memory));
        let rings = description.queue_sizes.iter().map(ring).collect::<Result<_, _>>()?;
        Ok(Self { device, description, registers: Registers::default(), rings })
    }

    pub(super) fn description(&self) -> &Description {
        &self.description
    }

    pub(super) fn save(&self) -> State {
        let queues = self.rings.iter().map(|ring| SavedQueue(ring.queue.state())).collect();
        State { registers: self.registers, queues, device: self.device.save() }
    }

    pub(super) fn load(&mut self, state: &State) -> Result<(), Fault> {
        if !state.queues.iter().map(|queue| &queue.0.max_size).eq(self.description.queue_sizes) {
            return Err(Fault::Malformed("the saved queues are not this device's"));
        }
        for (ring, saved) in self.rings.iter_mut().zip(&state.queues) {
            ring.queue = Queue::try_from(saved.0)?;
        }
        self.registers = state.registers;
        self.device.negotiate(self.accepted_features());
        self.device.load(&state.device)
    }

    fn offered_features(&self) -> u64 {
        self.description.features | COMMON_FEATURES
    }

    fn accepted_features(&self) -> u64 {
        let [low, high] = self.registers.driver_features;
        u64::from(high) << 32 | u64::from(low)
    }

    /// A driver learns that its features are refused by reading the status back.
    fn set_status(&mut self, status: u32) {
        let accepted = self.accepted_features();
        if accepted & !self.offered_features() == 0 && accepted & 1 << VIRTIO_F_VERSION_1 != 0 {
            self.device.negotiate(accepted);
            self.registers.status = status;
        } else {
            self.registers.status = status & !VIRTIO_CONFIG_S_FEATURES_OK;
        }
    }

    pub(super) fn process(&mut self) -> Result<Pass, Fault> {
        const LIVE: u32 = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;
        if self.registers.status & LIVE != LIVE {
            return Ok(Pass::IDLE);
        }
        let mut pass = Pass { wait_for: self.device.process(&mut self.rings)?, ..Pass::IDLE };
        for ring in &mut self.rings {
            let (interrupt, again) = ring.finish_pass()?;
            pass.interrupt |= interrupt;
            pass.again |= again;
        }
        Ok(pass)
    }

    pub(super) fn read(&self, offset: u32, data: &mut [u8]) {
        data.fill(0);
        if let Some(start) = offset.checked_sub(VIRTIO_MMIO_CONFIG) {
            let config = self.description.config.iter().skip(start as usize);
            data.iter_mut().zip(config).for_each(|(byte, value)| *byte = *value);
        } else if let Ok(word) = <&mut [u8; 4]>::try_from(data) {
            *word = self.register(offset).to_le_bytes();
        }
    }

    fn register(&self, offset: u32) -> u32 {
        let queue = self.rings.get(self.registers.selected_queue as usize).map(|ring| &ring.queue);
        match offset {
            VIRTIO_MMIO_MAGIC_VALUE => u32::from_le_bytes(*b"virt"),
            VIRTIO_MMIO_VERSION => 2,
            VIRTIO_MMIO_DEVICE_ID => self.description.id,
            VIRTIO_MMIO_DEVICE_FEATURES => {
                let features = self.offered_features().to_le_bytes();
                let page = features.as_chunks().0.get(self.registers.device_features_page as usize);
                page.map_or(0, |&page| u32::from_le_bytes(page))
            }
            VIRTIO_MMIO_QUEUE_NUM_MAX => queue.map_or(0, |queue| queue.max_size().into()),
            VIRTIO_MMIO_QUEUE_READY => queue.is_some_and(QueueT::ready).into(),
            VIRTIO_MMIO_STATUS => self.registers.status,
            // The configuration never changes, and no device shares its line. So every interrupt is about a queue.
            VIRTIO_MMIO_INTERRUPT_STATUS => VIRTIO_MMIO_INT_VRING,
            // No device has a shared memory region, and all ones say so.
            VIRTIO_MMIO_SHM_LEN_LOW..=VIRTIO_MMIO_SHM_BASE_HIGH => u32::MAX,
            _ => 0,
        }
    }

    pub(super) fn write(&mut self, offset: u32, value: u32) -> Result<(), Fault> {
        let registers = &mut self.registers;
        match offset {
            VIRTIO_MMIO_DEVICE_FEATURES_SEL => registers.device_features_page = value,
            VIRTIO_MMIO_DRIVER_FEATURES_SEL => registers.driver_features_page = value,
            VIRTIO_MMIO_DRIVER_FEATURES => {
                if let Some(page) = registers.driver_features.get_mut(registers.driver_features_page as usize)
                {
                    *page = value;
                }
            }
            VIRTIO_MMIO_QUEUE_SEL => registers.selected_queue = value,
            VIRTIO_MMIO_STATUS if value == 0 => {
                *registers = Registers::default();
                self.rings.iter_mut().for_each(|ring| ring.queue.reset());
                self.device.load(&[])?;
            }
            VIRTIO_MMIO_STATUS => self.set_status(value),
            _ => self.write_queue(offset, value)?,
        }
        Ok(())
    }

    fn write_queue(&mut self, offset: u32, value: u32) -> Result<(), Fault> {
        let Some(ring) = self.rings.get_mut(self.registers.selected_queue as usize) else { return Ok(()) };
        let queue = &mut ring.queue;
        match offset {
            VIRTIO_MMIO_QUEUE_NUM => queue.try_set_size(value.try_into().unwrap_or(0))?,
            VIRTIO_MMIO_QUEUE_DESC_LOW => queue.set_desc_table_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_DESC_HIGH => queue.set_desc_table_address(None, Some(value)),
            VIRTIO_MMIO_QUEUE_AVAIL_LOW => queue.set_avail_ring_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_AVAIL_HIGH => queue.set_avail_ring_address(None, Some(value)),
            VIRTIO_MMIO_QUEUE_USED_LOW => queue.set_used_ring_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_USED_HIGH => queue.set_used_ring_address(None, Some(value)),
            VIRTIO_MMIO_QUEUE_READY => {
                queue.set_event_idx(self.registers.driver_features[0] & 1 << VIRTIO_RING_F_EVENT_IDX != 0);
                queue.set_ready(value == 1);
            }
            _ => {}
        }
        if ring.is_valid() { Ok(()) } else { Err(Fault::Malformed("a queue lies outside guest memory")) }
    }
}
