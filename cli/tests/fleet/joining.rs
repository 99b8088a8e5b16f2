//! From a single host to a fleet, and from a backup.

use crate::hosts::{Fleet, IS_MARKED, MARK};
use crate::sandbox::Ran;
use crate::sandbox::postgres::{self, Postgres};
use crate::session::{Session, has};

#[test]
fn one_command_moves_all_that_a_single_host_has_and_the_fleet_then_does_without_that_host() {
    let (fleet, model) = Fleet::new();
    let mut first = fleet.single();
    assert!(first.json(&["host", "list"])[0]["id"].is_null());
    first.rewarm(&["host", "join"]).says(1, &["first put the fleet's `database_url` and `remote`"]);
    let vm = first.start();
    first.exec(&vm, MARK).ok();
    let (snapshot, token) =
        (first.vm(&["snapshot", &vm]), first.rewarm(&["token", "create", "--admin"]).ok());
    first.sh("head -c 300001 /dev/urandom >disk; ./rewarm disk import disk data; echo hush-hush-1 | ./rewarm secret set app KEY");
    let session = Session::played_by(&first, model).started(&["app", "Go"]);
    session.shell("echo one >NOTES");
    session.finish("Done.", "delivered");
    let (events, (id, model)) = (session.events(), (session.id, session.server));

    fleet.enrol(&first, "");
    Ran(first.with_keys(&["serve"]).output().unwrap()).says(1, &["rewarm host join"]);
    first.rewarm(&["host", "join"]).says(1, &["s3://"]);
    let joined = Ran(first.with_keys(&["host", "join"]).output().unwrap()).ok();
    has(joined.split_whitespace().collect::<Vec<_>>().join(" "), &["disks and images 2", "VMs 2"]);
    first.rewarm(&["host", "join"]).says(1, &["a member already"]);
    first.kill();

    let second = fleet.member("");
    second.exec(&vm, IS_MARKED).ok();
    second.exec(&second.vm(&["start", &snapshot]), IS_MARKED).ok();
    let export =
        format!("./rewarm disk export data - | cmp '{}'; ./rewarm secret list", first.path("disk").display());
    has(second.remotely(&token, &export).ok(), &["KEY"]);
    let session = Session { id, ..Session::played_by(&second, model) };
    assert_eq!(session.events(), events);
    session.prompt("More");
    has(session.shell("cat NOTES"), &["one\n"]);
    session.finish("Done.", "answered");
}

#[test]
fn a_dump_of_the_database_brings_back_what_was_removed_since() {
    let (mut fleet, _) = Fleet::new();
    let mut first = fleet.founder("");
    let vm = first.start();
    first.exec(&vm, MARK).ok();
    first.vm(&["pause", &vm]);
    let dump = tempfile::NamedTempFile::new().unwrap();
    let file = dump.path().to_str().unwrap();
    postgres::client("pg_dump", &["--format=custom", "--file", file, &fleet.database]);
    first.sh(&format!("./rewarm vm rm {vm}; ./rewarm image rm app; ./rewarm store gc; ./rewarm store gc"));
    first.kill();

    fleet.database = Postgres::shared().database();
    postgres::client("pg_restore", &["--exit-on-error", "--dbname", &fleet.database, file]);
    fleet.sql("DELETE FROM hosts");
    // The data directory is newer than the dump, and must not be trusted.
    fleet.enrol(&first, "");
    first.serve();
    first.exec(&vm, IS_MARKED).ok();
    first.run("app", "true").ok();
}
