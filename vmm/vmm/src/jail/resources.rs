//! The limits that any process can put on itself. They pass to its child.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Limits;
use crate::error::{Context, Result};

/// The most that a thread's stack takes.
const STACK_BYTES: u64 = 8 << 20;
/// Those of the devices, of a capture and of QEMU's own. The disk's workers fit in what the others leave.
const OTHER_THREADS: u64 = 12;

/// Lets the host's other work go first, and has this process killed first when memory runs out.
pub(crate) fn yield_to_host(limits: &Limits) -> Result<()> {
    rustix::process::nice(limits.nice.into()).context("lowering the priority")?;
    if let Err(error) = std::fs::write("/proc/self/oom_score_adj", "1000") {
        eprintln!("rewarm-vm: a host that runs out of memory may end its other processes first: {error}");
    }
    // A dump would put all of the guest's memory on the host's disk.
    lower(Resource::Core, 0)?;
    lower(Resource::Stack, STACK_BYTES)
}

/// Bounds private, writable memory. The kernel counts what is mapped, touched or not, so the bound includes
/// the stacks, and `reserved_bytes` for what the engine maps whole.
pub(crate) fn limit_memory(limits: &Limits, cpus: u8, reserved_bytes: u64) -> Result<()> {
    let stacks = (u64::from(cpus) + OTHER_THREADS) * STACK_BYTES;
    lower(Resource::Data, limits.memory_overhead.0.saturating_add(stacks + reserved_bytes))
}

/// A lower limit that the operator has set stays.
fn lower(resource: Resource, to: u64) -> Result<()> {
    let to = Some(getrlimit(resource).current.map_or(to, |current| current.min(to)));
    setrlimit(resource, Rlimit { current: to, maximum: to }).context("setting a resource limit")
}
