//! Runs a KVM guest inside the guest. It counts in two registers, which must agree when it stops.

use std::io;

use kvm_bindings::{kvm_regs, kvm_userspace_memory_region};
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd};

use super::holder::Signals;
use crate::Context;

const PAGE_BYTES: u64 = 4096;
const MARK: u64 = 0x5eed_c0de;

#[repr(align(4096))]
struct Page([u8; 4096]);

/// In real mode, at address 4096. The [`Signals`] are at address 0.
#[rustfmt::skip]
const PROGRAM: [u8; 17] = [
    0xc6, 0x06, 0x00, 0x00, 0x01, // mov byte [0], 1
    0x66, 0x43,                   // again: inc ebx
    0x66, 0x41,                   // inc ecx
    0x80, 0x3e, 0x01, 0x00, 0x00, // cmp byte [1], 0
    0x74, 0xf5,                   // je again
    0xf4,                         // hlt
];

pub(super) struct InnerGuest(VcpuFd);

impl InnerGuest {
    pub(super) fn new(signals: &'static Signals) -> io::Result<Self> {
        let program = Box::leak(Box::new(Page([0; 4096])));
        program.0[..PROGRAM.len()].copy_from_slice(&PROGRAM);
        let vm = Kvm::new().context("/dev/kvm")?.create_vm().context("creating a VM")?;
        vm.set_tss_address(0xfffb_d000)?;
        let pages = [std::ptr::from_ref(signals) as u64, program.0.as_ptr() as u64];
        for (slot, userspace_addr) in (0..).zip(pages) {
            let guest_phys_addr = u64::from(slot) * PAGE_BYTES;
            let page = kvm_userspace_memory_region {
                slot,
                flags: 0,
                guest_phys_addr,
                memory_size: PAGE_BYTES,
                userspace_addr,
            };
            // SAFETY: both pages are never freed, and the program writes only to an atomic.
            unsafe { vm.set_user_memory_region(page) }?;
        }
        let vcpu = vm.create_vcpu(0)?;
        let mut special = vcpu.get_sregs()?;
        (special.cs.base, special.cs.selector) = (0, 0);
        vcpu.set_sregs(&special)?;
        Ok(Self(vcpu))
    }

    pub(super) fn hold(&mut self) -> io::Result<String> {
        self.0.set_regs(&kvm_regs { rip: PAGE_BYTES, rflags: 2, rax: MARK, ..Default::default() })?;
        loop {
            match self.0.run() {
                Ok(VcpuExit::Hlt) => break,
                Err(error) if error.errno() == libc::EINTR => {}
                other => return Err(io::Error::other(format!("the inner guest stopped with {other:?}"))),
            }
        }
        match self.0.get_regs()? {
            kvm_regs { rax: MARK, rbx, rcx, .. } if rbx == rcx => Ok("a KVM guest".to_owned()),
            registers => {
                Err(io::Error::other(format!("the inner guest's registers have changed: {registers:x?}")))
            }
        }
    }
}
