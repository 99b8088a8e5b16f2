//! A virtqueue as a device uses it: whole, checked requests, and a bounded number of them at a time.

use virtio_queue::{DescriptorChain, Queue, QueueOwnedT, QueueT, Reader, Writer};

use super::Fault;
use crate::kvm::memory::Memory;

/// A guest can refill a queue as fast as it is served, so a pass ends after this many requests.
const REQUESTS_PER_PASS: u32 = 1024;

pub(in crate::kvm) struct Ring {
    pub(super) queue: Queue,
    memory: Memory,
    /// This and the next are of the current pass.
    taken: u32,
    has_completed: bool,
}

impl Ring {
    pub(super) fn new(queue: Queue, memory: &Memory) -> Self {
        Self { queue, memory: memory.clone(), taken: 0, has_completed: false }
    }

    /// Hands the next request's readable and writable buffers to `serve`, which returns how many bytes
    /// it wrote. Returns false if there is none for now; the device is then run again when there is.
    pub(super) fn serve(
        &mut self,
        serve: impl FnOnce(Reader<'_>, Writer<'_>) -> Result<usize, Fault>,
    ) -> Result<bool, Fault> {
        self.serve_chain(|memory, chain| serve(chain.clone().reader(memory)?, chain.writer(memory)?))
    }

    /// The same, for a device that wants the buffers' addresses.
    pub(super) fn serve_chain(
        &mut self,
        serve: impl for<'a> FnOnce(&'a Memory, DescriptorChain<&'a Memory>) -> Result<usize, Fault>,
    ) -> Result<bool, Fault> {
        self.serve_or_defer(|memory, chain| serve(memory, chain).map(Some))
    }

    /// The same, where `serve` may return `None` and [`complete`](Self::complete) the request in a later pass.
    pub(super) fn serve_or_defer(
        &mut self,
        serve: impl for<'a> FnOnce(&'a Memory, DescriptorChain<&'a Memory>) -> Result<Option<usize>, Fault>,
    ) -> Result<bool, Fault> {
        if !self.queue.ready() || self.taken == REQUESTS_PER_PASS {
            return Ok(false);
        }
        let memory = &self.memory;
        let mut chain = self.queue.iter(memory)?.next();
        // A request may arrive between finding none and asking to be told of the next.
        if chain.is_none() && self.queue.enable_notification(memory)? {
            chain = self.queue.iter(memory)?.next();
        }
        let Some(chain) = chain else { return Ok(false) };
        // The iterator just stops at a loop or a bad index.
        if chain.clone().last().is_none_or(|last| last.has_next()) {
            return Err(Fault::Malformed("a descriptor chain does not end"));
        }
        let head = chain.head_index();
        self.taken += 1;
        if let Some(written) = serve(memory, chain)? {
            self.complete(head, written)?;
        }
        Ok(true)
    }

    /// Gives the guest back the request that starts at the descriptor `head`.
    pub(super) fn complete(&mut self, head: u16, written_bytes: usize) -> Result<(), Fault> {
        self.has_completed = true;
        Ok(self.queue.add_used(&self.memory, head, written_bytes.try_into().unwrap_or(u32::MAX))?)
    }

    pub(super) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(super) fn is_valid(&self) -> bool {
        !self.queue.ready() || self.queue.is_valid(&self.memory)
    }

    /// Ends a pass. Returns whether the guest wants an interrupt, and whether requests may be left.
    pub(super) fn finish_pass(&mut self) -> Result<(bool, bool), Fault> {
        let taken = std::mem::take(&mut self.taken);
        let has_completed = std::mem::take(&mut self.has_completed);
        Ok((has_completed && self.queue.needs_notification(&self.memory)?, taken == REQUESTS_PER_PASS))
    }
}
