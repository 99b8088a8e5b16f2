//! Images and running VMs under collection and transfer.

use nix::sys::signal::Signal;

use crate::fixture::{built, signal};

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
    let before = stored();

    sandbox.rewarm(&["image", "rm", "app"]).ok();
    sandbox.run("app", "true").says(125, &["no image `app`", "rewarm image list"]);
    signal(u32::try_from(sandbox.json(&["status"])["pid"].as_u64().unwrap()).unwrap(), Signal::SIGKILL);
    std::fs::remove_dir_all(sandbox.data("cache")).unwrap();
    sandbox.sh("./rewarm store gc; ./rewarm store gc");
    assert!(stored() < before, "the image's memory is still stored");
    assert_eq!(sandbox.exec(&id, READ_AFRESH).ok(), format!("one\nkept\nPONG\n{git}"));
    assert_eq!(sandbox.json(&["store", "stats"])["names"][0]["name"], id);

    sandbox.rewarm(&["vm", "rm", &id]).ok();
    sandbox.wait_until_no_vm_is_left();
    sandbox.rewarm(&["store", "gc"]).ok();
    assert_eq!(stored(), 0);
}

#[test]
fn an_image_that_was_pushed_restores_in_another_data_directory_with_its_services_running() {
    let sandbox = built();
    let script = r#"url=file://$PWD/remote; ./rewarm store push app "$url"; ./rewarm shutdown
        export REWARM_DATA_DIR=$PWD/other; trap './rewarm shutdown --force' EXIT
        ./rewarm store pull app "$url" --lazy; ./rewarm store pull app "$url"; rm -r remote
        ./rewarm store gc >&2; ./rewarm run app -- redis-cli exists built
        ./rewarm disk import /dev/null app --force 2>&1 || true"#;
    let printed = sandbox.sh(script);
    assert!(
        printed.starts_with("app@1\napp@1\napp@1\n1\n") && printed.contains("belongs to an image"),
        "{printed}"
    );
}
