//! Whatever happens to a client or a guest, it ends with its own VM and no other.

use nix::sys::signal::Signal;

use crate::fixture::built;
use crate::sandbox::{Ran, engine, eventually, signal};

#[test]
fn interrupting_or_killing_the_client_leaves_no_vm() {
    let sandbox = built();
    for (sent, status) in [(Signal::SIGINT, Some(130)), (Signal::SIGKILL, None)] {
        let mut client =
            sandbox.spawn_until_output(&["run", "app", "--", "sh", "-c", "echo ready; exec sleep 999"]);
        assert!(!sandbox.vm_processes().is_empty());
        signal(client.id(), sent);
        assert_eq!(client.wait().unwrap().code(), status);
        sandbox.wait_until_no_vm_is_left();
    }
    assert_eq!(sandbox.json(&["vm", "list"]), serde_json::json!([]));
}

#[test]
fn a_guest_that_panics_is_reported_with_its_console() {
    let sandbox = built();
    let panic = "echo c >/proc/sysrq-trigger";
    sandbox.run("app", panic).says(125, &["the VM stopped", "Kernel panic", "hint:"]);
    let id = sandbox.start();
    sandbox.exec(&id, panic).says(125, &["Kernel panic"]);
    assert_eq!(sandbox.state_of(&id), "stopped");
    sandbox.exec(&id, "true").says(125, &["has stopped", "vm logs"]);
    assert!(sandbox.rewarm(&["vm", "logs", &id]).ok().contains("Kernel panic"));
    sandbox.rewarm(&["vm", "rm", &id]).ok();
    sandbox.wait_until_no_vm_is_left();
}

#[test]
fn malformed_frames_end_that_vm_only() {
    let sandbox = built();
    let (bystander, hostile) = (sandbox.start(), sandbox.start());
    // The port can be opened only once, so this takes the agent's descriptor with pidfd_getfd.
    let script = r#"
import ctypes, os, time
port = next(int(n) for n in os.listdir("/proc/1/fd") if "vport" in os.readlink(f"/proc/1/fd/{n}"))
os.write(ctypes.CDLL(None).syscall(438, os.pidfd_open(1), port, 0), b"\xff\xff\xff\0")
time.sleep(999)"#;
    sandbox
        .rewarm(&["vm", "exec", &hostile, "--", "python3", "-c", script])
        .says(125, &["broke the protocol"]);
    assert_eq!(sandbox.state_of(&hostile), "stopped");
    assert_eq!(sandbox.exec(&bystander, "redis-cli ping").ok(), "PONG\n");
}

#[test]
fn a_damaged_pack_is_an_error_and_never_wrong_memory() {
    let sandbox = built();
    // The packs are links to the fixture's, so each is replaced, not written to.
    let script = r#"cd "$REWARM_DATA_DIR"; rm -r cache; for pack in $(find store/packs -type f); do
        size=$(stat -c %s "$pack"); head -c 4096 "$pack" >cut; truncate -s "$size" cut; mv -f cut "$pack"; done"#;
    sandbox.sh(script);
    sandbox.run("app", "true").says(125, &["pack"]);
    sandbox.wait_until_no_vm_is_left();
}

#[test]
fn many_runs_leave_no_process_descriptor_or_file() {
    let sandbox = built();
    sandbox.run("app", "true").ok();
    let daemon = sandbox.json(&["status"])["pid"].to_string();
    sandbox.wait_until_no_vm_is_left();
    let descriptors = || std::fs::read_dir(format!("/proc/{daemon}/fd")).unwrap().count();
    let children = || sandbox.sh(&format!("cat /proc/{daemon}/task/*/children")).split_whitespace().count();
    let blanks = if crate::sandbox::engine() == "kvm" { 2 } else { 0 };
    eventually("the blank processes are ready", || children() == blanks);
    let before = descriptors();
    for _ in 0..10 {
        Ran(sandbox.rewarm_command(&["run", "app", "--", "true"]).output().unwrap()).ok();
    }
    sandbox.wait_until_no_vm_is_left();
    eventually("the daemon has only what it had before", || children() == blanks && descriptors() <= before);
}

#[test]
fn a_guest_that_forks_without_end_runs_out_of_memory_or_fills_its_disk_goes_on() {
    let sandbox = built();
    let (bystander, id) = (sandbox.start(), &sandbox.start());
    // Each process leaves the session and forks for ever, whether or not its last try worked.
    let script = "use POSIX; $| = 1; while (1) { $pid = fork;
        if (!defined $pid) { print qq(full\\n) unless $said++; sleep 1 } elsif (!$pid) { setsid } }";
    // In the lab, reaching the real limit takes many minutes.
    let limit = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); [ $(cat pids.max) -gt 200 ] && echo 200 >pids.max";
    let start =
        format!("{} && exec perl -e \"$0\"", if crate::sandbox::engine() == "kvm" { limit } else { "true" });
    let bomb = sandbox.rewarm(&["vm", "exec", id, "-d", "--", "sh", "-c", &start, script]).ok();
    let bomb = bomb.trim_end();
    eventually("it can fork no more", || sandbox.ps(id, bomb)["output_bytes"] != 0);
    assert_eq!(sandbox.exec(id, "echo beside").ok(), "beside\n");
    assert_eq!(sandbox.exec(&bystander, "redis-cli ping").ok(), "PONG\n");
    sandbox.rewarm(&["vm", "kill", id, bomb]).ok();
    sandbox.rewarm(&["vm", "attach", id, bomb]).exits(137);
    sandbox.wait_until_no_command_is_left(id);

    sandbox.exec(id, "exec tail /dev/zero").exits(137);
    assert!(sandbox.rewarm(&["vm", "logs", id]).ok().contains("Out of memory"));

    sandbox.exec(id, "echo old >/kept; fallocate -l 1T /full; cat /dev/zero >/rest").says(1, &["No space"]);
    sandbox.sh("head -c 8000000 /dev/zero >big");
    sandbox.rewarm(&["vm", "cp", "big", &format!("{id}:/kept")]).says(1, &["No space"]);
    assert_eq!(sandbox.exec(id, "cat /kept; rm /full").ok(), "old\n");

    // A service that something killed is started again.
    sandbox.exec(id, "kill -9 $(cat /sys/fs/cgroup/workload/service-redis/cgroup.procs)").ok();
    eventually("redis is back", || sandbox.exec(id, "redis-cli ping").0.stdout == b"PONG\n");
}

#[test]
fn a_flood_on_the_channel_harms_that_vm_only() {
    let sandbox = built();
    let (bystander, hostile) = (sandbox.start(), &sandbox.start());
    let flood = &sandbox.detach(hostile, "yes");
    let mut reader = sandbox.rewarm_command(&["vm", "attach", hostile, flood]);
    let mut reader = reader.stdout(std::process::Stdio::null()).spawn().unwrap();
    assert_eq!(sandbox.exec(hostile, "echo heard").ok(), "heard\n");
    assert_eq!(sandbox.exec(&bystander, "redis-cli ping").ok(), "PONG\n");
    sandbox.rewarm(&["vm", "kill", hostile, flood]).ok();
    assert_eq!(reader.wait().unwrap().code(), Some(137));

    // Past the agent and its windows: one frame that never ends, through a copy of the agent's descriptor.
    let script = r#"
($port) = map { /(\d+)$/ } grep { readlink =~ /vport/ } </proc/1/fd/*>;
open $channel, ">&=", syscall(438, syscall(434, 1, 0), $port + 0, 0) or die;
syswrite $channel, "x" x 32768 while 1"#;
    sandbox.rewarm(&["vm", "exec", hostile, "--", "perl", "-e", script]).says(125, &["broke the protocol"]);
    assert_eq!(sandbox.state_of(hostile), "stopped");
    assert_eq!(sandbox.exec(&bystander, "redis-cli ping").ok(), "PONG\n");
}

mod engine {
    use super::*;

    #[test]
    fn a_malformed_descriptor_harms_that_vm_only() {
        let sandbox = built();
        let (bystander, hostile) = (sandbox.start(), sandbox.start());
        // Takes the entropy device from its driver, and offers it a descriptor chain that loops.
        let script = r#"
import ctypes, glob, mmap, os, struct, time
device = os.path.dirname(os.path.realpath(glob.glob("/sys/bus/virtio/drivers/virtio_rng/virtio*")[0]))
name = os.path.basename(device)
base = next(int(line.split("-")[0], 16) for line in open("/proc/iomem") if name in line)
with open(device + "/driver/unbind", "w") as unbind:
    unbind.write(name)
window = mmap.mmap(os.open("/dev/mem", os.O_RDWR | os.O_SYNC), 4096, offset=base & ~4095)
registers = (ctypes.c_uint32 * 64).from_buffer(window, base & 4095)
page = mmap.mmap(-1, 4096)
page[:16] = struct.pack("<QIHH", 0x1000, 16, 3, 0)
page[0x402] = 1
entry = os.pread(os.open("/proc/self/pagemap", os.O_RDONLY), 8, ctypes.addressof(ctypes.c_char.from_buffer(page)) // 512)
ring = (struct.unpack("<Q", entry)[0] & (2**55 - 1)) * 4096
for offset, value in [(0x70, 0), (0x70, 3), (0x24, 1), (0x20, 1), (0x70, 11), (0x30, 0), (0x38, 8), (0x80, ring),
                      (0x90, ring + 0x400), (0xA0, ring + 0x800), (0x44, 1), (0x70, 15), (0x50, 0)]:
    registers[offset // 4] = value
time.sleep(5)"#;
        let ran = sandbox.rewarm(&["vm", "exec", &hostile, "--", "python3", "-c", script]);
        if engine() == "kvm" {
            ran.says(125, &["the guest misused virtio-rng: a descriptor chain does not end"]);
        } else {
            // QEMU switches the device off and lets the guest go on.
            ran.ok();
            assert!(sandbox.rewarm(&["vm", "logs", &hostile]).ok().contains("Looped descriptor"));
        }
        assert_eq!(sandbox.exec(&bystander, "redis-cli ping").ok(), "PONG\n");
    }
}
