//! A virtio device in the machine: its address, its interrupt and the thread that serves it.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvm_ioctls::{IoEventAddress, NoDatamatch, VmFd};
use rustix::event::{PollFd, PollFlags};
use virtio_bindings::virtio_mmio::{
    VIRTIO_MMIO_INT_VRING, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INTERRUPT_STATUS, VIRTIO_MMIO_QUEUE_NOTIFY,
};
use vm_superio::Trigger;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::transport::{Pass, State, Transport};
use super::{Device, Fault};
use crate::engine::end;
use crate::error::{Context, Error, Result};
use crate::kvm::interrupt::Interrupt;
use crate::kvm::layout;
use crate::kvm::memory::Memory;

pub(in crate::kvm) struct Slot {
    name: &'static str,
    /// Held for a whole pass, interrupt included, so whoever gets it has no request in flight.
    transport: Mutex<Transport>,
    paused: AtomicBool,
    /// KVM signals it when the guest notifies any queue. One serves them all, since each registration
    /// adds to a restore.
    kick: EventFd,
    interrupt: Interrupt,
}

impl Slot {
    pub(in crate::kvm) fn new(
        vm: &Arc<VmFd>,
        slot: u32,
        memory: &Memory,
        device: Box<dyn Device>,
        saved: Option<&State>,
    ) -> Result<Arc<Self>> {
        let mut transport = Transport::new(device, memory).context("creating a device")?;
        let name = transport.description().name;
        if let Some(saved) = saved {
            transport.load(saved).map_err(|fault| Error::State(format!("{name}: {fault}")))?;
        }
        let (address, irq) = layout::virtio_slot(slot);
        let kick = EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK).context(name)?;
        let notify = IoEventAddress::Mmio((address + VIRTIO_MMIO_QUEUE_NOTIFY).into());
        vm.register_ioevent(&kick, &notify, NoDatamatch).context(name)?;
        let (transport, paused) = (Mutex::new(transport), AtomicBool::new(false));
        Ok(Arc::new(Self { name, transport, paused, kick, interrupt: Interrupt::new(vm, irq) }))
    }

    pub(in crate::kvm) fn start(self: &Arc<Self>) -> Result<()> {
        let slot = Arc::clone(self);
        std::thread::Builder::new()
            .name(self.name.to_owned())
            .spawn(move || slot.serve())
            .context(self.name)?;
        Ok(())
    }

    /// Pausing returns once the pass in progress has ended.
    pub(in crate::kvm) fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Ordering::SeqCst);
        drop(self.transport());
        self.wake();
    }

    pub(in crate::kvm) fn save(&self) -> State {
        self.transport().save()
    }

    /// The configuration never changes, so every interrupt is about a queue and there is nothing to
    /// acknowledge. The guest's handler therefore never waits for a pass.
    pub(in crate::kvm) fn read(&self, offset: u32, data: &mut [u8]) {
        match <&mut [u8; 4]>::try_from(&mut *data) {
            Ok(word) if offset == VIRTIO_MMIO_INTERRUPT_STATUS => *word = VIRTIO_MMIO_INT_VRING.to_le_bytes(),
            _ => self.transport().read(offset, data),
        }
    }

    pub(in crate::kvm) fn write(&self, offset: u32, data: &[u8]) {
        if let (Ok(word), false) = (data.try_into(), offset == VIRTIO_MMIO_INTERRUPT_ACK) {
            self.transport()
                .write(offset, u32::from_le_bytes(word))
                .unwrap_or_else(|fault| self.fail(&fault));
            self.wake();
        }
    }

    /// Begins with a pass, since a kick from just before a snapshot is not in it.
    fn serve(&self) {
        let backend = self.transport().description().backend.clone();
        // SAFETY: `self` owns the descriptor and outlives the borrow.
        let kick = unsafe { BorrowedFd::borrow_raw(self.kick.as_raw_fd()) };
        loop {
            let pass = self.pass().unwrap_or_else(|fault| self.fail(&fault));
            if !pass.again {
                let mut waits = vec![PollFd::new(&kick, PollFlags::IN)];
                waits.extend(
                    backend
                        .iter()
                        .filter(|_| !pass.wait_for.is_empty())
                        .map(|fd| PollFd::new(fd, pass.wait_for)),
                );
                _ = rustix::event::poll(&mut waits, None);
                _ = self.kick.read();
            }
        }
    }

    fn pass(&self) -> Result<Pass, Fault> {
        let mut transport = self.transport();
        let pass = if self.paused.load(Ordering::SeqCst) { Pass::IDLE } else { transport.process()? };
        if pass.interrupt {
            self.interrupt.trigger().unwrap_or_else(|error| end(format_args!("{}: {error}", self.name)));
        }
        Ok(pass)
    }

    fn wake(&self) {
        // Only a full counter makes this fail, and that wakes the thread too.
        _ = self.kick.write(1);
    }

    fn fail(&self, fault: &Fault) -> ! {
        end(format_args!("the guest misused {}: {fault}", self.name))
    }

    fn transport(&self) -> MutexGuard<'_, Transport> {
        self.transport.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
