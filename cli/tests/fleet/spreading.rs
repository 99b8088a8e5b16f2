//! Building once, and what each host and the bucket keep.

use crate::hosts::{Fleet, Host};
use crate::sandbox::eventually;

fn generations(host: &Host) -> usize {
    host.json(&["image", "show", "app"])["generations"].as_array().unwrap().len()
}

#[test]
fn one_host_takes_a_scheduled_rebuild_and_the_others_have_it_before_it_is_current() {
    let (fleet, _) = Fleet::new();
    let hosts = [fleet.founder(""), fleet.warm_member(""), fleet.warm_member("")];
    hosts[0].rewarm(&["image", "schedule", &fleet.repository, "--every", "2s"]).ok();
    hosts.iter().for_each(|host| drop(host.to_bucket.take()));
    fleet.commit("two");
    eventually("each host has the rebuild", || hosts.iter().all(|host| generations(host) == 2));

    assert_eq!(hosts.iter().filter(|host| host.to_bucket.take().count("PUT") > 0).count(), 1);
    for host in &hosts {
        host.to_bucket.set_cut(true);
        let vm = host.start();
        assert_eq!(host.host_of(&vm), *host.id);
        host.to_bucket.set_cut(false);
        assert_eq!(host.exec(&vm, "cat /var/installed").ok(), "two\n");
        assert!(host.rewarm(&["image", "logs", "app"]).ok().contains("requirements.txt"));
        assert_eq!(generations(host), 2);
    }
}

#[test]
fn a_store_keeps_to_its_budget_and_the_bucket_is_freed_once_nothing_needs_it() {
    let (fleet, _) = Fleet::new();
    let rules = "fleet.store_size = '1MiB'\nfleet.collect_every = '2s'\nfleet.keep_deleted = '0s'";
    let (first, second) = (fleet.founder(rules), fleet.warm_member(rules));
    let packs = || first.sh(r#"find "$REWARM_DATA_DIR/store/packs" -name '*.pack' -exec cat {} + | wc -c"#);
    eventually("the store is small", || packs().trim().parse::<u64>().unwrap() <= 1 << 20);

    let vm = first.start();
    first.exec(&vm, "head -c 9000000 /dev/urandom >/root/noise; sha1sum /root/noise >/root/sum").ok();
    let snapshot = first.vm(&["snapshot", &vm]);
    first.sh(&format!("./rewarm vm rm {vm}; ./rewarm image rm app; ./rewarm store gc"));
    first.rewarm(&["host", "drain"]).ok();
    let copy = first.vm(&["start", &snapshot]);
    assert_eq!(first.host_of(&copy), *second.id);
    first
        .exec(
            &copy,
            "sync; echo 3 >/proc/sys/vm/drop_caches; sha1sum -c /root/sum; python3 -c 'import redis'",
        )
        .ok();

    first.sh(&format!("./rewarm vm rm {copy}; ./rewarm snapshot rm {snapshot}"));
    eventually("the bucket is empty", || fleet.objects().is_empty());
}

#[test]
fn nothing_is_collected_while_the_settings_have_a_mistake() {
    let (fleet, _) = Fleet::new();
    let host = fleet.founder("fleet.keep_deleted = '30d'");
    host.write("good.toml", "");
    host.sh("./rewarm image rm app; ./rewarm store gc; ./rewarm store gc");
    fleet.sql("UPDATE doomed SET since_ms = 0");
    let before = fleet.objects();
    fleet.enrol(&host, "fleet.keep_deleted = '100years'\nmistake = 1");
    host.rewarm(&["--config", "good.toml", "store", "gc"]).says(1, &["mistake"]);
    assert_eq!(fleet.objects(), before);

    fleet.enrol(&host, "");
    host.rewarm(&["store", "gc"]).ok();
    assert!(fleet.objects().len() < before.len());
}

#[test]
fn a_generation_is_kept_for_a_paused_vm_that_no_host_has() {
    let (fleet, _) = Fleet::new();
    let host = fleet.founder("images.keep = 1");
    let vm = host.start();
    host.vm(&["pause", &vm]);
    eventually("its host lets go of it", || !host.data(&format!("vms/{vm}")).exists());
    fleet.commit("two");
    host.rewarm(&["image", "build", &fleet.repository]).ok();
    assert_eq!(generations(&host), 2);
}
