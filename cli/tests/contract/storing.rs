//! Images and running VMs under collection and transfer.

use crate::fixture::built;

/// Reads from the disk what the guest has not read before, or has forgotten.
const READ_AFRESH: &str =
    "echo 3 >/proc/sys/vm/drop_caches; cat code.txt /root/written; redis-cli ping; md5sum </usr/bin/git";

/// Each kind of root that a VM has belongs in this test.
#[test]
fn a_running_vm_survives_image_rm_gc_the_loss_of_the_cache_and_a_new_daemon() {
    let sandbox = built();
    let id = sandbox.start();
    let git = sandbox.exec(&id, "echo kept >/root/written; sync; md5sum </usr/bin/git").ok();
    let stored = || sandbox.json(&["store", "stats"])["stored_bytes"].as_u64().unwrap();

    sandbox.rewarm(&["image", "rm", "app"]).ok();
    sandbox.run("app", "true").says(125, &["no image `app`", "rewarm image list"]);
    sandbox.kill_daemon();
    std::fs::remove_dir_all(sandbox.data("cache")).unwrap();
    sandbox.sh("./rewarm store gc; ./rewarm store gc");
    assert_eq!(sandbox.exec(&id, READ_AFRESH).ok(), format!("one\nkept\nPONG\n{git}"));
    assert_eq!(sandbox.json(&["store", "stats"])["names"][0]["name"], id);

    // Its next snapshot is relative to the image's memory, and then it is in the store alone.
    sandbox.sh(&format!("./rewarm vm pause {id}; ./rewarm store gc"));
    let snapshot = sandbox.vm(&["snapshot", &id]);
    sandbox.vm(&["rm", &id]);
    sandbox.wait_until_no_vm_is_left();
    sandbox.sh("./rewarm store gc; ./rewarm store verify");
    assert_eq!(sandbox.run(&snapshot, READ_AFRESH).ok(), format!("one\nkept\nPONG\n{git}"));
    sandbox.wait_until_no_vm_is_left();
    sandbox.sh(&format!("./rewarm snapshot rm {snapshot}; ./rewarm store gc"));
    assert_eq!(stored(), 0);
}

#[test]
fn an_image_that_was_pushed_restores_in_another_data_directory_at_first_with_its_disk_still_at_the_remote() {
    let sandbox = built();
    let script = r#"url=file://$PWD/remote; ./rewarm store push app "$url"
        read='md5sum /usr/bin/redis-benchmark /usr/lib/x86_64-linux-gnu/libcrypto.so.3'
        ./rewarm run app -- $read >sums; ./rewarm shutdown
        export REWARM_DATA_DIR=$PWD/other; trap './rewarm shutdown --force' EXIT
        ./rewarm store pull app "$url" --lazy
        [ $(./rewarm --json store verify | tr -d ' ,' | sed -n 's/"remote_bytes"://p') -gt 50000000 ]
        id=$(./rewarm vm start app); ./rewarm vm exec $id -- $read | cmp - sums
        ./rewarm vm exec $id -- touch mine; ./rewarm vm pause $id
        ./rewarm store pull app "$url"; rm -r remote other/cache; ./rewarm store gc >&2
        ./rewarm vm exec $id -- sh -c 'ls mine; redis-cli exists built; cat /usr/bin/perl /usr/bin/apt* >/dev/null'
        ./rewarm disk import /dev/null app --force 2>&1 || true"#;
    let printed = sandbox.sh(script);
    assert!(
        printed.starts_with("app@1\napp@1\napp@1\nmine\n1\n") && printed.contains("belongs to an image"),
        "{printed}"
    );
}
