//! The part of a machine that is the same for every guest, and so can be made before a guest is asked for.

use std::sync::Arc;

use kvm_ioctls::{Kvm, VmFd};

use super::layout;
use super::memory::{self, Memory};
use super::virtio::{RegisterPages, Wiring};
use crate::error::{Context, Result};

/// A KVM VM with its interrupt controllers, and no vCPU.
pub(crate) struct Blank {
    pub(super) kvm: Kvm,
    pub(super) vm: Arc<VmFd>,
    pub(super) wirings: Vec<Wiring>,
}

impl Blank {
    /// Makes one that gets its memory later.
    pub(crate) fn ahead() -> Result<Self> {
        Self::new(Kvm::new().context("opening /dev/kvm")?, None)
    }

    pub(super) fn new(kvm: Kvm, memory: Option<&Memory>) -> Result<Self> {
        let vm = Arc::new(kvm.create_vm().context("creating the VM")?);
        // Memory comes first. Creating the interrupt controllers starts a grace period in the kernel,
        // and a change of memory slots straight after that would wait for it.
        let registers = RegisterPages::new(&vm)?;
        memory.map(|memory| memory::register(&vm, memory)).transpose()?;
        vm.set_tss_address(layout::TASK_STATE).context("placing the task state segment")?;
        vm.create_irq_chip().context("creating the interrupt controllers")?;
        let wirings = Wiring::all(&vm, &registers)?;
        Ok(Self { kvm, vm, wirings })
    }
}
