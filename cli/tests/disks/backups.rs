//! `backup` and `restore`, and what becomes of a store whose database is lost.

use std::fs;

use crate::fixture::{empty, two_disks};
use crate::sandbox::{Sandbox, eventually};

const LOSE_DATABASE: &str = r#"rm "$REWARM_DATA_DIR"/state/rewarm.sqlite*"#;

fn packs(sandbox: &Sandbox) -> String {
    sandbox.sh(r#"ls "$REWARM_DATA_DIR/store/packs""#)
}

#[test]
fn a_backup_restores_a_whole_host_and_a_second_one_copies_only_what_is_new() {
    let sandbox = two_disks();
    sandbox.sh("echo 'Be brief.' | ./rewarm memory write everyone/style.md");
    sandbox.configure("store.collect_every = '3h'");
    let token = sandbox.json(&["token", "create", "ada"])["id"].clone();
    assert!(sandbox.json(&["backup", "my backup"])["copied_bytes"].as_u64() > Some(8 << 20));
    sandbox.sh("head -c 1M /dev/urandom >c.raw; ./rewarm disk import c.raw c; ./rewarm disk rm b");
    let copied = sandbox.json(&["backup", "my backup"])["copied_bytes"].as_u64().unwrap();
    assert!((1 << 20..2 << 20).contains(&copied), "{copied}");

    sandbox.refuses("restore", "busy", &["rewarm shutdown"]);
    sandbox.sh(r#"./rewarm shutdown; rm -r "$REWARM_DATA_DIR"; ./rewarm restore "my backup""#);
    assert!(sandbox.data("names").is_file(), "the first release could start here, and free everything");
    sandbox.rewarm(&["store", "verify"]).ok();
    assert_eq!(sandbox.disk_names(), ["a", "c"]);
    sandbox.assert_disk("a", "a.raw");
    sandbox.assert_disk("c", "c.raw");
    assert_eq!(sandbox.json(&["token", "list"])[0]["id"], token);
    assert_eq!(sandbox.sh("./rewarm memory show everyone/style.md"), "Be brief.\n");
    assert!(fs::read_to_string(sandbox.data("config.toml")).unwrap().contains("3h"));
}

#[test]
fn a_folder_with_other_files_is_neither_written_to_nor_restored_from() {
    let sandbox = two_disks();
    sandbox.write("documents/letter.txt", "Dear reader");
    sandbox.rewarm(&["backup", "documents"]).says(1, &["documents"]);
    sandbox.rewarm(&["shutdown"]).ok();
    sandbox.rewarm(&["restore", "documents"]).says(1, &["documents"]);
    assert_eq!(sandbox.sh("ls -A documents"), "letter.txt\n");
    sandbox.assert_disk("a", "a.raw");

    empty().rewarm(&["restore"]).exits(1);
}

#[test]
fn a_lost_database_lets_nothing_be_collected_and_its_copy_brings_it_back() {
    let sandbox = two_disks();
    sandbox.rewarm(&["shutdown"]).ok();
    let before = packs(&sandbox);
    sandbox.sh(LOSE_DATABASE);
    sandbox.refuses("store gc", "damaged", &["rewarm restore"]);
    assert!(!sandbox.rewarm(&["disk", "list"]).exits(1).1.contains("store verify"));
    assert_eq!(packs(&sandbox), before);

    sandbox.sh("./rewarm restore; ./rewarm store gc");
    sandbox.assert_disk("a", "a.raw");
    sandbox.assert_disk("b", "b.raw");
}

#[test]
fn a_database_that_is_deleted_under_its_daemon_loses_no_write() {
    let sandbox = two_disks();
    let before = packs(&sandbox);
    sandbox.sh(LOSE_DATABASE);
    sandbox.rewarm(&["store", "gc"]).says(1, &["rewarm restore"]);
    eventually("the daemon exits", || !sandbox.data("run/daemon.sock").exists());
    assert_eq!(packs(&sandbox), before);

    sandbox.sh("./rewarm shutdown; ./rewarm restore; ./rewarm store gc");
    sandbox.assert_disk("a", "a.raw");
    sandbox.assert_disk("b", "b.raw");
}
