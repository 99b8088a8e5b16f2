//! A client of virtiofsd, which hands it one FUSE request at a time as a virtio-fs driver would.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use vhost::vhost_user::Frontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use vmm_sys_util::eventfd::EventFd;

use super::link::MAX_MESSAGE_BYTES;

const VIRTIO_F_VERSION_1: u64 = 1 << 32;
const DESCRIPTOR_HAS_NEXT: u16 = 1;
const DESCRIPTOR_IS_WRITABLE: u16 = 2;

/// Queue 0 is only for urgent requests.
const REQUEST_QUEUE: usize = 1;
/// One descriptor for the request, and one for its reply.
const QUEUE_SIZE: u16 = 2;

// The memory that is shared with virtiofsd. The available ring's entries stay zero: each chain starts at descriptor 0.
const DESCRIPTORS: u64 = 0;
const AVAILABLE_RING: u64 = 0x100;
const USED_RING: u64 = 0x200;
const REQUEST: u64 = 0x1000;
const REPLY: u64 = REQUEST + MAX_MESSAGE_BYTES as u64;
const MEMORY_BYTES: u64 = REPLY + MAX_MESSAGE_BYTES as u64;
/// The protocol wants the address at which the memory is mapped here. It is not mapped, so any will do.
const MAPPED_AT: u64 = 1 << 30;

/// Where a ring's index and the used ring's entries are, from the start of the ring.
const RING_INDEX: u64 = 2;
const USED_ENTRIES: u64 = 4;
const USED_ENTRY_BYTES: u64 = 8;

// Where a FUSE request has its opcode and, if it is a read, its size.
const OPCODE_OFFSET: usize = 4;
const READ_SIZE_OFFSET: usize = 56;
const FUSE_READ: u32 = 15;
const FUSE_INTERRUPT: u32 = 36;
const REPLY_HEADER_BYTES: usize = 16;

pub(super) struct FileServer {
    connection: UnixStream,
    memory: File,
    kick: EventFd,
    call: EventFd,
    /// How many requests were made, wrapping as a ring's index does.
    requests: u16,
}

impl FileServer {
    pub(super) fn new(connection: UnixStream) -> Result<Self> {
        let memory = File::from(memfd_create("virtio-fs", MFdFlags::MFD_CLOEXEC)?);
        memory.set_len(MEMORY_BYTES)?;
        let kick = EventFd::new(nix::libc::EFD_CLOEXEC)?;
        let call = EventFd::new(nix::libc::EFD_CLOEXEC)?;

        let frontend = Frontend::from_stream(connection.try_clone()?, REQUEST_QUEUE as u64 + 1);
        frontend.set_owner()?;
        frontend.set_features(frontend.get_features()? & VIRTIO_F_VERSION_1)?;
        frontend.set_mem_table(&[VhostUserMemoryRegionInfo {
            memory_size: MEMORY_BYTES,
            userspace_addr: MAPPED_AT,
            mmap_handle: memory.as_raw_fd(),
            ..Default::default()
        }])?;
        let rings = VringConfigData {
            queue_max_size: QUEUE_SIZE,
            queue_size: QUEUE_SIZE,
            desc_table_addr: MAPPED_AT + DESCRIPTORS,
            avail_ring_addr: MAPPED_AT + AVAILABLE_RING,
            used_ring_addr: MAPPED_AT + USED_RING,
            ..Default::default()
        };
        frontend.set_vring_num(REQUEST_QUEUE, QUEUE_SIZE)?;
        frontend.set_vring_base(REQUEST_QUEUE, 0)?;
        frontend.set_vring_addr(REQUEST_QUEUE, &rings)?;
        frontend.set_vring_call(REQUEST_QUEUE, &call)?;
        frontend.set_vring_kick(REQUEST_QUEUE, &kick)?;
        Ok(Self { connection, memory, kick, call, requests: 0 })
    }

    /// Returns the reply to a FUSE request. Some kinds of request have none.
    pub(super) fn ask(&mut self, request: &[u8]) -> Result<Option<Vec<u8>>> {
        let reply_capacity = match field(request, OPCODE_OFFSET)? {
            // virtio-fs has no interrupts, and FUSE lets a server ignore them.
            FUSE_INTERRUPT => return Ok(None),
            // QEMU's virtiofsd fills all the room that it is given, whatever size was asked for.
            FUSE_READ => REPLY_HEADER_BYTES + field(request, READ_SIZE_OFFSET)? as usize,
            _ => MAX_MESSAGE_BYTES,
        };
        let chain = [
            descriptor(REQUEST, request.len(), DESCRIPTOR_HAS_NEXT)?,
            descriptor(REPLY, reply_capacity, DESCRIPTOR_IS_WRITABLE)?,
        ];
        self.memory.write_all_at(request, REQUEST)?;
        self.memory.write_all_at(&chain.concat(), DESCRIPTORS)?;
        let used_entry = USED_RING + USED_ENTRIES + u64::from(self.requests % QUEUE_SIZE) * USED_ENTRY_BYTES;
        self.requests = self.requests.wrapping_add(1);
        self.memory.write_all_at(&self.requests.to_le_bytes(), AVAILABLE_RING + RING_INDEX)?;
        self.kick.write(1)?;
        self.wait_for_reply()?;

        // A used entry is a descriptor's number and then the length of the reply.
        let [_, _, _, _, length @ ..] = self.read::<8>(used_entry)?;
        let mut reply = vec![0; u32::from_le_bytes(length) as usize];
        self.memory.read_exact_at(&mut reply, REPLY)?;
        Ok((!reply.is_empty()).then_some(reply))
    }

    fn wait_for_reply(&self) -> Result<()> {
        // SAFETY: `self.call` owns this descriptor, and outlives the borrow.
        let call = unsafe { BorrowedFd::borrow_raw(self.call.as_raw_fd()) };
        loop {
            let mut watched = [call, self.connection.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            poll(&mut watched, PollTimeout::NONE)?;
            ensure!(watched[1].any() == Some(false), "virtiofsd has exited");
            self.call.read()?;
            if u16::from_le_bytes(self.read(USED_RING + RING_INDEX)?) == self.requests {
                return Ok(());
            }
        }
    }

    fn read<const LENGTH: usize>(&self, address: u64) -> Result<[u8; LENGTH]> {
        let mut bytes = [0; LENGTH];
        self.memory.read_exact_at(&mut bytes, address).context("cannot read virtiofsd's queue")?;
        Ok(bytes)
    }
}

fn field(request: &[u8], offset: usize) -> Result<u32> {
    let bytes = request.get(offset..).and_then(<[u8]>::first_chunk).context("a FUSE request is too short")?;
    Ok(u32::from_le_bytes(*bytes))
}

/// Encodes a descriptor. If its flags say that another follows, that is descriptor 1.
fn descriptor(address: u64, length: usize, flags: u16) -> Result<Vec<u8>> {
    let length = u32::try_from(length)?;
    Ok([&address.to_le_bytes()[..], &length.to_le_bytes(), &flags.to_le_bytes(), &1_u16.to_le_bytes()]
        .concat())
}
