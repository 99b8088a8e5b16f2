//! Snapshots, forks and rollbacks of running VMs.

use std::collections::BTreeSet;

use crate::fixture::built;
use crate::sandbox::{engine, eventually};

/// Keeps a timer going on each vCPU.
const TICK: &str =
    "for cpu in 1 2; do taskset $cpu sh -c 'while sleep 0.05; do echo >>/run/ticks$0; done' $cpu & done";
const BOTH_TICK: &str = "rm /run/ticks?; until [ -e /run/ticks1 -a -e /run/ticks2 ]; do sleep 0.05; done";

#[test]
fn memory_files_and_timers_survive_five_generations_and_the_removal_of_their_ancestors() {
    let sandbox = built();
    let mut id = sandbox.start();
    sandbox.exec(&id, TICK).ok();
    let mut snapshots = Vec::new();
    for generation in 1..=5 {
        let change = format!(
            "{BOTH_TICK}; echo {generation} >>/root/file; redis-cli append mine {generation}
            head -c 1M /dev/urandom >/dev/shm/{generation}; md5sum /dev/shm/{generation} >>/root/sums"
        );
        sandbox.exec(&id, &change).ok();
        snapshots.push(sandbox.vm(&["snapshot", &id]));
        // The same process gives two snapshots in a row, and otherwise each is restored.
        if generation != 2 {
            sandbox.exec(&id, "redis-cli append mine lost; echo lost >>/root/file").ok();
            sandbox.vm(&["rm", &id]);
            id = sandbox.vm(&["start", &snapshots[generation - 1]]);
        }
    }
    let check = format!(
        "{BOTH_TICK}; echo 3 >/proc/sys/vm/drop_caches; md5sum --quiet -c /root/sums && echo $(cat /root/file) &&
        redis-cli get mine && ! dmesg | grep -Ei 'lockup|stall|unstable|I/O error|fs error'"
    );
    assert_eq!(sandbox.exec(&id, &check).ok(), "1 2 3 4 5\n12345\n");
    sandbox.vm(&["rm", &id]);

    let listed = sandbox.json(&["snapshot", "list"]);
    assert_eq!(
        listed.as_array().unwrap().iter().map(|each| &each["id"]).collect::<Vec<_>>(),
        snapshots.iter().collect::<Vec<_>>()
    );
    let last = snapshots.pop().unwrap();
    sandbox.sh(&format!(
        "./rewarm snapshot rm {}; ./rewarm image rm app; ./rewarm store gc",
        snapshots.join(" ")
    ));
    sandbox.delete_cache();
    assert_eq!(sandbox.run(&last, &check).ok(), "1 2 3 4 5\n12345\n");
    assert_eq!(sandbox.json(&["snapshot", "show", &last])["engine"], engine());
    sandbox.rewarm(&["vm", "start", &snapshots[0]]).says(1, &["no snapshot", "snapshot list"]);
}

#[test]
fn a_snapshot_that_fails_for_lack_of_space_leaves_the_vm_running_and_the_retry_is_whole() {
    let sandbox = built();
    let script = r#"store=$REWARM_DATA_DIR/store; mv "$store" kept; mkdir "$store"
        mount -t tmpfs -o size=2g none "$store"; cp -a kept/. "$store"
        trap './rewarm shutdown --force' EXIT
        id=$(./rewarm vm start app)
        change() { ./rewarm vm exec $id -- sh -c "head -c 4M /dev/urandom | tee /root/$1 >/dev/shm/$1; cat /dev/shm/$1 | md5sum >>/root/sums"; }
        change first
        mount --options-mode ignore -o remount,size=$(($(df --output=used "$store" | tail -1) + 1024))k "$store"
        for verb in snapshot pause; do ./rewarm --json vm $verb $id | grep -c no_space; done
        change second
        mount --options-mode ignore -o remount,size=2g "$store"
        ./rewarm run $(./rewarm vm snapshot $id) -- sh -c 'echo 3 >/proc/sys/vm/drop_caches; for at in /root /dev/shm; do
            (md5sum <$at/first; md5sum <$at/second) | cmp - /root/sums; done; redis-cli ping'
        ./rewarm snapshot list | grep -c ^snap"#;
    sandbox.write("script", script);
    assert_eq!(sandbox.sh("unshare --user --map-root-user --mount sh -e script"), "1\n1\nPONG\n1\n");
}

mod engine {
    use super::*;

    #[test]
    fn forks_get_their_parents_memory_and_files_and_nothing_of_each_other() {
        let sandbox = built();
        let parent = sandbox.start();
        sandbox.exec(&parent, "redis-cli set mine a; echo a >/root/file").ok();
        sandbox.vm(&["snapshot", &parent]);
        sandbox.exec(&parent, "redis-cli append mine b; echo b >>/root/file").ok();
        let forks = sandbox.vm(&["fork", &parent, "-n", "2"]);
        let [first, second] = forks.lines().collect::<Vec<_>>()[..] else { panic!("{forks}") };

        let mut identities = BTreeSet::new();
        for (id, mark) in [(&*parent, "p"), (first, "1"), (second, "2")] {
            let script = format!(
                "redis-cli append mine {mark} >/dev/null; echo {mark} >>/root/file; sync
            od -An -N16 -tx1 /dev/urandom; cat /etc/machine-id; uname -n"
            );
            identities.extend(sandbox.exec(id, &script).ok().lines().map(str::to_owned));
        }
        assert_eq!(identities.len(), 9, "{identities:?}");

        // A fork has not been hashed, and needs neither its parent nor the daemon that made it.
        let state = "echo 3 >/proc/sys/vm/drop_caches; redis-cli get mine; echo $(cat /root/file)";
        assert_eq!(sandbox.exec(&parent, state).ok(), "abp\na b p\n");
        sandbox.vm(&["rm", &parent]);
        sandbox.kill_daemon();
        sandbox.sh(
            "./rewarm snapshot rm $(./rewarm snapshot list | grep -o 'snap[0-9a-f]*'); ./rewarm store gc",
        );
        let grandchild = sandbox.vm(&["fork", first]);
        sandbox.vm(&["pause", second]);
        assert_eq!(sandbox.exec(&grandchild, state).ok(), "ab1\na b 1\n");
        assert_eq!(sandbox.exec(second, state).ok(), "ab2\na b 2\n");
        sandbox.rewarm(&["vm", "fork", first, "-n", "101"]).says(1, &["100 VMs"]);
    }

    #[test]
    fn a_rollback_can_be_undone() {
        let sandbox = built();
        let id = sandbox.start();
        let set =
            |value| sandbox.exec(&id, &format!("redis-cli set mine {value}; echo {value} >/root/file")).ok();
        let state = || sandbox.exec(&id, "redis-cli get mine; cat /root/file; uname -n").ok();
        set("early");
        let early = sandbox.vm(&["snapshot", &id]);
        set("late");
        let late = sandbox.vm(&["rollback", &id, &early]);
        assert_eq!(state(), format!("early\nearly\n{id}\n"));
        sandbox.rewarm(&["vm", "rollback", &id, "snap000000000000"]).says(1, &["no snapshot"]);
        sandbox.vm(&["rollback", &id, &late]);
        assert_eq!(state(), format!("late\nlate\n{id}\n"));
    }

    /// The guest compares what it reads from the disk, past its page cache, with what it wrote.
    #[test]
    fn a_snapshot_amid_disk_network_and_channel_traffic_goes_on_with_all_of_them() {
        let sandbox = built();
        let id = sandbox.start();
        let traffic = "head -c 2M /dev/urandom >/dev/shm/data
        while dd if=/dev/shm/data of=/root/data bs=64k oflag=direct status=none &&
            dd if=/root/data bs=64k iflag=direct status=none | cmp - /dev/shm/data; do touch /run/disk; done &
        while :; do getent hosts $(uname -n) >/dev/null && touch /run/net; done &";
        sandbox.exec(&id, traffic).ok();
        let alive = "rm -f /run/disk /run/net
        timeout 100 sh -c 'until [ -e /run/disk -a -e /run/net ]; do sleep 0.1; done' && ! dmesg | grep -Ei 'I/O error|fs error'";
        let mut echo = sandbox.command("sh");
        let stream = format!(
            "(seq 300000; until [ -e done ]; do seq 9999; done) | tee sent | ./rewarm vm exec {id} -- cat >back"
        );
        let mut echo = echo.args(["-c", &stream]).spawn().unwrap();
        eventually("output flows", || sandbox.path("back").metadata().is_ok_and(|back| back.len() > 0));

        let snapshot = sandbox.vm(&["snapshot", &id]);
        let fork = sandbox.vm(&["fork", &id]);
        sandbox.sh("touch done");
        assert!(echo.wait().unwrap().success());
        sandbox.sh("cmp sent back");
        for id in [id, fork] {
            sandbox.exec(&id, alive).ok();
            sandbox.vm(&["rm", &id]);
        }
        sandbox.run(&snapshot, alive).ok();
    }

    /// On `qemu`, which has no balloon, the freed pages stay.
    #[test]
    fn memory_that_the_guest_has_freed_is_neither_resident_nor_stored() {
        let sandbox = built();
        let id = sandbox.start();
        let has_balloon =
            sandbox.exec(&id, "ls /sys/bus/virtio/drivers/virtio_balloon | grep -c virtio[0-9] || true").ok();
        assert_eq!(has_balloon, if engine() == "kvm" { "1\n" } else { "0\n" });
        if engine() == "kvm" {
            let resident_mib = || {
                let status =
                    std::fs::read_to_string(format!("/proc/{}/status", sandbox.vm_processes()[0])).unwrap();
                let line = status.lines().find(|line| line.starts_with("RssAnon")).unwrap();
                line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
            };
            sandbox.exec(&id, "head -c 64M /dev/urandom >/dev/shm/big").ok();
            assert!(resident_mib() >= 64);
            sandbox.exec(&id, "rm /dev/shm/big").ok();
            eventually("the memory is given back", || resident_mib() < 40);
            let snapshot = sandbox.json(&["vm", "snapshot", &id]);
            assert!(snapshot["added_bytes"].as_u64().unwrap() < 40 << 20, "{snapshot}");
            assert_eq!(sandbox.run(snapshot["id"].as_str().unwrap(), "redis-cli ping").ok(), "PONG\n");
        }
    }
}
