//! What a VM is made of.

use std::fmt;
use std::fs::File;

use rewarm_blockstore::{Flushes, Reader};
use serde::{Deserialize, Serialize};

use crate::{Limits, Platform};

/// The largest IP packet that any engine's network device carries. See [`Engine::mtu`].
pub const MAX_MTU: u16 = 65_520;

/// Every VM has this address, since each has a link of its own.
pub(crate) const GUEST_MAC: [u8; 6] = [0x02, 0x72, 0x77, 0x00, 0x00, 0x02];

/// Kernel arguments for both engines.
///
/// - A panic or a reboot ends the VM.
/// - Huge pages are on request only: the first touch of one would copy 512 pages out of the snapshot.
/// - The watchdogs would wake idle guests, and take a restore on a busy host for a faulty clock.
/// - The scheduler's extras lengthen the way to a first command.
/// - The kernel patches its own code as it boots, and the guest init starts the other CPUs after that. Each patch
///   would interrupt them all, and QEMU 7.2, also beneath KVM, can keep a stale translation of such code.
pub(crate) const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 reboot=t pci=off \
    i8042.nokbd i8042.noaux no_timer_check cryptomgr.notests nowatchdog audit=0 lsm=landlock,yama \
    init_on_alloc=0 transparent_hugepage=madvise psi=0 noautogroup tsc=nowatchdog maxcpus=1 noreplace-smp";

/// What runs a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// This crate's own VMM, on hardware virtualization.
    Kvm,
    /// QEMU's emulator.
    Qemu,
}

impl Engine {
    /// The largest IP packet that its network device carries.
    pub const fn mtu(self) -> u16 {
        match self {
            Self::Kvm => MAX_MTU,
            Self::Qemu => 16_000,
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Kvm => "kvm",
            Self::Qemu => "qemu",
        })
    }
}

/// A guest's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// The number of vCPUs.
    pub cpus: u8,
    /// The size of memory, a multiple of 2 MiB.
    pub memory_bytes: u64,
}

/// A guest's one disk: a private overlay on a stored manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disk {
    /// The disk's size, at least that of its base.
    pub bytes: u64,
    /// Whether the guest's flushes reach the host's disk.
    pub flushes: Flushes,
}

/// Everything about a VM but the files that it starts from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    /// The engine, as found on this host.
    pub platform: Platform,
    /// The guest's size.
    pub machine: Machine,
    /// The guest's disk.
    pub disk: Disk,
    /// What it may take of the host.
    pub limits: Limits,
    /// Makes a restored VM note the pages that it touches, which slows it down.
    pub record_working_set: bool,
}

/// How a VM begins.
#[derive(Debug)]
pub enum Start {
    /// Boots Linux.
    Boot {
        /// Zeros, as many as the guest has memory. It is mapped shared, so once the VM is paused this
        /// file is its memory snapshot.
        memory: File,
        /// An ELF kernel with a PVH entry point.
        kernel: File,
        /// A cpio archive.
        initramfs: File,
    },
    /// Goes on from a snapshot.
    Restore {
        /// A flat memory. It is mapped privately and never written.
        memory: File,
        /// What [`Vm::save`](crate::Vm::save) wrote.
        state: File,
        /// What [`Vm::save_working_set`](crate::Vm::save_working_set) wrote. Those pages are mapped ahead.
        working_set: Option<File>,
        /// A [`Delta`](rewarm_blockstore::Delta) from `memory` to the memory of the snapshot.
        stored: Option<File>,
        /// For a fork, its parent's [`Capture::memory`](crate::Capture::memory), which goes on top of that. The
        /// VM's directory then holds a [branch](rewarm_blockstore::Overlay::branch) of the parent's overlay.
        captured: Option<File>,
    },
    /// Goes on from a snapshot whose memory has no flat file yet, on `kvm` and where [that is
    /// permitted](crate::restores_lazily). Pages are read from the store as they are touched, until
    /// [`Vm::map_memory`](crate::Vm::map_memory).
    RestoreLazily {
        /// The stored memory. All of it must be [on this host](rewarm_blockstore::Reader::is_local).
        memory: Box<Reader>,
        /// What [`Vm::save`](crate::Vm::save) wrote.
        state: File,
        /// What [`Vm::save_working_set`](crate::Vm::save_working_set) wrote. Those pages are read first.
        working_set: Option<File>,
    },
}
