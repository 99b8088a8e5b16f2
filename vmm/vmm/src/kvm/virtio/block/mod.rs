//! virtio-blk on the overlay.
//!
//! The device's thread serves what only takes a copy. Flushes, and reads that must be decoded or fetched, go to
//! workers, so that they hold up neither other requests nor a pause. Only the device's thread touches guest memory.
//! A request that is with a worker is part of the saved state, and a restored device does it again.

mod deferred;
mod workers;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use rewarm_blockserver::virtio_blk::{self, Handler};
use rewarm_blockstore::{Flushes, Overlay};
use rustix::event::PollFlags;
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;
use virtio_queue::DescriptorChain;

use self::deferred::{Deferred, Work};
use self::workers::{Ticket, Workers};
use super::{Description, Device, Fault, Ring};
use crate::console_log::ConsoleLog;
use crate::kvm::memory::Memory;

const QUEUE_SIZE: u16 = 256;
/// With this many requests at the workers, the device takes no more from its queue.
const MAX_DEFERRED: usize = 32;

pub(super) struct Block {
    overlay: Arc<Overlay>,
    flushes: Flushes,
    handler: Handler,
    workers: Workers,
    deferred: BTreeMap<Ticket, Deferred>,
    /// Those of a saved state, until the first pass gives them to the workers.
    restored: Vec<Deferred>,
    log: ConsoleLog,
}

impl Block {
    pub(super) fn new(overlay: Arc<Overlay>, flushes: Flushes) -> io::Result<Self> {
        Ok(Self {
            workers: Workers::new(Arc::clone(&overlay))?,
            overlay,
            flushes,
            handler: Handler::new(flushes),
            deferred: BTreeMap::new(),
            restored: Vec::new(),
            log: ConsoleLog::default(),
        })
    }

    /// Returns how many bytes it wrote, or `None` if the request went to the workers.
    fn request(&mut self, memory: &Memory, chain: DescriptorChain<&Memory>) -> Result<Option<usize>, Fault> {
        let input = chain.clone().reader(memory)?;
        let output = chain.clone().writer(memory)?;
        let is_slow = |work: &Work| match work {
            Work::Read(bytes) => !self.overlay.has_at_hand(bytes.clone()),
            Work::Flush => self.flushes == Flushes::Honour,
        };
        let work = Work::of(input.clone(), output.available_bytes()).filter(is_slow);
        if let Some(request) = work.and_then(|work| Deferred::new(work, chain)) {
            self.defer(request);
            return Ok(None);
        }
        let completed = self.handler.serve(&self.overlay, input, output)?;
        if let Some(error) = &completed.failure {
            self.note(error);
        }
        Ok(Some(completed.written_bytes))
    }

    fn defer(&mut self, request: Deferred) {
        self.deferred.insert(self.workers.add(request.work.clone()), request);
    }

    fn note(&mut self, error: &rewarm_blockstore::Error) {
        _ = writeln!(self.log, "rewarm-vm: the disk: {error}");
    }
}

impl Device for Block {
    fn describe(&self) -> Description {
        Description {
            name: "virtio-blk",
            id: VIRTIO_ID_BLOCK,
            features: virtio_blk::FEATURES,
            queue_sizes: &[QUEUE_SIZE],
            config: virtio_blk::config(self.overlay.len(), QUEUE_SIZE, 0),
            backend: Some(self.workers.signal()),
        }
    }

    fn negotiate(&mut self, features: u64) {
        self.handler.negotiate(features);
    }

    fn process(&mut self, rings: &mut [Ring]) -> Result<PollFlags, Fault> {
        let ring = &mut rings[0];
        for request in std::mem::take(&mut self.restored) {
            self.defer(request);
        }
        for (ticket, result) in self.workers.take_results() {
            // A reset forgets the requests that are under way.
            if let Some(request) = self.deferred.remove(&ticket) {
                let data = result.inspect_err(|error| self.note(error)).ok();
                ring.complete(request.head, request.answer(ring.memory(), data.as_deref())?)?;
            }
        }
        while self.workers.unfinished() < MAX_DEFERRED
            && ring.serve_or_defer(|memory, chain| self.request(memory, chain))?
        {}
        Ok(if self.workers.unfinished() > 0 { PollFlags::IN } else { PollFlags::empty() })
    }

    /// Nothing, unless a request is under way.
    fn save(&self) -> Vec<u8> {
        let requests: Vec<_> = self.restored.iter().chain(self.deferred.values()).collect();
        if requests.is_empty() {
            return Vec::new();
        }
        postcard::to_stdvec(&requests).expect("it is plain data, and a Vec grows")
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), Fault> {
        self.deferred.clear();
        self.restored.clear();
        if !saved.is_empty() {
            let requests = postcard::from_bytes::<Vec<Deferred>>(saved).ok();
            self.restored = requests
                .filter(|requests| requests.len() <= MAX_DEFERRED && requests.iter().all(Deferred::is_valid))
                .ok_or(Fault::Malformed("the requests under way are damaged"))?;
        }
        Ok(())
    }
}
