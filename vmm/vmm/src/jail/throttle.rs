//! Capping a VM's CPU time without a cgroup: the guest is held still for as long as it is over its share.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process};
use rustix::thread::Timespec;

use crate::error::{Context, Result};

/// The guest runs or stands still for this long at a time.
const SLICE: Duration = Duration::from_millis(20);
/// An idle VM saves up its share of this long, so that a restore or a short command runs at full speed.
const SAVED_SECONDS: f64 = 1.0;

/// The CPU time that a VM has in hand.
struct Budget {
    cpus: f64,
    seconds: f64,
}

impl Budget {
    fn new(cpus: f64) -> Self {
        Self { cpus, seconds: cpus * SAVED_SECONDS }
    }

    /// Returns whether the VM, which `used` that much in the time `elapsed`, is over its share.
    fn spend(&mut self, used: Duration, elapsed: Duration) -> bool {
        let left = self.seconds + self.cpus * elapsed.as_secs_f64() - used.as_secs_f64();
        self.seconds = left.min(self.cpus * SAVED_SECONDS);
        self.seconds < 0.0
    }
}

/// The threads of this process that run vCPUs.
#[derive(Clone, Default)]
pub(crate) struct Threads(Arc<Mutex<Vec<Pid>>>);

impl Threads {
    /// Adds the calling thread, which lasts as long as the process.
    pub(crate) fn add_current(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(rustix::thread::gettid());
    }

    /// Holds these threads whenever the whole process has used more than `cpus` cores. They sleep in the
    /// handler of a signal. The signal that pauses a vCPU cuts that sleep short.
    pub(crate) fn throttle(self, cpus: f64) -> Result<()> {
        extern "C" fn sleep(_: libc::c_int) {
            _ = rustix::thread::nanosleep(&Timespec { tv_sec: 0, tv_nsec: SLICE.subsec_nanos().into() });
        }
        // SAFETY: the handler makes one system call, and leaves `errno` alone. Signals of this kind do not queue.
        unsafe { libc::signal(libc::SIGXCPU, sleep as *const () as libc::sighandler_t) };
        let own = getpid().as_raw_pid();
        throttle(cpus, None, move |is_over| {
            for thread in self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().filter(|_| is_over) {
                // SAFETY: the signal has a handler.
                unsafe { libc::syscall(libc::SYS_tgkill, own, thread.as_raw_pid(), libc::SIGXCPU) };
            }
        })
    }
}

/// Stops `child` whenever it and this process together have used more than `cpus` cores.
pub(crate) fn throttle_child(child: Pid, cpus: f64) -> Result<()> {
    let mut is_stopped = false;
    throttle(cpus, Some(child), move |is_over| {
        if std::mem::replace(&mut is_stopped, is_over) != is_over {
            _ = kill_process(child, if is_over { Signal::STOP } else { Signal::CONT });
        }
    })
}

/// Tells `hold` before each slice whether the VM is over its share.
fn throttle(cpus: f64, child: Option<Pid>, mut hold: impl FnMut(bool) + Send + 'static) -> Result<()> {
    let sample = move || (cpu_time(getpid()) + child.map_or(Duration::ZERO, cpu_time), Instant::now());
    let watch = move || {
        let (mut budget, mut last) = (Budget::new(cpus), sample());
        loop {
            thread::sleep(SLICE);
            let now = sample();
            hold(budget.spend(now.0.saturating_sub(last.0), now.1 - last.1));
            last = now;
        }
    };
    thread::Builder::new().name("throttle".to_owned()).spawn(watch).map(drop).context("capping the CPU time")
}

/// Zero for a process that has ended.
fn cpu_time(process: Pid) -> Duration {
    // What `clock_getcpuclockid` returns.
    let clock = !process.as_raw_pid() << 3 | 2;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::from_secs(time.tv_sec.cast_unsigned()) + Duration::from_nanos(time.tv_nsec.cast_unsigned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The slices in which a guest that wants `busy` cores runs, out of `slices`.
    fn slices_run(budget: &mut Budget, busy: u32, slices: u32) -> u32 {
        let mut is_over = false;
        (0..slices).fold(0, |run, _| {
            let runs = u32::from(!is_over);
            is_over = budget.spend(SLICE * busy * runs, SLICE);
            run + runs
        })
    }

    #[test]
    fn a_busy_guest_gets_its_share_and_idling_saves_up_one_second_of_it() {
        assert_eq!(slices_run(&mut Budget::new(2.0), 2, 10_000), 10_000);
        let mut budget = Budget::new(0.5);
        assert_eq!(slices_run(&mut budget, 0, 10_000), 10_000);
        // An eighth of the slices, and the half second that was saved.
        assert!((1_255..=1_258).contains(&slices_run(&mut budget, 4, 10_000)));
    }
}
