//! What this host's kernel can do for a VM beyond running it. Each is tried, since distributions backport features.

use kvm_bindings::KVM_CAP_PRE_FAULT_MEMORY;

use crate::error::Result;
use crate::kvm;
use crate::pages::{Protection, Userfault};

/// Whether the jail can keep a VM's process from its user's files.
pub fn has_landlock() -> bool {
    const ASK_FOR_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory and creates nothing.
    unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0_usize, ASK_FOR_VERSION) > 0
    }
}

/// Whether the kernel can tell which pages were written since the last snapshot, and which a restore touches first.
pub fn tracks_writes() -> bool {
    Protection::new().is_ok()
}

/// Whether this user may answer KVM's page faults, which [`Start::RestoreLazily`](crate::Start::RestoreLazily) needs.
pub fn restores_lazily() -> bool {
    Userfault::privileged().is_ok()
}

/// What this host's KVM can do.
#[derive(Clone, Copy, Debug)]
pub struct KvmAbilities {
    /// A restore's first pages can be mapped before the guest runs.
    pub maps_ahead: bool,
    /// A snapshot from a host with another clock rate can resume.
    pub scales_tsc: bool,
    /// A guest can be given VT-x or AMD-V.
    pub nests: bool,
}

impl KvmAbilities {
    /// Asks KVM.
    pub fn detect() -> Result<Self> {
        let kvm = kvm::host::open()?;
        Ok(Self {
            maps_ahead: kvm.check_extension_raw(KVM_CAP_PRE_FAULT_MEMORY.into()) > 0,
            scales_tsc: kvm::host::scales_tsc(&kvm),
            nests: kvm::host::Cpu::ask(&kvm)?.supported.has_nesting(),
        })
    }
}
