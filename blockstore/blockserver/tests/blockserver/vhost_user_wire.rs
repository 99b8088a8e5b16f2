//! vhost-user-blk, descriptor by descriptor: what libblkio leaves out, and what no real driver sends.

use std::os::unix::net::UnixStream;

use rewarm_blockserver::Protocol;
use vhost::vhost_user::VhostUserFrontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo};
use virtio_bindings::virtio_blk::*;
use vmm_sys_util::eventfd::EventFd;

use crate::fixture::Disk;
use crate::front_end::{AVAILABLE_INDEX, Buffer, FrontEnd, MEMORY_BYTES, QUEUE_SIZE, USED_EVENT};

const NEXT: u16 = 1;
const WRITE: u16 = 2;
const INDIRECT: u16 = 4;
const TABLE: u64 = 0x1000;
const HEADER: u64 = 0x1_0000;
const DATA: u64 = 0x2_0000;
const STATUS: u64 = 0x3_0000;

/// Makes a request through an indirect table, and returns its status.
fn request(front_end: &mut FrontEnd, kind: u32, sector: u64, len: u32) -> u8 {
    front_end.write(HEADER, &[u64::from(kind).to_le_bytes(), sector.to_le_bytes()].concat());
    front_end.write(STATUS, &[0xff]);
    let direction = if matches!(kind, VIRTIO_BLK_T_IN | VIRTIO_BLK_T_GET_ID) { WRITE } else { 0 };
    front_end.write_table(
        TABLE,
        &[(HEADER, 16, NEXT, 1), (DATA, len, direction | NEXT, 2), (STATUS, 1, WRITE, 0)],
    );
    front_end.offer(&[(TABLE, 48, INDIRECT, 0)]);
    front_end.wait_until_served();
    front_end.read(STATUS, 1)[0]
}

#[track_caller]
fn assert_reads(front_end: &mut FrontEnd) {
    front_end.write(DATA, &[0; 512]);
    assert_eq!(request(front_end, VIRTIO_BLK_T_IN, 1, 512), 0);
    assert_eq!(front_end.read(DATA, 512), [7; 512]);
}

#[test]
fn a_request_that_fails_gets_its_status_and_the_next_is_served() {
    let disk = Disk::new(&[7; 4096]);
    let _server = disk.serve(Protocol::VhostUser);
    let mut front_end = FrontEnd::connect(&disk);
    assert_eq!(request(&mut front_end, VIRTIO_BLK_T_IN, 8, 512), 1);
    assert_eq!(request(&mut front_end, VIRTIO_BLK_T_OUT, u64::MAX, 512), 1);
    assert_eq!(request(&mut front_end, 99, 0, 512), 2);
    let unmap = [&1u64.to_le_bytes()[..], &1u32.to_le_bytes(), &1u32.to_le_bytes()].concat();
    front_end.write(DATA, &unmap);
    assert_eq!(request(&mut front_end, VIRTIO_BLK_T_DISCARD, 0, 16), 2);
    assert_eq!(request(&mut front_end, VIRTIO_BLK_T_WRITE_ZEROES, 0, 32), 2);
    assert_reads(&mut front_end);
    assert_eq!(request(&mut front_end, VIRTIO_BLK_T_GET_ID, 0, 20), 0);
    assert_eq!(front_end.read(DATA, 21), [&b"rewarm"[..], &[0; 14], &[7]].concat());
}

#[test]
fn the_driver_is_interrupted_at_the_start_and_then_only_at_the_index_that_it_asked_for() {
    let disk = Disk::new(&[7; 4096]);
    let _server = disk.serve(Protocol::VhostUser);
    let mut front_end = FrontEnd::connect(&disk);
    front_end.write(USED_EVENT, &2u16.to_le_bytes());
    (0..5).for_each(|_| assert_reads(&mut front_end));
    assert_eq!(front_end.protocol.get_vring_base(0).unwrap(), 5);
    assert_eq!(front_end.call.read().unwrap(), 2);
}

#[test]
fn a_queue_that_was_stopped_serves_what_came_meanwhile_once_it_is_started() {
    let disk = Disk::new(&[7; 4096]);
    let _server = disk.serve(Protocol::VhostUser);
    let mut front_end = FrontEnd::connect(&disk);
    assert_reads(&mut front_end);
    front_end.protocol.set_vring_enable(0, false).unwrap();
    assert_eq!(front_end.protocol.get_vring_base(0).unwrap(), 1);
    front_end.write(DATA, &[0; 512]);
    front_end.offer(&[(TABLE, 48, INDIRECT, 0)]);
    front_end.kick = EventFd::new(0).unwrap();
    front_end.protocol.set_vring_base(0, 1).unwrap();
    front_end.protocol.set_vring_kick(0, &front_end.kick).unwrap();
    front_end.protocol.set_vring_enable(0, true).unwrap();
    front_end.wait_until_served();
    assert_eq!(front_end.read(DATA, 512), [7; 512]);
}

#[test]
fn a_malformed_request_drops_its_front_end_and_the_next_one_is_served() {
    let disk = Disk::new(&[7; 4096]);
    let _server = disk.serve(Protocol::VhostUser);
    let chains: [&[Buffer]; 8] = [
        &[(HEADER, 16, NEXT, 0)],
        &[(HEADER, 16, NEXT, QUEUE_SIZE)],
        &[(HEADER, 16, 0, 0)],
        &[(HEADER, 15, NEXT, 1), (STATUS, 1, WRITE, 0)],
        &[(u64::MAX - 3, 16, NEXT, 1), (STATUS, 1, WRITE, 0)],
        &[(HEADER, 16, NEXT, 1), (DATA, MEMORY_BYTES as u32, WRITE, 0)],
        &[(0, 16, INDIRECT, 0)],
        &[(MEMORY_BYTES, 48, INDIRECT, 0)],
    ];
    for chain in chains {
        let mut front_end = FrontEnd::connect(&disk);
        front_end.offer(chain);
        front_end.assert_dropped();
    }

    let mut front_end = FrontEnd::connect(&disk);
    assert_reads(&mut front_end);
    front_end.write(AVAILABLE_INDEX, &1000u16.to_le_bytes());
    front_end.kick.write(1).unwrap();
    front_end.assert_dropped();

    let front_end = FrontEnd::connect(&disk);
    let past_its_file = VhostUserMemoryRegionInfo { mmap_offset: MEMORY_BYTES, ..front_end.region };
    assert!(front_end.protocol.set_mem_table(&[past_its_file]).is_err());
    front_end.assert_dropped();
    assert_reads(&mut FrontEnd::connect(&disk));
}

#[test]
fn the_server_stops_with_no_front_end_a_silent_one_or_one_that_takes_no_interrupt() {
    let disk = Disk::new(&[7; 4096]);
    let restart = |server| {
        disk.stop(server);
        assert!(UnixStream::connect(disk.socket()).is_err());
        std::fs::remove_file(disk.socket()).unwrap();
        disk.serve(Protocol::VhostUser)
    };
    let server = restart(disk.serve(Protocol::VhostUser));
    let silent = FrontEnd::connect(&disk);
    let server = restart(server);
    silent.assert_dropped();

    let mut deaf = FrontEnd::connect(&disk);
    assert_reads(&mut deaf);
    let full = EventFd::new(0).unwrap();
    full.write(u64::MAX - 1).unwrap();
    deaf.protocol.set_vring_call(0, &full).unwrap();
    deaf.write(USED_EVENT, &1u16.to_le_bytes());
    assert_reads(&mut deaf);
    disk.stop(server);
    deaf.assert_dropped();
    full.read().unwrap();
}
