//! Whether a running VM's process is confined, as the kernel reports it.

use std::fs;

use anyhow::{Context, Result, ensure};
use rewarm_machine::{Machine, Snapshot};

use super::guest::{TinyGuest, probe};
use crate::commands::doctor::host::field;

/// What the `status` of every thread must say.
const CONFINED: [(&str, &str); 3] = [("Seccomp", "2"), ("NoNewPrivs", "1"), ("CapEff", "0000000000000000")];

/// Restores a VM, looks at it, and returns it.
pub(super) async fn check(guest: &TinyGuest, image: &Snapshot) -> Result<(Machine, String)> {
    let machine = guest.host.restore(image, guest.launch.clone()).await?;
    probe(&machine, &[]).await?;
    let mut threads = 0;
    for thread in fs::read_dir(format!("/proc/{}/task", machine.pid())).context("listing the VM's threads")? {
        let status =
            fs::read_to_string(thread?.path().join("status")).context("reading a thread's status")?;
        for (key, expected) in CONFINED {
            let found = field(&status, key, ':').unwrap_or("nothing");
            ensure!(found == expected, "a thread of the VM has {found} for {key}, not {expected}");
        }
        threads += 1;
    }
    // The process says so in its log if its rules were not put in force.
    let log = rewarm_vmm::Vm::log(&guest.host.directory(machine.id()))?;
    let has_rules = !log.contains("no Landlock");
    ensure!(
        has_rules == rewarm_vmm::has_landlock(),
        "this kernel has Landlock, and the VM's process could not use it"
    );
    let files = if has_rules { "Landlock" } else { "no Landlock" };
    Ok((machine, format!("{threads} threads with a seccomp filter, no privileges and {files}")))
}
