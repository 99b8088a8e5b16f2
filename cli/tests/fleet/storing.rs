//! The store's commands, on a member that has none of the data.

use nix::sys::signal::SIGTERM;

use crate::hosts::Fleet;
use crate::sandbox::{Ran, eventually, signal};

#[test]
fn each_command_fetches_what_it_needs_with_the_daemons_keys_whatever_the_caller_has() {
    let (fleet, _) = Fleet::new();
    let first = fleet.founder("");
    first.sh("head -c 9M /dev/urandom >a; (head -c 5M a; head -c 1M /dev/urandom) >b
        ./rewarm disk import a a; ./rewarm disk import b b; ./rewarm disk diff a b diff");
    let strange_keys = "export AWS_ACCESS_KEY_ID=other AWS_SECRET_ACCESS_KEY=other";
    let scripts = [
        "./rewarm disk export a - | cmp $there/a",
        &format!("{strange_keys}; ./rewarm disk export b - | cmp $there/b"),
        "./rewarm disk diff a b - | cmp $there/diff",
        "./rewarm disk apply $there/diff c 2>&1 | grep -e --base",
        "./rewarm disk apply $there/diff d --base a; ./rewarm disk export d - | cmp $there/b",
        "./rewarm store push a file://$PWD/out; ./rewarm store push app file://$PWD/out
         ./rewarm --data-dir own store pull a file://$PWD/out; ./rewarm --data-dir own disk export a - | cmp $there/a
         ./rewarm --data-dir own store pull app file://$PWD/out; ./rewarm --data-dir own run app -- true
         ./rewarm --data-dir own shutdown",
        "./rewarm store stats; ./rewarm store verify; ./rewarm disk export a /dev/null
         ./rewarm store gc; ./rewarm store stats; ./rewarm store verify",
    ];
    for script in scripts {
        fleet.member("fleet.prefetch = 'used'").sh(&format!("there={}; {script}", first.path("").display()));
    }
}

#[test]
fn a_host_that_was_forgotten_keeps_the_changes_of_a_served_disk() {
    let (fleet, _) = Fleet::new();
    let mut host = fleet.member("");
    host.sh("head -c 4M /dev/urandom >disk; ./rewarm disk import disk data");
    let serve =
        |arguments: &[&str]| host.rewarm_command(&[&["disk", "serve", "data", "--nbd"], arguments].concat());
    let (mut crashing, mut committing) = (serve(&["first"]), serve(&["second", "--commit", "changed"]));
    let mut server = crashing.spawn().unwrap();
    eventually("it listens", || host.path("first").exists());
    host.sh("for to in disk 'nbd+unix:///?socket=first'; do qemu-io -f raw -c 'write -P 7 1M 5000' -c flush $to; done");
    server.kill().unwrap();
    server.wait().unwrap();
    host.kill();
    fleet.sql("DELETE FROM hosts");

    host.serve();
    assert!(host.log().contains("its store is emptied"), "{}", host.log());
    let server = committing.spawn().unwrap();
    eventually("it listens", || host.path("second").exists());
    signal(server.id(), SIGTERM);
    Ran(server.wait_with_output().unwrap()).ok();
    fleet.member("").sh(&format!("./rewarm disk export changed - | cmp '{}'", host.path("disk").display()));
}
