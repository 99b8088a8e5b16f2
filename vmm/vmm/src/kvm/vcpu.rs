//! The threads that run vCPUs, and stopping them.

use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kvm_bindings::KVM_INTERNAL_ERROR_DELIVERY_EV;
use kvm_ioctls::{VcpuExit, VcpuFd};
use vmm_sys_util::signal::{SIGRTMIN, register_signal_handler};

use super::bus::Bus;
use crate::engine::{end, end_for_guest};
use crate::error::{Context, Result};

pub(super) struct Vcpu {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

struct Shared {
    /// The thread holds this for as long as it runs the guest, so whoever gets it has a still vCPU.
    fd: Mutex<VcpuFd>,
    paused: AtomicBool,
}

/// Makes the signal that [`Vcpu::wait_until_paused`] sends do nothing but interrupt `KVM_RUN`.
pub(super) fn install_kick_handler() -> Result<()> {
    extern "C" fn ignore(_: libc::c_int, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}
    register_signal_handler(SIGRTMIN(), ignore).context("installing a signal handler")
}

impl Vcpu {
    /// The thread calls `first` before it enters the guest.
    pub(super) fn spawn(
        fd: VcpuFd,
        bus: Arc<Bus>,
        first: impl FnOnce(&VcpuFd) + Send + 'static,
    ) -> Result<Self> {
        let shared = Arc::new(Shared { fd: Mutex::new(fd), paused: AtomicBool::new(false) });
        let run = {
            let shared = Arc::clone(&shared);
            move || {
                first(&shared.fd());
                shared.run(&bus)
            }
        };
        let thread = thread::Builder::new().name("vcpu".to_owned()).spawn(run).context("starting a vCPU")?;
        Ok(Self { shared, thread })
    }

    pub(super) fn request_pause(&self) {
        self.shared.paused.store(true, Ordering::SeqCst);
    }

    /// A signal that lands just before `KVM_RUN` is lost, so it is repeated.
    pub(super) fn wait_until_paused(&self) -> MutexGuard<'_, VcpuFd> {
        loop {
            if let Ok(fd) = self.shared.fd.try_lock() {
                return fd;
            }
            // SAFETY: the handle keeps the thread's id valid, and the signal has a handler.
            unsafe { libc::pthread_kill(self.thread.as_pthread_t(), SIGRTMIN()) };
            thread::sleep(Duration::from_micros(100));
        }
    }

    pub(super) fn resume(&self) {
        self.shared.paused.store(false, Ordering::SeqCst);
        self.thread.thread().unpark();
    }
}

impl Shared {
    fn fd(&self) -> MutexGuard<'_, VcpuFd> {
        self.fd.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, bus: &Bus) {
        loop {
            let mut fd = self.fd();
            while !self.paused.load(Ordering::SeqCst) {
                step(&mut fd, bus);
            }
            // An I/O instruction completes only on the next entry, and until then its state cannot be saved.
            fd.set_kvm_immediate_exit(1);
            while step(&mut fd, bus) {}
            fd.set_kvm_immediate_exit(0);
            drop(fd);
            while self.paused.load(Ordering::SeqCst) {
                thread::park();
            }
        }
    }
}

/// Ends the VM, unless KVM has only mistaken an old event for one that it was delivering.
///
/// KVM refuses a write to a device during such a delivery. On AMD, newer kernels look at the event's type and not at
/// whether it is valid, and a hypervisor below this host may leave the type of the last exception there. The write has
/// not happened, and is made when the guest runs again.
fn go_on_after_internal_error(fd: &mut VcpuFd) {
    // SAFETY: KVM fills in this member of the union for this exit.
    let kind = unsafe { fd.get_kvm_run().__bindgen_anon_1.internal.suberror };
    let is_delivering_nothing = fd.get_vcpu_events().is_ok_and(|events| {
        [events.exception.injected, events.interrupt.injected, events.nmi.injected] == [0; 3]
    });
    if kind != KVM_INTERNAL_ERROR_DELIVERY_EV || !is_delivering_nothing {
        end_for_guest(format_args!("KVM cannot go on running the guest: internal error {kind}"))
    }
}

/// Runs the guest until it needs this process. Returns false if it was interrupted instead.
fn step(fd: &mut VcpuFd, bus: &Bus) -> bool {
    match fd.run() {
        Ok(VcpuExit::IoIn(port, data)) => bus.read_port(port, data),
        Ok(VcpuExit::IoOut(port, data)) => bus.write_port(port, data),
        // The devices' registers are read as memory, so nothing is attached here.
        Ok(VcpuExit::MmioRead(_, data)) => data.fill(0xff),
        Ok(VcpuExit::MmioWrite(address, data)) => bus.write_memory(address, data),
        Ok(VcpuExit::Shutdown | VcpuExit::SystemEvent(..)) => {
            end_for_guest("the guest panicked, rebooted or powered off")
        }
        Ok(VcpuExit::InternalError) => go_on_after_internal_error(fd),
        Ok(exit) => end_for_guest(format_args!("KVM cannot go on running the guest: {exit:?}")),
        Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => return false,
        Err(error) if error.errno() == libc::EINVAL => {
            end_for_guest("KVM refuses to run a vCPU in its state")
        }
        Err(error) => end(format_args!("running a vCPU: {error}")),
    }
    true
}
