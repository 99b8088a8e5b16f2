//! `store push`, `pull` and `gc URL`, on a folder and on a real S3 server.

use serde_json::Value;

use crate::fixture::{empty, two_disks};
use crate::sandbox::{Ran, Sandbox};
use crate::seaweedfs::{BUCKET, Seaweedfs};

const MIB: u64 = 1 << 20;

fn with_keys(sandbox: &Sandbox, command: &str) -> Ran {
    let arguments: Vec<_> = ["--json"].into_iter().chain(command.split(' ')).collect();
    Ran(sandbox.rewarm_command(&arguments).envs(Seaweedfs::shared().variables()).output().unwrap())
}

fn mib_moved(sandbox: &Sandbox, command: &str) -> u64 {
    serde_json::from_str::<Value>(&with_keys(sandbox, command).ok()).unwrap()["bytes"].as_u64().unwrap() / MIB
}

#[test]
fn only_missing_data_travels_and_a_name_is_replaced_only_by_force() {
    let source = two_disks();
    for url in [format!("file://{}", source.path("remote").display()), format!("s3://{BUCKET}/whole")] {
        let destination = empty();
        assert_eq!(
            ["a", "b", "b"].map(|name| mib_moved(&source, &format!("store push {name} {url}"))),
            [8, 1, 0]
        );
        assert_eq!(
            ["b", "a", "a"].map(|name| mib_moved(&destination, &format!("store pull {name} {url}"))),
            [7, 2, 0]
        );
        destination.assert_disk("b", &source.path("b.raw").to_string_lossy());
        with_keys(&destination, &format!("store pull c {url}")).says(1, &["the remote has no `c`"]);

        destination.sh("echo other | ./rewarm disk import - a --force");
        with_keys(&destination, &format!("store pull a {url}")).says(1, &["`a` exists", "--force"]);
        with_keys(&destination, &format!("store push a {url}")).says(1, &["other contents", "--force"]);
        with_keys(&destination, &format!("store push a {url} --force")).ok();
        destination.rewarm(&["disk", "rm", "a"]).ok();
        with_keys(&destination, &format!("store pull a {url}")).ok();
        assert_eq!(destination.rewarm(&["disk", "export", "a", "-"]).ok(), "other\n");
    }
}

#[test]
fn a_lazy_disk_reads_with_the_keys_of_each_command_until_it_is_pulled_in_full() {
    let (source, destination, url) = (two_disks(), empty(), format!("s3://{BUCKET}/lazy"));
    let original = source.path("a.raw").to_string_lossy().into_owned();
    with_keys(&source, &format!("store push a {url}")).ok();
    assert_eq!(mib_moved(&destination, &format!("store pull a {url} --lazy")), 0);
    destination.sh("./rewarm store gc; ./rewarm store verify; ./rewarm shutdown");
    assert_eq!(destination.json(&["store", "stats"])["names"][0]["remote_bytes"], 8 * MIB);
    destination.refuses("disk export a out", "remote_failed", &["AWS_ACCESS_KEY_ID"]);
    with_keys(&destination, "disk export a out").ok();
    destination.sh(&format!(r#"cmp out {original}; ! grep -r test-secret-key "$REWARM_DATA_DIR""#));

    with_keys(&destination, &format!("store pull a {url}")).ok();
    destination.sh("./rewarm store gc --cache-size 0");
    destination.assert_disk("a", &original);
}

#[test]
fn gc_frees_what_a_replaced_name_needed_but_by_default_only_after_a_day() {
    let source = two_disks();
    for url in [format!("file://{}", source.path("remote").display()), format!("s3://{BUCKET}/collected")] {
        let gc = |options: &str| {
            let swept = with_keys(&source, format!("store gc {url} {options}").trim()).ok();
            let swept: Value = serde_json::from_str(&swept).unwrap();
            ["freed_bytes", "waiting_bytes", "live_bytes"].map(|field| swept[field].as_u64().unwrap() / MIB)
        };
        with_keys(&source, &format!("store gc {url}")).says(1, &["nothing has been pushed there"]);
        with_keys(&source, &format!("store push a {url}")).ok();
        assert_eq!(gc("--grace 0"), [0, 0, 8]);

        let other = empty();
        other.sh("echo other | ./rewarm disk import - a");
        with_keys(&other, &format!("store push a {url} --force")).ok();
        assert_eq!([gc(""), gc("--grace 0"), gc("")], [[0, 8, 0], [8, 0, 0], [0, 0, 0]]);
        with_keys(&source, &format!("store push a {url} --force")).ok();
        with_keys(&other, &format!("store pull a {url} --force")).ok();
        other.assert_disk("a", &source.path("a.raw").to_string_lossy());
    }
}

#[test]
fn gc_leaves_a_backups_blocks_alone() {
    let source = two_disks();
    let backup = source.path("backup").display().to_string();
    source.rewarm(&["backup", &backup]).ok();
    let packs = source.sh("ls backup/blocks/packs");
    source.refuses(&format!("store gc file://{backup}/blocks --grace 0"), "remote_failed", &["no names"]);
    assert_eq!(source.sh("ls backup/blocks/packs"), packs);
}

#[test]
fn a_url_of_another_kind_is_refused() {
    two_disks().refuses("store push a ftp://localhost/a", "remote_failed", &["s3://", "file://"]);
}
