//! A vhost-user front end and driver with one queue, which lays out its descriptors as it is told.

use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use vhost::vhost_user::message::VhostUserHeaderFlag;
use vhost::vhost_user::{Frontend, VhostUserFrontend};
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtio_queue::desc::RawDescriptor;
use virtio_queue::desc::split::Descriptor;
use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryMmap};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use crate::fixture::{Disk, PATIENCE};

pub(crate) const MEMORY_BYTES: u64 = 1 << 20;
pub(crate) const QUEUE_SIZE: u16 = 8;
pub(crate) const AVAILABLE_INDEX: u64 = 0x402;
pub(crate) const USED_EVENT: u64 = 0x404 + 2 * QUEUE_SIZE as u64;
const USED_INDEX: u64 = 0x802;

/// Address, length, flags and next index.
pub(crate) type Buffer = (u64, u32, u16, u16);

pub(crate) struct FrontEnd {
    pub protocol: Frontend,
    pub region: VhostUserMemoryRegionInfo,
    pub kick: EventFd,
    pub call: EventFd,
    socket: UnixStream,
    memory: GuestMemoryMmap,
    offered: u16,
}

impl FrontEnd {
    /// Accepts every feature, and starts the queue.
    pub(crate) fn connect(disk: &Disk) -> Self {
        let file = tempfile::tempfile().unwrap();
        file.set_len(MEMORY_BYTES).unwrap();
        let region = VhostUserMemoryRegionInfo {
            memory_size: MEMORY_BYTES,
            mmap_handle: file.as_raw_fd(),
            ..Default::default()
        };
        let ranges = [(GuestAddress(0), MEMORY_BYTES as usize, Some(FileOffset::new(file, 0)))];
        let memory = GuestMemoryMmap::from_ranges_with_files(ranges).unwrap();
        let socket = UnixStream::connect(disk.socket()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();

        let mut protocol = Frontend::from_stream(socket.try_clone().unwrap(), 1);
        protocol.set_owner().unwrap();
        protocol.set_features(protocol.get_features().unwrap()).unwrap();
        let features = protocol.get_protocol_features().unwrap();
        protocol.set_protocol_features(features).unwrap();
        protocol.set_hdr_flags(VhostUserHeaderFlag::NEED_REPLY);
        protocol.set_mem_table(&[region]).unwrap();
        let rings = VringConfigData {
            queue_max_size: QUEUE_SIZE,
            queue_size: QUEUE_SIZE,
            avail_ring_addr: AVAILABLE_INDEX - 2,
            used_ring_addr: USED_INDEX - 2,
            ..Default::default()
        };
        let [kick, call] = [(); 2].map(|()| EventFd::new(EFD_NONBLOCK).unwrap());
        protocol.set_vring_num(0, QUEUE_SIZE).unwrap();
        protocol.set_vring_addr(0, &rings).unwrap();
        protocol.set_vring_call(0, &call).unwrap();
        protocol.set_vring_kick(0, &kick).unwrap();
        protocol.set_vring_enable(0, true).unwrap();
        Self { protocol, region, kick, call, socket, memory, offered: 0 }
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) {
        self.memory.write_slice(bytes, GuestAddress(address)).unwrap();
    }

    pub(crate) fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.memory.read_slice(&mut bytes, GuestAddress(address)).unwrap();
        bytes
    }

    pub(crate) fn write_table(&self, address: u64, chain: &[Buffer]) {
        for (index, &(buffer, len, flags, next)) in (0..).zip(chain) {
            let descriptor = RawDescriptor::from(Descriptor::new(buffer, len, flags, next));
            self.memory.write_obj(descriptor, GuestAddress(address + 16 * index)).unwrap();
        }
    }

    /// Offers one chain, which starts at descriptor 0.
    pub(crate) fn offer(&mut self, chain: &[Buffer]) {
        self.write_table(0, chain);
        self.offered += 1;
        self.memory.store(self.offered, GuestAddress(AVAILABLE_INDEX), Ordering::SeqCst).unwrap();
        self.kick.write(1).unwrap();
    }

    pub(crate) fn wait_until_served(&self) {
        let deadline = Instant::now() + PATIENCE;
        while self.memory.load::<u16>(GuestAddress(USED_INDEX), Ordering::SeqCst).unwrap() != self.offered {
            assert!(Instant::now() < deadline, "the request was not served");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    #[track_caller]
    pub(crate) fn assert_dropped(mut self) {
        let ended = self.socket.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(0) | Err(ErrorKind::ConnectionReset)), "{ended:?}");
    }
}
