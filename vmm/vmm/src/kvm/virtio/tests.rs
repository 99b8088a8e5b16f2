//! The devices as a driver sees them, well-behaved or hostile. None of this needs KVM.

use std::io::{Read, Write};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_blockstore::{Flushes, Overlay, Reader, Resolved, Store};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_net::{VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_HDR_F_DATA_VALID};
use virtio_queue::desc::RawDescriptor;
use virtio_queue::desc::split::Descriptor;
use vm_memory::{Bytes, GuestAddress};

use super::transport::{Pass, Transport};
use super::{CONSOLE, Fault};
use crate::engine::Backends;
use crate::kvm::memory::Memory;

const MEMORY_BYTES: u32 = 1 << 20;
const DISK_BYTES: usize = 64 * 1024;
const QUEUE_SIZE: u16 = 8;
/// In the second word of features.
const VERSION_1: u32 = 1;
const NEXT: u16 = 1;
const WRITE: u16 = 2;
const HEADER: u64 = 0x1_0000;
const DATA: u64 = 0x2_0000;
const STATUS: u64 = 0x3_0000;

const BLOCK: usize = 0;
const NET: usize = 2;
const BALLOON: usize = 4;

/// Address, length, flags and next index.
type Buffer = (u64, u32, u16, u16);

struct Driver {
    transport: Transport,
    memory: Memory,
    channel: UnixStream,
    link: UnixDatagram,
    _store: tempfile::TempDir,
}

fn table(queue: u32) -> u64 {
    u64::from(queue) * 0x1000
}

impl Driver {
    fn new(device: usize) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path()).unwrap();
        let base = store.resolve(store.ingest_bytes(&[7; DISK_BYTES]).unwrap().manifest).unwrap();
        Self::on_disk(device, Reader::open(&base).unwrap(), Flushes::Ignore, directory)
    }

    fn on_disk(device: usize, base: Reader, flushes: Flushes, directory: tempfile::TempDir) -> Self {
        let overlay = Overlay::create(&directory.path().join("overlay"), base, DISK_BYTES as u64);
        let ((channel, their_channel), (link, their_link)) =
            (UnixStream::pair().unwrap(), UnixDatagram::pair().unwrap());
        let overlay = Arc::new(overlay.unwrap());
        let backends = Backends { overlay, flushes, channel: their_channel, link: their_link };
        let balloon = super::Balloon::new(&Arc::default(), &Arc::default());
        let device = super::devices(backends, balloon).unwrap().into_iter().nth(device).unwrap();
        let memory = Memory::from_ranges(&[(GuestAddress(0), MEMORY_BYTES as usize)]).unwrap();
        let mut driver = Self {
            transport: Transport::new(device, &memory).unwrap(),
            memory,
            channel,
            link,
            _store: directory,
        };
        driver.initialise();
        driver
    }

    fn register(&self, offset: u32) -> u32 {
        let mut word = [0; 4];
        self.transport.read(offset, &mut word);
        u32::from_le_bytes(word)
    }

    /// Accepts all of the device's own features.
    fn initialise(&mut self) {
        self.transport.write(VIRTIO_MMIO_STATUS, 0).unwrap();
        self.initialise_with([self.register(VIRTIO_MMIO_DEVICE_FEATURES) & 0xff_ffff, VERSION_1]);
    }

    fn initialise_with(&mut self, features: [u32; 2]) {
        let mut set = |register, value| self.transport.write(register, value).unwrap();
        set(VIRTIO_MMIO_STATUS, 0);
        for (page, word) in (0..).zip(features) {
            set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, page);
            set(VIRTIO_MMIO_DRIVER_FEATURES, word);
        }
        for queue in 0..4 {
            set(VIRTIO_MMIO_QUEUE_SEL, queue);
            set(VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE.into());
            set(VIRTIO_MMIO_QUEUE_DESC_LOW, queue * 0x1000);
            set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, queue * 0x1000 + 0x400);
            set(VIRTIO_MMIO_QUEUE_USED_LOW, queue * 0x1000 + 0x800);
            set(VIRTIO_MMIO_QUEUE_READY, 1);
        }
        set(VIRTIO_MMIO_STATUS, 0xf);
        self.write(0, &[0; 0x4000]);
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        self.memory.write_slice(bytes, GuestAddress(address)).unwrap();
    }

    fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.memory.read_slice(&mut bytes, GuestAddress(address)).unwrap();
        bytes
    }

    /// Offers one chain, which starts at descriptor 0, and runs the device.
    fn submit(&mut self, queue: u32, chain: &[Buffer]) -> Result<Pass, Fault> {
        for (index, &(address, length, flags, next)) in (0..).zip(chain) {
            let descriptor = RawDescriptor::from(Descriptor::new(address, length, flags, next));
            self.memory.write_obj(descriptor, GuestAddress(table(queue) + 16 * index)).unwrap();
        }
        let available = GuestAddress(table(queue) + 0x402);
        self.memory
            .write_obj(self.memory.read_obj::<u16>(available).unwrap().wrapping_add(1), available)
            .unwrap();
        self.transport.process()
    }

    /// Runs the device until it interrupts.
    fn wait(&mut self) {
        let signal = self.transport.description().backend.clone().unwrap();
        while !self.transport.process().unwrap().interrupt {
            let patience = Timespec { tv_sec: 30, tv_nsec: 0 };
            assert_eq!(poll(&mut [PollFd::new(&signal, PollFlags::IN)], Some(&patience)), Ok(1));
        }
    }

    /// Makes a request that needs no worker, and returns its status.
    fn disk_request(&mut self, kind: u32, sector: u64, length: u32) -> u8 {
        assert!(self.start_disk_request(kind, sector, length).interrupt);
        self.read(STATUS, 1)[0]
    }

    fn start_disk_request(&mut self, kind: u32, sector: u64, length: u32) -> Pass {
        self.write(HEADER, &[u64::from(kind).to_le_bytes(), sector.to_le_bytes()].concat());
        let direction = if kind == VIRTIO_BLK_T_IN { WRITE } else { 0 };
        let chain = [(HEADER, 16, NEXT, 1), (DATA, length, direction | NEXT, 2), (STATUS, 1, WRITE, 0)];
        self.submit(0, &chain).unwrap()
    }
}

#[test]
fn the_disk_reads_back_writes_and_zeroes_and_leaves_their_neighbours() {
    let mut driver = Driver::new(BLOCK);
    driver.write(DATA, &[9; 1024]);
    assert_eq!(driver.disk_request(VIRTIO_BLK_T_OUT, 1, 1024), 0);
    driver.write(DATA, &[2_u64.to_le_bytes(), 1_u64.to_le_bytes()].concat());
    assert_eq!(driver.disk_request(VIRTIO_BLK_T_WRITE_ZEROES, 0, 16), 0);
    assert_eq!(driver.disk_request(VIRTIO_BLK_T_IN, 0, 2048), 0);
    assert_eq!(driver.read(DATA, 2048), [[7; 512], [9; 512], [0; 512], [7; 512]].concat());
}

#[test]
fn a_request_past_the_disk_or_of_an_unknown_kind_fails_alone() {
    let mut driver = Driver::new(BLOCK);
    driver.start_disk_request(VIRTIO_BLK_T_IN, DISK_BYTES as u64 / 512, 512);
    driver.wait();
    assert_eq!(driver.read(STATUS, 1), [1]);
    assert_eq!(driver.disk_request(VIRTIO_BLK_T_OUT, u64::MAX, 512), 1);
    assert_eq!(driver.disk_request(99, 0, 512), 2);
    assert_eq!(driver.disk_request(VIRTIO_BLK_T_IN, 0, 512), 0);
}

#[test]
fn a_read_that_waits_for_a_fetch_holds_up_nothing_and_is_done_again_after_a_restore() {
    const SLOW: u64 = 0x4_0000;
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let base = store.resolve(store.ingest_bytes(&[7; DISK_BYTES]).unwrap().manifest).unwrap();
    let (relay, theirs) = UnixDatagram::pair().unwrap();
    let reader = Reader::open(&base).unwrap();
    let without_packs = Resolved { pack_dir: directory.path().join("absent"), ..base };
    let files = reader.share().1.map(|file| file.try_clone_to_owned().unwrap().into());
    let lazy = Reader::inherit(&without_packs, files).unwrap().with_relay(theirs);
    let mut driver = Driver::on_disk(BLOCK, lazy, Flushes::Honour, tempfile::tempdir().unwrap());

    driver.write(HEADER, &[0; 16]);
    driver.write(SLOW + 1024, &[0xff]);
    let read = [(HEADER, 16, NEXT, 1), (SLOW, 512, WRITE | NEXT, 2), (SLOW + 512, 513, WRITE, 0)];
    assert!(!driver.submit(0, &read).unwrap().interrupt);
    assert_eq!(driver.disk_request(VIRTIO_BLK_T_OUT, 8, 4096), 0);
    assert_eq!(driver.disk_request(VIRTIO_BLK_T_IN, 8, 4096), 0);
    driver.write(HEADER, &u64::from(VIRTIO_BLK_T_FLUSH).to_le_bytes());
    driver.write(STATUS, &[0xff]);
    driver.submit(0, &[(HEADER, 16, NEXT, 1), (STATUS, 1, WRITE, 0)]).unwrap();
    driver.wait();
    assert_eq!([driver.read(STATUS, 1), driver.read(SLOW + 1024, 1)], [[0], [0xff]]);

    let mut restored = Driver::new(BLOCK);
    restored.write(0, &driver.read(0, 0x4000));
    restored.transport.load(&driver.transport.save()).unwrap();
    let mut request = [0; 64];
    let length = relay.recv(&mut request).unwrap();
    relay.send(&store.relay()(&request[..length])).unwrap();
    for driver in [&mut driver, &mut restored] {
        driver.wait();
        assert_eq!(driver.read(SLOW, 1025), [&[7; 1024][..], &[0]].concat());
        // The fourth entry of the used ring.
        assert_eq!(driver.read(0x820, 4), 1025_u32.to_le_bytes());
    }
}

#[test]
fn malformed_chains_are_faults() {
    let chains: [&[Buffer]; 6] = [
        &[(HEADER, 16, NEXT, 0)],
        &[(HEADER, 16, NEXT, QUEUE_SIZE)],
        &[(HEADER, 16, 0, 0)],
        &[(HEADER, 15, NEXT, 1), (STATUS, 1, WRITE, 0)],
        &[(u64::MAX - 3, 16, NEXT, 1), (STATUS, 1, WRITE, 0)],
        &[(HEADER, 16, NEXT, 1), (DATA, MEMORY_BYTES, WRITE, 0)],
    ];
    for chain in chains {
        assert!(Driver::new(BLOCK).submit(0, chain).is_err(), "{chain:?}");
    }
}

#[test]
fn a_queue_outside_memory_or_too_far_ahead_is_a_fault() {
    let mut driver = Driver::new(BLOCK);
    driver.write(0x402, &1000_u16.to_le_bytes());
    assert!(driver.transport.process().is_err());
    driver.transport.write(VIRTIO_MMIO_QUEUE_SEL, 0).unwrap();
    assert!(driver.transport.write(VIRTIO_MMIO_QUEUE_USED_LOW, MEMORY_BYTES).is_err());
}

#[test]
fn the_port_holds_the_hosts_bytes_until_the_guest_opens_it_and_stays_open_when_restored() {
    let mut driver = Driver::new(CONSOLE);
    driver.channel.write_all(b"early").unwrap();
    assert!(!driver.submit(0, &[(DATA, 4096, WRITE, 0)]).unwrap().interrupt);
    driver.write(HEADER, &[0, 0, 0, 0, 6, 0, 1, 0]);
    driver.submit(3, &[(HEADER, 8, 0, 0)]).unwrap();
    assert_eq!(driver.read(DATA, 5), b"early");

    let mut restored = Driver::new(CONSOLE);
    restored.write(0, &driver.read(0, 0x4000));
    restored.transport.load(&driver.transport.save()).unwrap();
    restored.channel.write_all(b"later").unwrap();
    restored.submit(0, &[(DATA, 4096, WRITE, 0)]).unwrap();
    restored.submit(1, &[(DATA, 5, 0, 0)]).unwrap();
    let mut echoed = [0; 5];
    restored.channel.read_exact(&mut echoed).unwrap();
    assert_eq!(&echoed, b"later");
}

#[test]
fn another_devices_state_is_refused() {
    assert!(Driver::new(NET).transport.load(&Driver::new(CONSOLE).transport.save()).is_err());
}

#[test]
fn a_frame_waits_for_a_receive_buffer_and_an_oversized_one_is_dropped() {
    let mut driver = Driver::new(NET);
    driver.link.send(b"frame").unwrap();
    assert!(!driver.transport.process().unwrap().interrupt);
    assert!(driver.submit(0, &[(DATA, 2048, WRITE, 0)]).unwrap().interrupt);
    driver.submit(1, &[(DATA, 70_000, 0, 0)]).unwrap();
    driver.submit(1, &[(DATA, 17, 0, 0)]).unwrap();
    let mut frame = [0; 100];
    let length = driver.link.recv(&mut frame).unwrap();
    assert_eq!(&frame[..length], b"frame");
}

/// The guests of earlier releases were not offered the feature.
#[test]
fn only_a_driver_that_accepts_it_is_told_that_checksums_are_verified() {
    for (features, flags) in [(0, 0), (1 << VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_HDR_F_DATA_VALID)] {
        let mut driver = Driver::new(NET);
        driver.initialise_with([features, VERSION_1]);
        driver.link.send(b"frame").unwrap();
        assert!(driver.submit(0, &[(DATA, 2048, WRITE, 0)]).unwrap().interrupt);
        assert_eq!(u32::from(driver.read(DATA, 1)[0]), flags);
    }
}

#[test]
fn random_descriptors_and_registers_are_served_or_refused_and_never_panic() {
    let mut random = StdRng::seed_from_u64(0x7265_7761);
    for device in 0..4 {
        let mut driver = Driver::new(device);
        let (mut served, mut refused) = (0, 0);
        for _ in 0..2000 {
            let mut buffer = |_| {
                let address = if random.random_ratio(1, 20) {
                    random.random()
                } else {
                    HEADER + random.random_range(0..64)
                };
                let length = random.random::<u32>() >> random.random_range(12..32);
                (address, length, random.random_range(0..5), random.random_range(0..=QUEUE_SIZE))
            };
            let chain: [Buffer; 8] = std::array::from_fn(&mut buffer);
            driver.write(
                HEADER,
                &random.random::<[u8; 32]>().map(|byte| if byte < 200 { 0 } else { byte % 16 }),
            );
            let register = random.random_range(0..0x50) * 4;
            driver
                .transport
                .read(register + random.random_range(0..4), &mut [0; 8][..random.random_range(1..=8)]);
            let scrambled =
                random.random_ratio(1, 10) && driver.transport.write(register, random.random()).is_err();
            match driver.submit(random.random_range(0..4), &chain) {
                Ok(pass) if !scrambled => served += u32::from(pass.interrupt),
                _ => refused += 1,
            }
            if scrambled || random.random_ratio(1, 3) {
                driver.initialise();
            }
        }
        assert!(served > 0 && refused > 0, "device {device}: {served} served, {refused} refused");
    }
}

#[test]
fn the_balloon_takes_nothing_smaller_than_its_unit_and_nothing_outside_memory() {
    let mut driver = Driver::new(BALLOON);
    driver.write(DATA, b"kept");
    assert!(driver.submit(2, &[(DATA, 4096, WRITE, 0)]).unwrap().interrupt);
    assert_eq!(driver.read(DATA, 4), b"kept");
    for buffer in [(0, 2 * MEMORY_BYTES, WRITE, 0), (1 << 40, 4096, WRITE, 0)] {
        let fault = Driver::new(BALLOON).submit(2, &[buffer]).err().unwrap();
        assert!(fault.to_string().contains("outside its memory"), "{fault}");
    }
}

#[test]
fn features_that_were_not_offered_are_refused_and_nothing_is_served() {
    let mut driver = Driver::new(BLOCK);
    assert_eq!(driver.register(VIRTIO_MMIO_STATUS), 0xf);
    for features in [[1 << VIRTIO_BLK_F_MQ, VERSION_1], [0, 0]] {
        driver.initialise_with(features);
        assert_eq!(driver.register(VIRTIO_MMIO_STATUS), 0x7);
        assert_eq!(driver.submit(0, &[(HEADER, 16, NEXT, 1), (STATUS, 1, WRITE, 0)]).unwrap(), Pass::IDLE);
    }
    assert_eq!(
        driver.register(VIRTIO_MMIO_SHM_LEN_LOW) & driver.register(VIRTIO_MMIO_SHM_LEN_HIGH),
        u32::MAX
    );
}

#[test]
fn a_failed_read_claims_no_bytes_that_it_did_not_write() {
    let mut driver = Driver::new(BLOCK);
    assert_eq!(driver.disk_request(VIRTIO_BLK_T_IN, 0, 512), 0);
    assert_eq!(driver.disk_request(VIRTIO_BLK_T_IN, u64::MAX, 512), 1);
    // The used ring has a header of 4 bytes, then an id and a length for each request.
    assert_eq!([0x808, 0x810].map(|address| driver.read(address, 4)), [513_u32.to_le_bytes(), [0; 4]]);
}

#[test]
fn a_console_without_control_queues_is_open_and_another_ports_opening_is_ignored() {
    let mut driver = Driver::new(CONSOLE);
    driver.channel.write_all(b"early").unwrap();
    driver.write(HEADER, &[1, 0, 0, 0, 6, 0, 1, 0]);
    driver.submit(3, &[(HEADER, 8, 0, 0)]).unwrap();
    assert!(!driver.submit(0, &[(DATA, 4096, WRITE, 0)]).unwrap().interrupt);

    driver.initialise_with([0, VERSION_1]);
    driver.submit(0, &[(DATA, 4096, WRITE, 0)]).unwrap();
    assert_eq!(driver.read(DATA, 5), b"early");
}

#[test]
fn the_balloon_answers_a_driver_that_inflates_it_and_keeps_the_pages() {
    let mut driver = Driver::new(BALLOON);
    driver.write(DATA, b"kept");
    driver.write(HEADER, &u32::try_from(DATA >> 12).unwrap().to_le_bytes());
    assert!(driver.submit(0, &[(HEADER, 4, 0, 0)]).unwrap().interrupt);
    assert_eq!(driver.read(DATA, 4), b"kept");
}
