//! Stores of other versions. `tests/stores/` has one of each format, which must open for ever.

use std::path::Path;

use nix::sys::signal::Signal;

use crate::fixture::{empty, two_disks};
use crate::sandbox::{Row, Sandbox};
use crate::serving::Server;
use crate::stored_host;

/// Makes the files that `tests/stores/make` stored.
const CONTENTS: &str = include_str!("../stores/contents");

fn unpacked(version: u32) -> Sandbox {
    let sandbox = empty();
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stores/{version}.tar.gz"));
    std::fs::write(sandbox.path("store.tar.gz"), std::fs::read(archive).unwrap()).unwrap();
    sandbox.sh(&format!("tar xf store.tar.gz; mv data \"$REWARM_DATA_DIR\"\n{CONTENTS}"));
    sandbox
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let sandbox = unpacked(1);
    assert_eq!(sandbox.disk_names(), ["first", "second"]);
    sandbox.sh("./rewarm store verify; ./rewarm store gc");
    sandbox.assert_disk("first", "first.raw");
    sandbox.assert_disk("second", "second.raw");
    assert_eq!(sandbox.json(&["disk", "import", "second.raw", "again"])["added_bytes"], 0);
    Server::start(&sandbox, "first --nbd sock --commit recovered").stop(Signal::SIGINT).ok();
    sandbox.assert_disk("recovered", "served.raw");
}

#[test]
fn the_records_of_a_host_of_the_first_release_open_whole_and_its_memories_stay_editable() {
    let (sandbox, listed) = stored_host::unpacked();
    stored_host::assert_listed(&sandbox, &listed);
    sandbox
        .sh("EDITOR='sed -i s/hand/machine/' ./rewarm memory edit 'everyone/by hand.md'; ./rewarm shutdown");
    assert_eq!(sandbox.sh("./rewarm memory show 'everyone/by hand.md'"), "Written by machine.\n");
}

#[test]
fn a_diff_and_a_remote_of_format_1_give_their_disks() {
    let sandbox = unpacked(1);
    sandbox.sh(r#"rm -r "$REWARM_DATA_DIR"; ./rewarm store pull first "file://$PWD/remote"; ./rewarm disk apply second.diff second"#);
    sandbox.assert_disk("first", "first.raw");
    sandbox.assert_disk("second", "second.raw");
}

#[test]
fn a_store_or_a_record_from_a_newer_version_is_refused_and_left_alone() {
    let sandbox = two_disks();
    sandbox.rewarm(&["shutdown"]).ok();
    sandbox.edit_record(Row::Name("a"), |record| record["version"] = 2.into());
    sandbox.refuses("disk import b.raw a --force", "newer_format", &["newer rewarm"]);
    sandbox.rewarm(&["store", "gc"]).says(0, &["is kept", "newer rewarm"]);
    sandbox.refuses("disk rm a", "newer_format", &["newer rewarm"]);
    sandbox.sh(r#"./rewarm shutdown; printf 'RWRMSTOR\002\000\000\000' >"$REWARM_DATA_DIR/store/version""#);
    sandbox.refuses("store gc", "newer_format", &["newer rewarm", "version 2"]);
}
