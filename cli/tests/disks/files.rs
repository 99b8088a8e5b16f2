//! Import, export, diff and apply.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use crate::fixture::{empty, two_disks};
use crate::sandbox::eventually;

#[test]
fn every_way_in_gives_the_same_disk() {
    let sandbox = two_disks();
    sandbox.sh("qemu-img convert -c -O qcow2 a.raw a.qcow2; cp a.raw \"$(printf 'odd \\377 name')\"
        ./rewarm disk import a.qcow2 qcow2; cat a.qcow2 | ./rewarm disk import - piped-qcow2
        ./rewarm disk import - redirected <a.raw; cat a.raw | ./rewarm disk import - piped
        ./rewarm disk import /dev/fd/3 descriptor 3<a.raw; ./rewarm disk import odd*name not-utf8");
    let disks = sandbox.json(&["disk", "list"]);
    let disks = disks.as_array().unwrap();
    assert_eq!(disks.len(), 8);
    for disk in &disks[2..] {
        assert_eq!((&disk["manifest"], &disk["added_bytes"]), (&disks[0]["manifest"], &0.into()), "{disk}");
    }
}

#[test]
fn odd_lengths_come_back_exactly_from_a_file_and_from_a_pipe() {
    let sandbox = empty();
    sandbox.sh("for len in 0 1 511 513 4097 262144 262145; do
            head -c $len /dev/urandom >in; ./rewarm disk import in file$len; cat in | ./rewarm disk import - pipe$len
            ./rewarm disk export file$len out; cmp in out; ./rewarm disk export pipe$len - | cmp - in
        done");
}

#[test]
fn an_export_is_sparse_and_replaces_what_was_there_through_a_link() {
    let sandbox = two_disks();
    sandbox.sh("head -c 100M /dev/zero | tr '\\0' '\\377' >old; chmod 600 old; ln -s old link
        ./rewarm disk export b link; cmp old b.raw; test -L link");
    let exported = sandbox.path("old").metadata().unwrap();
    assert!(exported.blocks() * 512 < 8 << 20);
    assert_eq!(exported.mode() & 0o777, 0o600);
}

#[test]
fn a_failed_export_leaves_the_old_file_and_nothing_else() {
    let sandbox = two_disks();
    sandbox.sh(r#"mkdir out; echo kept >out/old; truncate -s 100 "$(ls -Sd "$REWARM_DATA_DIR"/store/packs/* | head -n 1)""#);
    sandbox.refuses("disk export a out/old", "damaged", &["truncated", "store verify"]);
    assert_eq!(sandbox.sh("ls -A out; cat out/old"), "old\nkept\n");
}

#[test]
fn diffs_of_both_formats_carry_a_change_to_another_store() {
    let (source, destination) = (two_disks(), empty());
    source.sh("./rewarm disk diff a b own.diff; ./rewarm disk diff b a - --format bdiff >back.bdiff");
    assert!(source.path("own.diff").metadata().unwrap().len() < (1 << 20) + 10_000);
    destination.sh(&format!(
        "cp {}/*.* .; ./rewarm disk import a.raw base; cat own.diff | ./rewarm disk apply - made
        ./rewarm disk apply back.bdiff back --base made",
        source.path("").display()
    ));
    destination.assert_disk("made", "b.raw");
    destination.assert_disk("back", "a.raw");
}

#[test]
fn bad_files_and_names_are_refused_and_change_nothing() {
    let sandbox = two_disks();
    sandbox.sh("./rewarm disk diff a b d; ./rewarm disk diff a b d.bdiff --format bdiff; head -c 5000 d >cut
        cp d flipped; printf xxxx | dd of=flipped bs=1 seek=9000 conv=notrunc status=none
        head -c 1M a.raw >small; gzip -k small; qemu-img convert -O vmdk small vmdk; qemu-img convert -O vhdx small vhdx
        mkdir sub; qemu-img create -q -f qcow2 -F raw -b ../a.raw sub/top");
    sandbox.refuses("disk apply d c --base b", "wrong_base", &["needs the base"]);
    sandbox.refuses("disk apply d.bdiff c", "wrong_base", &["--base"]);
    sandbox.refuses("disk apply cut c", "bad_file", &["truncated"]);
    sandbox.refuses("disk apply flipped c", "bad_file", &["damaged"]);
    sandbox.refuses("disk import vmdk c", "bad_file", &["VMDK", "qemu-img convert"]);
    sandbox.refuses("disk import vhdx c", "bad_file", &["VHDX"]);
    sandbox.refuses("disk import small.gz c", "bad_file", &["gzip"]);
    sandbox.refuses("disk import sub/top c", "bad_file", &["--allow-backing-outside"]);
    sandbox.refuses("disk import absent c", "bad_file", &["absent", "No such file"]);
    sandbox.refuses("disk import sub c", "bad_file", &["directory"]);
    sandbox.refuses("disk import small a", "name_taken", &["--force"]);
    sandbox.refuses("disk export c out", "unknown_disk", &["no disk `c`"]);
    sandbox.refuses("disk rm c", "unknown_disk", &["no disk `c`"]);
    sandbox.refuses("image rm a", "unknown_image", &["is a disk"]);
    sandbox.rewarm(&["disk", "import", "small", "c/../a"]).says(2, &["`c/../a` is not a name"]);

    sandbox.sh("./rewarm disk import sub/top top --allow-backing-outside
        ./rewarm disk import small.gz a --format raw --force");
    sandbox.assert_disk("top", "a.raw");
    sandbox.assert_disk("a", "small.gz");
}

#[test]
fn an_import_whose_client_dies_makes_no_disk() {
    let sandbox = empty();
    let mut client =
        sandbox.rewarm_command(&["disk", "import", "-", "cut"]).stdin(Stdio::piped()).spawn().unwrap();
    client.stdin.as_mut().unwrap().write_all(&vec![1; 64 << 20]).unwrap();
    client.kill().unwrap();
    client.wait().unwrap();
    // A shutdown waits for work in progress.
    eventually("the daemon is idle", || sandbox.rewarm(&["shutdown"]).0.status.success());
    assert_eq!(sandbox.disk_names(), [] as [&str; 0]);
}

#[test]
fn a_disk_of_16_tib_is_taken_and_a_larger_one_is_refused() {
    let sandbox = empty();
    sandbox.sh("qemu-img create -q -f qcow2 limit 16T; qemu-io -c 'write -P 7 17592186040320 4k' limit
        qemu-img create -q -f qcow2 over 17T; ./rewarm disk import limit limit");
    assert_eq!(sandbox.json(&["store", "stats"])["names"][0]["logical_bytes"], 16_u64 << 40);
    sandbox.refuses("disk import over over", "bad_file", &["16 TiB"]);
}

#[test]
fn bash_completes_a_subcommand() {
    let sandbox = empty();
    sandbox.write(
        "complete",
        "source <(./rewarm completions bash); COMP_WORDS=(rewarm disk exp); COMP_CWORD=2
        _rewarm rewarm exp disk; echo ${COMPREPLY[@]}",
    );
    assert_eq!(sandbox.sh("bash complete"), "export\n");
}
