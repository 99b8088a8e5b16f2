//! virtio-balloon, for free page reporting alone: what the guest has freed is neither resident nor stored.

use std::sync::{Arc, PoisonError};

use rustix::event::PollFlags;
use rustix::mm::Advice;
use virtio_bindings::virtio_ids::VIRTIO_ID_BALLOON;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryRegion};

use super::{Description, Device, Fault, Ring};
use crate::kvm::memory::{Memory, start_in_file};
use crate::pages::{self, Discarded, Missing};

const FEATURE_REPORTING: u64 = 1 << 5;
/// After the queues for inflating and deflating. The host asks for no pages, and takes none that are given there.
const REPORTING_QUEUE: usize = 2;
/// Linux reports no less. Taking no less bounds the mappings that a guest can make this process have.
const UNIT_SIZE: usize = 2 << 20;
const UNIT_BYTES: u64 = UNIT_SIZE as u64;

pub(in crate::kvm) struct Balloon {
    discarded: Discarded,
    missing: Missing,
}

impl Balloon {
    pub(in crate::kvm) fn new(discarded: &Discarded, missing: &Missing) -> Self {
        Self { discarded: Arc::clone(discarded), missing: Arc::clone(missing) }
    }

    fn discard(&self, memory: &Memory, address: GuestAddress, bytes: u32) -> Result<(), Fault> {
        let outside = || Fault::Malformed("it reports pages outside its memory");
        let (region, start) = memory.to_region_addr(address).ok_or_else(outside)?;
        let end = Some(start.0 + u64::from(bytes)).filter(|&end| end <= region.len()).ok_or_else(outside)?;
        let units = (start.0.next_multiple_of(UNIT_BYTES)..end - end % UNIT_BYTES).step_by(UNIT_SIZE);
        for offset in units {
            let pointer =
                region.get_host_address(vm_memory::MemoryRegionAddress(offset)).map_err(|_| outside())?;
            let mut missing = self.missing.lock().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: the unit lies within the region.
            let freed = unsafe {
                if region.flags() & libc::MAP_SHARED == 0 {
                    pages::clear(pointer, UNIT_SIZE).is_ok()
                } else {
                    rustix::mm::madvise(pointer.cast(), UNIT_SIZE, Advice::LinuxRemove).is_ok()
                }
            };
            // A unit that could not be freed just keeps its content.
            if freed {
                let start = start_in_file(region) + offset;
                missing.remove(start..start + UNIT_BYTES);
                self.discarded
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .insert(start..start + UNIT_BYTES);
            }
        }
        Ok(())
    }
}

impl Device for Balloon {
    fn describe(&self) -> Description {
        Description {
            name: "virtio-balloon",
            id: VIRTIO_ID_BALLOON,
            features: FEATURE_REPORTING,
            queue_sizes: &[8, 8, 32],
            config: Vec::new(),
            backend: None,
        }
    }

    fn process(&mut self, rings: &mut [Ring]) -> Result<PollFlags, Fault> {
        for ring in &mut rings[..REPORTING_QUEUE] {
            while ring.serve(|_, _| Ok(0))? {}
        }
        while rings[REPORTING_QUEUE].serve_chain(|memory, mut chain| {
            chain.try_for_each(|buffer| self.discard(memory, buffer.addr(), buffer.len())).map(|()| 0)
        })? {}
        Ok(PollFlags::empty())
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }

    fn load(&mut self, _: &[u8]) -> Result<(), Fault> {
        Ok(())
    }
}
