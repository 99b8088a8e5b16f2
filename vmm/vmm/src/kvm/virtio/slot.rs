//! A virtio device in the machine: its address, its interrupt and the thread that serves it.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvm_ioctls::{IoEventAddress, NoDatamatch, VmFd};
use rustix::event::{PollFd, PollFlags};
use virtio_bindings::virtio_mmio::{VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_QUEUE_NOTIFY};
use vm_superio::Trigger;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::transport::{Pass, State, Transport};
use super::{Device, Fault, RegisterPages};
use crate::engine::{end, end_for_guest};
use crate::error::{Context, Error, Result};
use crate::kvm::interrupt::Interrupt;
use crate::kvm::layout;
use crate::kvm::memory::Memory;

/// The slots of the disk, the console and the network. The others interrupt too seldom to repay a registration.
const BUSY_SLOTS: u32 = 3;

/// How a slot is tied to KVM, whichever device it gets.
pub(in crate::kvm) struct Wiring {
    number: u32,
    registers: RegisterPages,
    /// KVM signals it when the guest notifies any queue. One serves them all, since each registration
    /// adds to a restore.
    kick: EventFd,
    interrupt: Interrupt,
}

impl Wiring {
    /// Those of all slots.
    pub(in crate::kvm) fn all(vm: &Arc<VmFd>, registers: &RegisterPages) -> Result<Vec<Self>> {
        let event = || EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK).context("creating an event");
        let signal_on_write = |event: &EventFd, address: u32| {
            vm.register_ioevent(event, &IoEventAddress::Mmio(address.into()), NoDatamatch)
                .context("wiring a device")
        };
        // Nobody reads this. KVM keeps it, and so need not return to this process for each acknowledgement.
        let acknowledged = event()?;
        let wire = |number| {
            let (address, irq) = layout::virtio_slot(number);
            let kick = event()?;
            signal_on_write(&kick, address + VIRTIO_MMIO_QUEUE_NOTIFY)?;
            if number < BUSY_SLOTS {
                signal_on_write(&acknowledged, address + VIRTIO_MMIO_INTERRUPT_ACK)?;
            }
            Ok(Self { number, registers: registers.clone(), kick, interrupt: Interrupt::new(vm, irq) })
        };
        (0..layout::VIRTIO_DEVICES).map(wire).collect()
    }
}

pub(in crate::kvm) struct Slot {
    name: &'static str,
    /// Held for a whole pass, interrupt included, so whoever gets it finds no thread at work on guest memory.
    transport: Mutex<Transport>,
    paused: AtomicBool,
    wiring: Wiring,
}

impl Slot {
    pub(in crate::kvm) fn new(
        wiring: Wiring,
        memory: &Memory,
        device: Box<dyn Device>,
        saved: Option<&State>,
    ) -> Result<Arc<Self>> {
        let mut transport = Transport::new(device, memory).context("creating a device")?;
        let name = transport.description().name;
        if let Some(saved) = saved {
            transport.load(saved).map_err(|fault| Error::State(format!("{name}: {fault}")))?;
        }
        wiring.registers.show(wiring.number, &transport);
        Ok(Arc::new(Self { name, transport: Mutex::new(transport), paused: AtomicBool::new(false), wiring }))
    }

    /// The thread calls `first` before it serves the device.
    pub(in crate::kvm) fn start(self: &Arc<Self>, first: impl FnOnce() + Send + 'static) -> Result<()> {
        let slot = Arc::clone(self);
        std::thread::Builder::new()
            .name(self.name.to_owned())
            .spawn(move || {
                first();
                slot.serve()
            })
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

    pub(in crate::kvm) fn write(&self, offset: u32, data: &[u8]) {
        let Ok(value) = data.try_into().map(u32::from_le_bytes) else { return };
        // An interrupt's handler must not wait for a pass.
        if offset != VIRTIO_MMIO_INTERRUPT_ACK {
            let mut transport = self.transport();
            transport.write(offset, value).unwrap_or_else(|fault| self.fail(&fault));
            self.wiring.registers.show(self.wiring.number, &transport);
            self.wake();
        }
    }

    /// Begins with a pass, since a kick from just before a snapshot is not in it.
    fn serve(&self) {
        let backend = self.transport().description().backend.clone();
        // SAFETY: `self` owns the descriptor and outlives the borrow.
        let kick = unsafe { BorrowedFd::borrow_raw(self.wiring.kick.as_raw_fd()) };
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
                _ = self.wiring.kick.read();
            }
        }
    }

    fn pass(&self) -> Result<Pass, Fault> {
        let mut transport = self.transport();
        let pass = if self.paused.load(Ordering::SeqCst) { Pass::IDLE } else { transport.process()? };
        if pass.interrupt {
            self.wiring
                .interrupt
                .trigger()
                .unwrap_or_else(|error| end(format_args!("{}: {error}", self.name)));
        }
        Ok(pass)
    }

    fn wake(&self) {
        // Only a full counter makes this fail, and that wakes the thread too.
        _ = self.wiring.kick.write(1);
    }

    fn fail(&self, fault: &Fault) -> ! {
        end_for_guest(format_args!("the guest misused {}: {fault}", self.name))
    }

    fn transport(&self) -> MutexGuard<'_, Transport> {
        self.transport.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
