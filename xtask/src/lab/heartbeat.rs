//! Keeps interrupts coming to the AMD lab's CPUs, so that one that QEMU loses is only late.
//!
//! When it enters a guest for which an interrupt waits, QEMU 7.2 sets a flag without a lock, in the word that also says
//! that the lab's CPU has an interrupt. That one then stays in the APIC until another arrives. If it was the timer's, no
//! timer on that CPU fires meanwhile, and an idle lab stands still for minutes.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

const INTERVAL: Duration = Duration::from_millis(100);

/// CPU 0, which runs no guest, wakes each of `cpus`. Each also keeps a timer of its own, since Linux sends a CPU no
/// second wake-up while one is pending.
pub(super) fn start(cpus: &[usize]) {
    let listeners: Vec<_> =
        cpus.iter().map(|&cpu| repeat_on(cpu, || thread::park_timeout(2 * INTERVAL))).collect();
    repeat_on(0, move || {
        thread::sleep(INTERVAL);
        listeners.iter().for_each(thread::Thread::unpark);
    });
}

fn repeat_on(cpu: usize, step: impl Fn() + Send + 'static) -> thread::Thread {
    let repeat = move || {
        move_to(&[cpu]).expect("the CPU is online");
        loop {
            step();
        }
    };
    thread::spawn(repeat).thread().clone()
}

/// Confines this thread, and all that it starts, to `cpus`.
pub(super) fn move_to(cpus: &[usize]) -> Result<()> {
    let mut usable = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| usable.set(cpu))?;
    Ok(sched_setaffinity(Pid::from_raw(0), &usable)?)
}
