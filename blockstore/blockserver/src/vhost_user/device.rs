//! The device that one front end sees, and the workers' loop.

use std::io;
use std::num::Wrapping;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use rewarm_blockstore::{Flushes, Overlay};
use vhost::vhost_user::{VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost_user_backend::{ShutdownHandle, VhostUserBackend, VringMutex, VringState, VringT};
use virtio_bindings::virtio_blk::VIRTIO_BLK_F_MQ;
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::QueueT;
use vm_memory::{
    GuestAddressSpace, GuestMemoryAtomic, GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion,
};
use vmm_sys_util::epoll::EventSet;
use vmm_sys_util::event::{EventConsumer, EventFlag, EventNotifier, new_event_consumer_and_notifier};

use crate::server::lock;
use crate::virtio_blk::queue::{Fault, serve_next};
use crate::virtio_blk::{self, Handler};

/// QEMU asks for a queue for each vCPU, and fails if there are fewer.
const QUEUES: u16 = 64;
const WORKERS: usize = 8;
const MAX_QUEUE_SIZE: usize = 1024;
/// The front end chooses the size after the guest may have read the configuration. This is QEMU's default.
const USUAL_QUEUE_SIZE: u16 = 128;
const SERIAL: &[u8; 20] = b"rewarm\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

type Memory = GuestMemoryAtomic<GuestMemoryMmap>;

pub(super) struct Device {
    /// Held for reading during a request, and never while waiting for the front end. Empty once closed.
    overlay: RwLock<Option<Arc<Overlay>>>,
    connection: OnceLock<ShutdownHandle>,
    config: Vec<u8>,
    /// The last memory table that passed its check. The library's own copy changes before that.
    memory: Memory,
    accepted_features: AtomicU64,
    handlers: [Mutex<Handler>; WORKERS],
    has_started: [AtomicBool; QUEUES as usize],
    /// Made ahead, since the library cannot be told of a failure and would wait for that worker for ever.
    exits: Mutex<Vec<(EventConsumer, EventNotifier)>>,
}

impl Device {
    pub(super) fn new(overlay: Arc<Overlay>) -> io::Result<Self> {
        let exits =
            (0..WORKERS).map(|_| new_event_consumer_and_notifier(EventFlag::NONBLOCK | EventFlag::CLOEXEC));
        Ok(Self {
            config: virtio_blk::config(overlay.len(), USUAL_QUEUE_SIZE, QUEUES),
            overlay: RwLock::new(Some(overlay)),
            connection: OnceLock::new(),
            memory: Memory::new(GuestMemoryMmap::new()),
            accepted_features: AtomicU64::new(0),
            handlers: std::array::from_fn(|_| {
                let mut handler = Handler::new(Flushes::Honour);
                handler.serial = Some(SERIAL);
                Mutex::new(handler)
            }),
            has_started: std::array::from_fn(|_| false.into()),
            exits: Mutex::new(exits.collect::<io::Result<_>>()?),
        })
    }

    /// Gives the device the means to hang up, and does so if it was closed meanwhile.
    pub(super) fn attach(&self, connection: ShutdownHandle) {
        let connection = self.connection.get_or_init(|| connection);
        if self.overlay.read().unwrap_or_else(PoisonError::into_inner).is_none() {
            connection.shutdown();
        }
    }

    /// Waits for the requests that have begun, serves no more, and hangs up.
    pub(super) fn close(&self) {
        *self.overlay.write().unwrap_or_else(PoisonError::into_inner) = None;
        if let Some(connection) = self.connection.get() {
            connection.shutdown();
        }
    }

    /// Serves the requests that are in a queue now. Returns whether more have come, perhaps without a kick.
    ///
    /// They complete in order, so a front end that reconnects can resume from the used index alone.
    fn pass(&self, index: usize, vring: &mut VringState, handler: &mut Handler) -> Result<bool, Fault> {
        if !vring.is_enabled() || !vring.get_queue().ready() {
            return Ok(false);
        }
        // An earlier server may have ended between completing a request and saying so. A front end that gave
        // a bad descriptor goes without its interrupts.
        if !self.has_started[index].swap(true, Ordering::Relaxed) {
            let _ = vring.signal_used_queue();
        }
        let queue = vring.get_queue_mut();
        let offered = queue.avail_idx(&*self.memory.memory(), Ordering::Acquire)?;
        let Wrapping(count) = offered - Wrapping(queue.next_avail());
        // Loaded after the index, so that it has every region that those requests may point into.
        let memory = &*self.memory.memory();
        handler.negotiate(self.accepted_features.load(Ordering::Relaxed));
        queue.disable_notification(memory)?;
        for served in 1..=count {
            match &*self.overlay.read().unwrap_or_else(PoisonError::into_inner) {
                Some(overlay) => serve_next(vring.get_queue_mut(), memory, handler, overlay)?,
                None => return Ok(false),
            }
            // Told halfway too, the driver refills the queue while the rest is served.
            if (served == count || served == count / 2) && vring.get_queue_mut().needs_notification(memory)? {
                let _ = vring.signal_used_queue();
            }
        }
        Ok(vring.get_queue_mut().enable_notification(memory)?)
    }
}

impl VhostUserBackend for Device {
    type Bitmap = ();
    type Vring = VringMutex;

    fn num_queues(&self) -> usize {
        QUEUES.into()
    }

    fn max_queue_size(&self) -> usize {
        MAX_QUEUE_SIZE
    }

    fn features(&self) -> u64 {
        virtio_blk::FEATURES
            | 1 << VIRTIO_BLK_F_MQ
            | 1 << VIRTIO_F_VERSION_1
            | 1 << VIRTIO_RING_F_EVENT_IDX
            | 1 << VIRTIO_RING_F_INDIRECT_DESC
            | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits()
    }

    fn acked_features(&self, features: u64) {
        self.accepted_features.store(features, Ordering::Relaxed);
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        VhostUserProtocolFeatures::MQ
            | VhostUserProtocolFeatures::CONFIG
            | VhostUserProtocolFeatures::CONFIGURE_MEM_SLOTS
    }

    /// The library has already told the queues.
    fn set_event_idx(&self, _: bool) {}

    /// A front end may know of later fields, which read as zeros. The library bounds `size`.
    fn get_config(&self, offset: u32, size: u32) -> Vec<u8> {
        let mut bytes = self.config.get(offset as usize..).unwrap_or_default().to_vec();
        bytes.resize(size as usize, 0);
        bytes
    }

    fn update_memory(&self, memory: Memory) -> io::Result<()> {
        let memory = memory.memory();
        for region in memory.iter() {
            let Some(mapped) = region.file_offset() else { continue };
            let metadata = mapped.file().metadata()?;
            // Touching a mapping past the end of its file is SIGBUS.
            if metadata.is_file() && mapped.start().saturating_add(region.len()) > metadata.len() {
                return Err(io::Error::other("a memory region is longer than its file"));
            }
        }
        self.memory.lock().unwrap_or_else(PoisonError::into_inner).replace((*memory).clone());
        Ok(())
    }

    fn queues_per_thread(&self) -> Vec<u64> {
        let mask =
            |worker| (worker..QUEUES.into()).step_by(WORKERS).map(|queue: usize| 1 << queue).sum::<u64>();
        (0..WORKERS).map(mask).collect()
    }

    fn exit_event(&self, _: usize) -> Option<(EventConsumer, EventNotifier)> {
        lock(&self.exits).pop()
    }

    /// Goes round all of this worker's queues until they are empty, so that a busy one starves no other.
    fn handle_event(&self, _: u16, _: EventSet, vrings: &[VringMutex], worker: usize) -> io::Result<()> {
        let mut handler = lock(&self.handlers[worker]);
        let mut round = || {
            (worker..).step_by(WORKERS).zip(vrings).try_fold(false, |more, (index, vring)| {
                Ok(self.pass(index, &mut vring.get_mut(), &mut handler)? | more)
            })
        };
        loop {
            match round() {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err::<_, Fault>(error) => {
                    tracing::warn!(%error, "dropped a vhost-user front end for a malformed request");
                    self.close();
                    return Ok(());
                }
            }
        }
    }
}
