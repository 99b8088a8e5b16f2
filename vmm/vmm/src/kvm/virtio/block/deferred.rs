//! A request that a worker carries out, as plain data that a snapshot can hold.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_blk::{VIRTIO_BLK_S_IOERR, VIRTIO_BLK_S_OK, VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_IN};
use virtio_queue::{DescriptorChain, Reader};
use vm_memory::{Bytes, GuestAddress};

use super::QUEUE_SIZE;
use crate::kvm::memory::Memory;
use crate::kvm::virtio::Fault;

const SECTOR_BYTES: u64 = 512;
/// A worker reads into a buffer of its own, so a longer read is not deferred. Linux's are shorter.
const MAX_READ_BYTES: u64 = 4 << 20;

/// What a worker does.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Work {
    Read(Range<u64>),
    Flush,
}

impl Work {
    /// What a request with this `input` and that much room for output asks for, if a worker could do it.
    pub(super) fn of(mut input: Reader<'_>, output_bytes: usize) -> Option<Self> {
        let [kind, _priority, low, high] = input.read_obj::<[u32; 4]>().ok()?;
        let start = (u64::from(high) << 32 | u64::from(low)).checked_mul(SECTOR_BYTES)?;
        let data_bytes = (output_bytes as u64).checked_sub(1)?;
        match kind {
            VIRTIO_BLK_T_IN => Some(Self::Read(start..start.checked_add(data_bytes)?)),
            VIRTIO_BLK_T_FLUSH => Some(Self::Flush),
            _ => None,
        }
    }

    pub(super) fn data_bytes(&self) -> u64 {
        match self {
            Self::Read(bytes) => bytes.end.saturating_sub(bytes.start),
            Self::Flush => 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Deferred {
    pub(super) head: u16,
    pub(super) work: Work,
    /// Where the data goes, and then one byte of status.
    output: Vec<Buffer>,
}

#[derive(Serialize, Deserialize)]
struct Buffer {
    address: u64,
    bytes: u32,
}

impl Deferred {
    /// `None` for a request of an unusual shape, which the device serves itself.
    pub(super) fn new(work: Work, chain: DescriptorChain<&Memory>) -> Option<Self> {
        let head = chain.head_index();
        let output = chain.writable().map(|buffer| Buffer { address: buffer.addr().0, bytes: buffer.len() });
        Some(Self { head, work, output: output.collect() }).filter(Self::is_valid)
    }

    pub(super) fn is_valid(&self) -> bool {
        let room: u64 = self.output.iter().map(|buffer| u64::from(buffer.bytes)).sum();
        self.output.len() <= usize::from(QUEUE_SIZE)
            && self.output.last().is_some_and(|last| last.bytes > 0)
            && self.work.data_bytes() <= MAX_READ_BYTES
            && self.work.data_bytes() + 1 == room
    }

    /// Gives the guest the `data` of its work, which failed if there is none. Returns the count for the used ring.
    pub(super) fn answer(&self, memory: &Memory, data: Option<&[u8]>) -> Result<usize, Fault> {
        let write = |bytes: &[u8], address| {
            memory
                .write_slice(bytes, GuestAddress(address))
                .map_err(|_| Fault::Malformed("a buffer lies outside its memory"))
        };
        let mut rest = data.unwrap_or_default();
        let mut status_address = 0;
        for &Buffer { address, bytes } in &self.output {
            let (part, following) = rest.split_at(rest.len().min(bytes as usize));
            write(part, address)?;
            rest = following;
            status_address = address.saturating_add(u64::from(bytes)).saturating_sub(1);
        }
        let status = if data.is_some() { VIRTIO_BLK_S_OK } else { VIRTIO_BLK_S_IOERR };
        write(&status.to_le_bytes()[..1], status_address)?;
        // The count is of bytes from the buffers' start on, so a status behind unwritten data is not part of it.
        Ok(data.map_or(usize::from(self.work.data_bytes() == 0), |data| data.len() + 1))
    }
}
