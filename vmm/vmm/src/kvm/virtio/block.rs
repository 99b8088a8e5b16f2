//! virtio-blk on the overlay.

use std::io::Write;
use std::sync::Arc;

use rewarm_blockserver::virtio_blk::{self, Handler};
use rewarm_blockstore::{Flushes, Overlay};
use rustix::event::PollFlags;
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;
use virtio_queue::{Reader, Writer};

use super::{Description, Device, Fault, Ring};
use crate::console_log::ConsoleLog;

const QUEUE_SIZE: u16 = 256;

pub(super) struct Block {
    overlay: Arc<Overlay>,
    handler: Handler,
    log: ConsoleLog,
}

impl Block {
    pub(super) fn new(overlay: Arc<Overlay>, flushes: Flushes) -> Self {
        Self { overlay, handler: Handler::new(flushes), log: ConsoleLog::default() }
    }

    fn request(&mut self, input: Reader<'_>, output: Writer<'_>) -> Result<usize, Fault> {
        let completed = self.handler.serve(&self.overlay, input, output)?;
        if let Some(error) = completed.failure {
            _ = writeln!(self.log, "rewarm-vm: the disk: {error}");
        }
        Ok(completed.written_bytes)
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
            backend: None,
        }
    }

    fn negotiate(&mut self, features: u64) {
        self.handler.negotiate(features);
    }

    fn process(&mut self, rings: &mut [Ring]) -> Result<PollFlags, Fault> {
        while rings[0].serve(|input, output| self.request(input, output))? {}
        Ok(PollFlags::empty())
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }

    fn load(&mut self, _: &[u8]) -> Result<(), Fault> {
        Ok(())
    }
}
