//! An edge-triggered interrupt line.

use std::sync::Arc;

use kvm_ioctls::VmFd;

/// Raised by ioctl, which delivers at once. An irqfd on an I/O APIC pin goes through a work queue, and
/// takes time to register at every restore.
pub(super) struct Interrupt {
    vm: Arc<VmFd>,
    line: u32,
}

impl Interrupt {
    pub(super) fn new(vm: &Arc<VmFd>, line: u32) -> Self {
        Self { vm: Arc::clone(vm), line }
    }
}

impl vm_superio::Trigger for Interrupt {
    type E = kvm_ioctls::Error;

    fn trigger(&self) -> Result<(), Self::E> {
        self.vm.set_irq_line(self.line, true)?;
        self.vm.set_irq_line(self.line, false)
    }
}
