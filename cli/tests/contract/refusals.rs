//! Snapshots that look fit by their records, and that the engine refuses all the same.
//!
//! No lab has two kinds of CPU, so the tests spoil the copies in `cache/`. The store's own stay whole.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::fixture::built;
use crate::sandbox::{Row, Sandbox, engine};

/// The number of the PAT register as a saved state has it, and the first byte of the value that Linux gives it.
const SAVED_PAT: [u8; 3] = [0xf7, 0x04, 0x86];
/// No memory type has the number 2.
const INVALID_PAT: u8 = 0x82;

/// The cached copy of one part of a snapshot. It may so far be only in this boot's folder.
struct Cached {
    synced: PathBuf,
    of_this_boot: PathBuf,
}

/// The snapshot is at `pointer` in the row's record.
fn cached(sandbox: &Sandbox, row: Row<'_>, pointer: &str, part: &str) -> Cached {
    let record = sandbox.record(row);
    let manifest = record.pointer(pointer).unwrap()[part].as_str().unwrap();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    Cached {
        synced: sandbox.data(&format!("cache/{manifest}.flat")),
        of_this_boot: sandbox.data(&format!("cache/boot-{}/{manifest}.flat", boot.trim())),
    }
}

/// The synced file is looked for first. Other sandboxes may have links to it, so it is not written to.
fn replace(cached: &Cached, content: &[u8], bytes: u64) {
    let new = cached.synced.with_extension("new");
    fs::write(&new, content).unwrap();
    let file = fs::File::options().write(true).open(&new).unwrap();
    file.set_len(bytes).unwrap();
    let owner = fs::metadata(cached.synced.parent().unwrap()).unwrap().uid();
    std::os::unix::fs::fchown(&file, Some(owner), None).unwrap();
    fs::rename(new, &cached.synced).unwrap();
}

/// Returns a part of what the engine says to it.
fn spoil_state(cached: &Cached) -> &'static str {
    let mut state = fs::read(&cached.of_this_boot).unwrap();
    let complaint = if engine() == "kvm" {
        let start = state.windows(3).position(|bytes| bytes == SAVED_PAT).unwrap();
        state[start + 2] = INVALID_PAT;
        "KVM refuses 0x407050600070102 in MSR 0x277"
    } else {
        state[0] ^= 1;
        "QEMU"
    };
    replace(cached, &state, state.len() as u64);
    complaint
}

#[test]
fn an_image_that_is_refused_or_dies_at_once_is_built_again_and_the_command_runs() {
    let sandbox = built();
    let part = |generation: u32, part| {
        cached(&sandbox, Row::Name("app"), &format!("/generations/{}/snapshot", generation - 1), part)
    };
    let complaint = spoil_state(&part(1, "state"));
    sandbox.run("app@1", "true").says(125, &["cannot be resumed here", complaint]);
    sandbox.sh("echo edited >app/code.txt");
    let (stdout, stderr) = sandbox.run("./app", "cat code.txt; redis-cli ping").exits(0);
    assert_eq!(stdout, "edited\nPONG\n");
    assert!(stderr.contains("rebuilding app") && stderr.contains(complaint), "{stderr}");

    // KVM takes this state, and the guest or a device fails at once. QEMU reads memory as it loads a state.
    if engine() == "kvm" {
        sandbox.rewarm(&["shutdown"]).ok();
        replace(&part(2, "memory"), &[], 512 << 20);
        sandbox.run("app", "redis-cli ping").says(0, &["rebuilding app"]);
    }
}

#[test]
fn a_paused_vm_that_is_refused_stays_paused_and_keeps_its_memory_when_it_is_booted() {
    let sandbox = built();
    let id = sandbox.start();
    sandbox.exec(&id, "redis-cli set mine memory; echo file >/root/file").ok();
    sandbox.vm(&["pause", &id]);
    // A fork brings the state into the cache.
    sandbox.vm(&["rm", &sandbox.vm(&["fork", &id])]);
    let state = cached(&sandbox, Row::Vm(&id), "/origin", "state");
    let complaint = spoil_state(&state);
    sandbox.exec(&id, "true").says(125, &[complaint, "vm resume"]);
    assert_eq!(sandbox.state_of(&id), "paused");

    let (_, stderr) = sandbox.rewarm(&["vm", "resume", &id]).exits(0);
    let kept = sandbox.json(&["snapshot", "list"])[0]["id"].as_str().unwrap().to_owned();
    assert!(stderr.contains(complaint) && stderr.contains(&format!("kept as {kept}")), "{stderr}");
    assert_eq!(sandbox.exec(&id, "redis-cli get mine; cat /root/file").ok(), "\nfile\n");

    // Here stands a host that takes it.
    sandbox.delete_cache();
    assert_eq!(sandbox.run(&kept, "redis-cli get mine").ok(), "memory\n");
}
