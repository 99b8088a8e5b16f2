//! Entry points for fuzzers. Flushes are ignored, for speed.

use std::io;

use rewarm_blockstore::{Flushes, Overlay};
use virtio_queue::{Queue, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::virtio_blk::Handler;
use crate::virtio_blk::queue::serve_next;

const MEMORY_BYTES: usize = 64 << 10;
const QUEUE_SIZE: u16 = 16;
const AVAILABLE_RING: u32 = 0x100;
const USED_RING: u32 = 0x140;

/// Takes `bytes` as all that an NBD client sends, from its handshake flags on.
pub fn nbd(mut bytes: &[u8], overlay: &Overlay) {
    let _ = crate::nbd::converse(&mut bytes, &mut io::sink(), overlay, Flushes::Ignore);
}

/// Takes `bytes` as the start of 64 KiB of guest memory, with a queue of 16: its descriptors at 0, its
/// available ring at 0x100 and its used ring at 0x140.
pub fn virtio_blk(bytes: &[u8], overlay: &Overlay) {
    let memory =
        GuestMemoryMmap::from_ranges(&[(GuestAddress(0), MEMORY_BYTES)]).expect("memory can be mapped");
    memory.write_slice(&bytes[..bytes.len().min(MEMORY_BYTES)], GuestAddress(0)).expect("the bytes fit");
    let mut queue = Queue::new(QUEUE_SIZE).expect("the size is a power of two");
    queue.set_avail_ring_address(Some(AVAILABLE_RING), None);
    queue.set_used_ring_address(Some(USED_RING), None);
    queue.set_ready(true);
    let mut handler = Handler::new(Flushes::Ignore);
    handler.serial = Some(&[b'f'; 20]);
    // A read can land on the rings and offer more requests.
    let _ = (0..QUEUE_SIZE).try_for_each(|_| serve_next(&mut queue, &memory, &mut handler, overlay));
}
