//! `store gc`, `verify` and `stats`.

use serde_json::json;

use crate::fixture::{empty, two_disks};
use crate::sandbox::{Row, eventually};

const MIB: u64 = 1 << 20;

#[test]
fn stats_say_what_removing_a_disk_would_free_and_gc_frees_that() {
    let sandbox = two_disks();
    let names = &sandbox.json(&["store", "stats"])["names"];
    let in_mib = |index: usize| {
        ["logical_bytes", "unique_bytes", "stored_bytes", "exclusive_bytes"]
            .map(|key| names[index][key].as_u64().unwrap() / MIB)
    };
    assert_eq!((&names[0]["name"], &names[0]["kind"]), (&json!("a"), &json!("disk")));
    assert_eq!([in_mib(0), in_mib(1)], [[64, 8, 8, 2], [64, 7, 7, 1]]);
    sandbox.rewarm(&["disk", "rm", "a"]).ok();
    assert_eq!(sandbox.json(&["store", "gc"])["freed_bytes"].as_u64().unwrap() / MIB, 2);
    assert_eq!(sandbox.stored_bytes() / MIB, 7);
    sandbox.assert_disk("b", "b.raw");
}

#[test]
fn verify_names_the_disks_that_damage_affects_and_an_import_heals_them() {
    let sandbox = two_disks();
    assert!(sandbox.rewarm(&["store", "verify"]).ok().contains("intact"));
    // The second MiB of the largest pack is in `a` alone.
    sandbox.sh(r#"pack=$(ls -Sd "$REWARM_DATA_DIR"/store/packs/* | head -n 1)
        printf damage | dd of="$pack" bs=1 seek=1500000 conv=notrunc status=none"#);
    let (report, _) = sandbox.rewarm(&["--json", "store", "verify"]).exits(1);
    let damaged = &serde_json::from_str::<serde_json::Value>(&report).unwrap()["damaged"];
    assert_eq!(
        (damaged.as_array().unwrap().len(), &damaged[0]["name"], &damaged[0]["lost_bytes"]),
        (1, &json!("a"), &json!(65536))
    );
    sandbox.assert_disk("b", "b.raw");
    sandbox.sh("./rewarm disk import a.raw again; ./rewarm store verify");
    sandbox.assert_disk("a", "a.raw");
}

#[test]
fn a_name_that_cannot_be_read_keeps_its_data_and_no_later_garbage() {
    let sandbox = two_disks();
    sandbox.rewarm(&["shutdown"]).ok();
    let whole = sandbox.record(Row::Name("a")).to_string();
    sandbox.set_record(Row::Name("a"), &whole[..30]);
    sandbox.rewarm(&["store", "gc"]).says(0, &["is kept", "`a`"]);
    assert!(sandbox.rewarm(&["store", "verify"]).exits(1).0.contains("`a`"));

    sandbox.sh(
        "head -c 4M /dev/urandom >later.raw; ./rewarm disk import later.raw later; ./rewarm disk rm later",
    );
    assert!(sandbox.json(&["store", "gc"])["freed_bytes"].as_u64() >= Some(4 << 20));
    sandbox.rewarm(&["shutdown"]).ok();
    sandbox.set_record(Row::Name("a"), &whole);
    sandbox.assert_disk("a", "a.raw");
}

#[test]
fn a_lost_or_corrupt_index_is_rebuilt_from_the_packs() {
    let sandbox = two_disks();
    sandbox.sh(r#"./rewarm shutdown; rm -r "$REWARM_DATA_DIR/store/index"; ./rewarm store gc"#);
    sandbox.assert_disk("a", "a.raw");
    sandbox.sh(r#"./rewarm shutdown; truncate -s 100 "$REWARM_DATA_DIR"/store/index/*.sst"#);
    sandbox.refuses("store verify", "index_damaged", &["--rebuild-index"]);
    sandbox.rewarm(&["store", "verify", "--rebuild-index"]).ok();
    sandbox.assert_disk("b", "b.raw");
}

#[test]
fn the_daemon_keeps_the_cache_within_its_setting() {
    let sandbox = two_disks();
    let _server = crate::serving::Server::start(&sandbox, "a --nbd sock");
    let read = "nbdcopy --request-size=4096 'nbd+unix:///?socket=sock' copy.raw; cmp copy.raw a.raw";
    let cached = || sandbox.json(&["store", "stats"])["cache_bytes"].as_u64().unwrap();
    sandbox.sh(read);
    assert!(cached() > 4 * MIB);
    sandbox.write(sandbox.data("config.toml"), "[cache]\nmax_size = \"1MiB\"\n");
    eventually("the cache is trimmed", || cached() <= MIB);
    sandbox.sh(read);
}

#[test]
fn on_a_full_disk_an_import_fails_clearly_and_rm_and_gc_free_space() {
    let sandbox = empty();
    let script = r#"mkdir small; mount -t tmpfs -o size=33M small small; export REWARM_DATA_DIR=$PWD/small/data
        trap './rewarm shutdown' EXIT
        for name in a b c; do head -c 9M /dev/urandom >$name; done
        ./rewarm disk import a a; ./rewarm disk import b b
        if ./rewarm --json disk import c c; then exit 1; fi
        ./rewarm shutdown; rm -r small/data/logs small/data/run; cat /dev/zero >small/rest || true
        ./rewarm disk rm a; cat /dev/zero >>small/rest || true; ./rewarm store gc; ./rewarm store verify
        head -c 6M c | ./rewarm disk import - c; ./rewarm disk export b - | cmp - b"#;
    sandbox.write("script", script);
    let printed = sandbox.sh("unshare --user --map-root-user --mount sh -e script");
    assert!(printed.contains(r#""code": "no_space""#) && printed.contains("No space left"), "{printed}");
}
