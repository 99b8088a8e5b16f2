//! Takes requests from a queue in memory that another process owns.

use rewarm_blockstore::Overlay;
use virtio_queue::{Queue, QueueOwnedT, QueueT};
use vm_memory::GuestMemoryMmap;

use super::{Handler, Malformed};

/// Why a queue cannot be served any further.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Queue(#[from] virtio_queue::Error),
    #[error(transparent)]
    Request(#[from] Malformed),
}

/// Serves the next request, which the driver has said is there.
pub(crate) fn serve_next(
    queue: &mut Queue,
    memory: &GuestMemoryMmap,
    handler: &mut Handler,
    overlay: &Overlay,
) -> Result<(), Fault> {
    let chain = queue.iter(memory)?.next().ok_or(Malformed("an offered request is missing"))?;
    // The iterator just stops at a loop or a bad index.
    if chain.clone().last().is_none_or(|last| last.has_next()) {
        return Err(Malformed("a descriptor chain does not end").into());
    }
    let head = chain.head_index();
    let completed = handler.serve(overlay, chain.clone().reader(memory)?, chain.writer(memory)?)?;
    if let Some(error) = completed.failure {
        tracing::warn!(%error, "a virtio-blk request failed");
    }
    Ok(queue.add_used(memory, head, completed.written_bytes.try_into().unwrap_or(u32::MAX))?)
}
