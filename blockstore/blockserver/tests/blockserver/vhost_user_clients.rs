//! vhost-user-blk, against libblkio and QEMU.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::process::Command;

use blkio::{Blkio, Blkioq, ReqFlags};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_blockserver::Protocol;

use crate::fixture::{Disk, MIB, PATIENCE, assert_same, noise};

const NO_FLAGS: ReqFlags = ReqFlags::empty();

/// A queue, and 1 MiB of memory that it shares with the server.
struct Queue {
    queue: Blkioq,
    address: usize,
    memory: File,
}

impl Queue {
    fn finish(&mut self, count: usize) -> Vec<i32> {
        let mut completions: Vec<_> = (0..count).map(|_| MaybeUninit::uninit()).collect();
        assert_eq!(self.queue.do_io(&mut completions, count, Some(&mut { PATIENCE }), None).unwrap(), count);
        // SAFETY: `do_io` has filled in as many as it returned.
        completions.iter().map(|completion| unsafe { completion.assume_init_ref() }.ret).collect()
    }

    fn read(&mut self, offset: usize, len: usize) -> Vec<u8> {
        self.queue.read(offset as u64, self.address as *mut u8, len, 0, NO_FLAGS);
        assert_eq!(self.finish(1), [0]);
        let mut bytes = vec![0; len];
        self.memory.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    /// Queues a write, by way of `position` in the shared memory.
    fn write(&mut self, offset: usize, bytes: &[u8], position: usize) {
        self.memory.write_all_at(bytes, position as u64).unwrap();
        self.queue.write(offset as u64, (self.address + position) as *const u8, bytes.len(), 0, NO_FLAGS);
    }

    fn flush(&mut self) {
        self.queue.flush(0, NO_FLAGS);
        assert_eq!(self.finish(1), [0]);
    }
}

fn connect(disk: &Disk, queues: i32) -> (Blkio, Vec<Queue>) {
    let mut blkio = Blkio::new("virtio-blk-vhost-user").unwrap();
    blkio.set_str("path", &disk.socket()).unwrap();
    blkio.connect().unwrap();
    blkio.set_i32("num-queues", queues).unwrap();
    let queues = blkio.start().unwrap().queues.into_iter().map(|queue| {
        let region = blkio.alloc_mem_region(MIB).unwrap();
        blkio.map_mem_region(&region).unwrap();
        // SAFETY: `blkio` keeps the region's descriptor open.
        let memory = unsafe { BorrowedFd::borrow_raw(region.fd) }.try_clone_to_owned().unwrap().into();
        Queue { queue, address: region.addr, memory }
    });
    let queues = queues.collect();
    (blkio, queues)
}

#[test]
fn ten_queues_write_and_read_at_once_and_a_flush_on_one_covers_all() {
    let mut bytes = noise(1, 10 * MIB);
    let disk = Disk::new(&bytes);
    let server = disk.serve(Protocol::VhostUser);
    let (_blkio, mut queues) = connect(&disk, 10);
    std::thread::scope(|scope| {
        for (index, (queue, model)) in queues.iter_mut().zip(bytes.chunks_mut(MIB)).enumerate() {
            scope.spawn(move || {
                let mut random = StdRng::seed_from_u64(index as u64);
                for _ in 0..10 {
                    for lane in (0..MIB).step_by(MIB / 16) {
                        let offset = lane + 512 * random.random_range(0..64);
                        let data = noise(random.random(), 512 * random.random_range(1..64));
                        model[offset..][..data.len()].copy_from_slice(&data);
                        queue.write(index * MIB + offset, &data, lane);
                    }
                    assert_eq!(queue.finish(16), [0; 16]);
                    assert_same(&queue.read(index * MIB, MIB), model);
                }
            });
        }
    });
    queues[9].flush();
    disk.stop(server);
    assert_same(&disk.committed(), &bytes);
}

#[test]
fn zeroing_or_discarding_part_of_a_block_leaves_its_neighbours_after_a_commit_too() {
    let mut bytes = noise(2, MIB);
    let disk = Disk::new(&bytes);
    let _server = disk.serve(Protocol::VhostUser);
    let (_blkio, mut queues) = connect(&disk, 1);
    let queue = &mut queues[0];
    for (offset, len) in [(512, 1024), (7680, 5120)] {
        queue.queue.write_zeroes(offset as u64, len as u64, 0, NO_FLAGS);
        queue.queue.discard(65_536 + offset as u64, len as u64, 0, NO_FLAGS);
        assert_eq!(queue.finish(2), [0, 0]);
        bytes[offset..][..len].fill(0);
        bytes[65_536 + offset..][..len].fill(0);
    }
    assert_same(&queue.read(0, MIB), &bytes);
    queue.flush();
    assert_same(&disk.committed(), &bytes);
}

#[test]
fn each_front_end_finds_what_the_last_one_wrote() {
    let disk = Disk::new(&[0; 512]);
    let server = disk.serve(Protocol::VhostUser);
    for turn in 0..20 {
        let (_blkio, mut queues) = connect(&disk, 2);
        assert_eq!(queues[0].read(0, 512), [turn; 512]);
        queues[1].write(0, &[turn + 1; 512], 0);
        assert_eq!(queues[1].finish(1), [0]);
    }
    disk.stop(server);
}

#[test]
fn a_tail_shorter_than_a_sector_is_hidden_and_kept() {
    let mut bytes = noise(3, 1024 + 100);
    let disk = Disk::new(&bytes);
    let _server = disk.serve(Protocol::VhostUser);
    let (blkio, mut queues) = connect(&disk, 1);
    assert_eq!(blkio.get_u64("capacity").unwrap(), 1024);
    queues[0].write(512, &[7; 512], 0);
    queues[0].write(1024, &[7; 512], 0);
    assert_eq!(queues[0].finish(2), [0, -5]);
    queues[0].flush();
    bytes[512..1024].fill(7);
    assert_same(&disk.committed(), &bytes);
}

#[test]
fn qemu_boots_from_the_export_and_its_firmware_writes_to_it() {
    #[rustfmt::skip]
    let code = [
        0x31, 0xc0,       // xor ax, ax
        0x8e, 0xc0,       // mov es, ax
        0xb8, 0x01, 0x03, // mov ax, 0x0301: write one sector
        0xb9, 0x02, 0x00, // mov cx, 2: the second
        0xb6, 0x00,       // mov dh, 0: of the boot disk, which is in dl
        0xbb, 0x00, 0x7c, // mov bx, 0x7c00: from this code
        0xcd, 0x13,       // int 0x13
        0xb0, 0x15,       // mov al, 21
        0xe6, 0xf4,       // out 0xf4, al: QEMU exits with 2 * 21 + 1
    ];
    let mut sector = [0; 512];
    sector[..code.len()].copy_from_slice(&code);
    sector[510..].copy_from_slice(&[0x55, 0xaa]);
    let disk = Disk::grown(&sector, 16 << 20);
    let _server = disk.serve(Protocol::VhostUser);
    let machine = "-nodefaults -display none -no-reboot -boot reboot-timeout=0 -accel tcg -smp 2 -m 32 \
                   -object memory-backend-memfd,id=ram,size=32M,share=on -machine q35,memory-backend=ram \
                   -device isa-debug-exit,iobase=0xf4 -device vhost-user-blk-pci,chardev=disk -chardev";
    let mut qemu = Command::new("timeout");
    qemu.args([&PATIENCE.as_secs().to_string(), "qemu-system-x86_64"]).args(machine.split(' '));
    let output = qemu.arg(format!("socket,id=disk,path={}", disk.socket())).output().unwrap();
    assert_eq!(output.status.code(), Some(43), "{output:?}");
    // The firmware declines flushes, so its write must be durable without one.
    assert_eq!(disk.committed()[512..1024], sector);
}
