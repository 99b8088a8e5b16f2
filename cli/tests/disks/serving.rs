//! `disk serve`, with real clients, through commits and crashes.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::fixture::two_disks;
use crate::sandbox::{Ran, Sandbox, eventually};

const WRITE: &str = "qemu-io -f raw -c 'write -P 7 17M 70000' -c 'write -z 16777316 5000' -c flush";
const READ: &str = "qemu-io -f raw -c 'read -P 7 17M 70000'";
const URI: &str = "'nbd+unix:///?socket=sock'";

/// A server that is killed when this is dropped.
pub(crate) struct Server(Option<Child>);

impl Server {
    /// `arguments` must name the socket `sock`.
    pub(crate) fn start(sandbox: &Sandbox, arguments: &str) -> Self {
        let arguments: Vec<_> = ["disk", "serve"].into_iter().chain(arguments.split(' ')).collect();
        let mut child = sandbox.rewarm_command(&arguments).spawn().unwrap();
        eventually("it listens", || {
            UnixStream::connect(sandbox.path("sock")).is_ok() || child.try_wait().unwrap().is_some()
        });
        assert!(child.try_wait().unwrap().is_none(), "{:?}", child.wait_with_output());
        Self(Some(child))
    }

    pub(crate) fn stop(mut self, signal: Signal) -> Ran {
        let child = self.0.take().unwrap();
        kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        Ran(child.wait_with_output().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

/// Leaves the changes of a killed server, and their expected result as `changed.raw`.
fn crash_while_serving(sandbox: &Sandbox) {
    let _server = Server::start(sandbox, "a --nbd sock");
    sandbox.sh(&format!("{WRITE} {URI}; cp a.raw changed.raw; {WRITE} changed.raw"));
}

#[test]
fn a_commit_holds_what_clients_wrote_although_the_disk_the_cache_and_the_daemon_went_meanwhile() {
    let sandbox = two_disks();
    let server = Server::start(&sandbox, "a --nbd sock --commit c");
    assert_eq!(sandbox.path("sock").metadata().unwrap().mode() & 0o777, 0o600);
    sandbox.sh(&format!(
        r#"./rewarm disk rm a b; ./rewarm store gc; ./rewarm shutdown; rm -r "$REWARM_DATA_DIR/cache"
        {WRITE} {URI}; {WRITE} a.raw; nbdcopy {URI} copy.raw; cmp copy.raw a.raw"#
    ));
    assert_eq!(server.stop(Signal::SIGTERM).ok(), "c\n");
    assert!(!sandbox.path("sock").exists());
    assert_eq!(sandbox.sh(r#"./rewarm store gc >&2; ls "$REWARM_DATA_DIR/overlays""#), "");
    sandbox.assert_disk("c", "a.raw");
}

#[test]
fn a_pack_truncated_under_a_server_fails_only_its_reads_until_the_data_is_imported_again() {
    let sandbox = two_disks();
    let _server = Server::start(&sandbox, "a --nbd sock");
    sandbox.sh(&format!(
        r#"truncate -s 4M "$(ls -Sd "$REWARM_DATA_DIR"/store/packs/* | head -n 1)"
        if qemu-io -f raw -c 'read 23M 4k' {URI}; then exit 1; fi; qemu-io -f raw -c 'read 16M 3M' {URI}
        ./rewarm disk import a.raw again; nbdcopy {URI} - | cmp - a.raw"#
    ));
}

#[test]
fn without_commit_the_changes_go() {
    let sandbox = two_disks();
    let server = Server::start(&sandbox, "a --nbd sock");
    sandbox.sh(&format!("{WRITE} {URI}"));
    server.stop(Signal::SIGINT).ok();
    let _server = Server::start(&sandbox, "a --nbd sock");
    sandbox.sh(&format!("nbdcopy {URI} - | cmp - a.raw"));
}

#[test]
fn after_a_crash_the_flushed_changes_are_offered_back_until_they_are_stored() {
    let sandbox = two_disks();
    crash_while_serving(&sandbox);
    sandbox.refuses("disk rm a", "uncommitted", &["--commit", "--force"]);
    let server = Server::start(&sandbox, "a --nbd sock");
    sandbox.sh(&format!("{READ} {URI}"));
    server.stop(Signal::SIGINT).says(0, &["an earlier server left", "are kept"]);
    Server::start(&sandbox, "a --nbd sock --commit c").stop(Signal::SIGINT).ok();
    sandbox.assert_disk("c", "changed.raw");
    sandbox.rewarm(&["disk", "rm", "a"]).ok();
}

#[test]
fn changes_to_a_disk_that_was_replaced_are_a_root_and_come_back_only_on_request() {
    let sandbox = two_disks();
    crash_while_serving(&sandbox);
    sandbox.sh("./rewarm disk import /dev/null a --force; ./rewarm disk rm b; ./rewarm store gc");
    sandbox.refuses("disk serve a --nbd sock", "uncommitted", &["--resume", "--discard"]);
    Server::start(&sandbox, "a --nbd sock --resume --commit c").stop(Signal::SIGINT).ok();
    sandbox.assert_disk("c", "changed.raw");
}

#[test]
fn left_changes_are_dropped_only_on_request() {
    let sandbox = two_disks();
    crash_while_serving(&sandbox);
    let server = Server::start(&sandbox, "a --nbd sock --discard");
    sandbox.sh(&format!("nbdcopy {URI} - | cmp - a.raw"));
    drop(server);
    crash_while_serving(&sandbox);
    sandbox.sh("./rewarm disk rm a b --force; ./rewarm store gc");
    assert_eq!(sandbox.stored_bytes(), 0);
}

#[test]
fn a_commit_whose_name_was_taken_meanwhile_loses_nothing() {
    let sandbox = two_disks();
    let server = Server::start(&sandbox, "a --nbd sock --commit c");
    sandbox.sh(&format!("{WRITE} {URI}; {WRITE} a.raw; ./rewarm disk import b.raw c"));
    server.stop(Signal::SIGINT).says(1, &["`c` exists", "are kept"]);
    Server::start(&sandbox, "a --nbd sock --commit c --force").stop(Signal::SIGINT).ok();
    sandbox.assert_disk("c", "a.raw");
}

#[test]
fn a_taken_name_a_file_and_a_live_socket_are_refused_at_once() {
    let sandbox = two_disks();
    sandbox.refuses("disk serve a --nbd sock --commit b", "name_taken", &["--force"]);
    sandbox.refuses("disk serve c --nbd sock", "unknown_disk", &["no disk `c`"]);
    sandbox.rewarm(&["disk", "serve", "a", "--nbd", "b.raw"]).says(1, &["not a socket"]);
    sandbox.assert_disk("b", "b.raw");
    let _server = Server::start(&sandbox, "a --nbd sock");
    sandbox.rewarm(&["disk", "serve", "b", "--nbd", "sock"]).says(1, &["another server"]);
    sandbox.rewarm(&["disk", "serve", "a"]).says(2, &["--nbd", "--vhost-user"]);
}
