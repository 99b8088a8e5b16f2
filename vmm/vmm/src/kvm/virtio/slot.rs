//! A virtio device in the machine: its address, its interrupt and the thread that serves it.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvm_ioctls::{IoEventAddress, NoDatamatch, VmFd};
use rustix::event::{PollFd, PollFlags};
use virtio_bindings::virtio_mmio::{
    VIRTIO_MMIO_INT_VRING, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INTERRUPT_STATUS, VIRTIO_MMIO_QUEUE_NOTIFY,
    VIRTIO_MMIO_STATUS,
};
use vm_superio::Trigger;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::transport::{Pass, State, Transport};
use super::{Device, Fault};
use crate::engine::{end, end_for_guest};
use crate::error::{Context, Error, Result};
use crate::kvm::interrupt::Interrupt;
use crate::kvm::layout;
use crate::kvm::memory::Memory;

pub(in crate::kvm) struct Slot {
    name: &'static str,
    /// Held for a whole pass, interrupt included, so whoever gets it has no request in flight.
    transport: Mutex<Transport>,
    paused: AtomicBool,
    /// Whether the guest has yet to acknowledge an interrupt. Its handler reads this and never waits for a pass.
    has_interrupted: AtomicBool,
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
        // A snapshot does not say. One that is spurious costs the guest a look at its queues.
        let has_interrupted = AtomicBool::new(saved.is_some());
        Ok(Arc::new(Self {
            name,
            transport,
            paused,
            has_interrupted,
            kick,
            interrupt: Interrupt::new(vm, irq),
        }))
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

    /// The configuration never changes, so every interrupt is about a queue.
    pub(in crate::kvm) fn read(&self, offset: u32, data: &mut [u8]) {
        match <&mut [u8; 4]>::try_from(&mut *data) {
            Ok(word) if offset == VIRTIO_MMIO_INTERRUPT_STATUS => {
                let has_interrupted = self.has_interrupted.load(Ordering::SeqCst);
                *word = if has_interrupted { VIRTIO_MMIO_INT_VRING } else { 0 }.to_le_bytes();
            }
            _ => self.transport().read(offset, data),
        }
    }

    pub(in crate::kvm) fn write(&self, offset: u32, data: &[u8]) {
        let Ok(value) = data.try_into().map(u32::from_le_bytes) else { return };
        if offset == VIRTIO_MMIO_INTERRUPT_ACK {
            // A driver looks at its queues after this, so it also finds what the device used since its read.
            self.has_interrupted.fetch_and(value & VIRTIO_MMIO_INT_VRING == 0, Ordering::SeqCst);
            return;
        }
        self.transport().write(offset, value).unwrap_or_else(|fault| self.fail(&fault));
        if (offset, value) == (VIRTIO_MMIO_STATUS, 0) {
            self.has_interrupted.store(false, Ordering::SeqCst);
        }
        self.wake();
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
            self.has_interrupted.store(true, Ordering::SeqCst);
            self.interrupt.trigger().unwrap_or_else(|error| end(format_args!("{}: {error}", self.name)));
        }
        Ok(pass)
    }

    fn wake(&self) {
        // Only a full counter makes this fail, and that wakes the thread too.
        _ = self.kick.write(1);
    }

    fn fail(&self, fault: &Fault) -> ! {
        end_for_guest(format_args!("the guest misused {}: {fault}", self.name))
    }

    fn transport(&self) -> MutexGuard<'_, Transport> {
        self.transport.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
