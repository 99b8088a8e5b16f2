//! Losing a host or an object.

use serde_json::{Value, json};

use crate::hosts::{Fleet, Host, IS_MARKED, MARK};
use crate::relay::Relay;
use crate::sandbox::eventually;
use crate::session::{Session, has, lacks};

fn installed(host: &Host) -> String {
    host.run("app", "cat /var/installed").ok()
}

#[test]
fn when_a_host_dies_in_a_turn_its_session_goes_on_from_its_last_upload_and_says_what_was_lost() {
    let (fleet, model) = Fleet::new();
    let (mut doomed, other) = (fleet.founder(""), fleet.member("fleet.prefetch = 'used'"));
    let (leased, session) = (other.start(), Session::played_by(&other, model).started(&["app", "Go"]));
    other.exec(&leased, MARK).ok();
    let snapshot = other.vm(&["snapshot", &leased]);
    other.exec(&leased, "touch /root/later").ok();
    session.shell(MARK);
    session.finish("Done.", "answered");
    session.prompt("More");
    session.call("write", json!({ "path": "LATER", "content": "later" }));
    session.request().call("shell", json!({ "command": "touch /run/began; sleep 1000" }));
    let vm = session.vm();
    eventually("the command runs", || other.exec(&vm, "test -e /run/began").0.status.success());
    assert_eq!(other.host_of(&vm), *doomed.id);
    doomed.kill();

    let told = ["The session's host was lost", "What 2 tool calls did in it since then is lost", "LATER"];
    has(session.news(), &told);
    has(session.shell(&format!("{IS_MARKED} && ! ls LATER /run/began")), &["[exit status 0]"]);
    session.finish("Done.", "answered");
    has(session.verb("watch", &[]).ok(), &told);
    assert_eq!(
        (other.host_of(&session.vm()), &other.seen(&doomed)["state"]),
        (other.id.clone().into(), &"lost".into())
    );

    // A VM of no session waits for its owner's word.
    other.exec(&leased, "true").says(125, &["is lost", "vm resume"]);
    other.rewarm(&["vm", "resume", &leased]).says(0, &["all since its upload at"]);
    for vm in [leased, other.vm(&["start", &snapshot])] {
        other.exec(&vm, &format!("{IS_MARKED} && ! test -e /root/later")).ok();
    }
}

#[test]
fn a_host_that_is_cut_off_cannot_write_to_a_session_that_has_moved_and_works_again_on_its_return() {
    let (fleet, model) = Fleet::new();
    let (cut, other) = (fleet.founder(""), fleet.member("fleet.prefetch = 'used'"));
    let session = Session::played_by(&other, model).started(&["app", "Go"]);
    session.shell(MARK);
    session.finish("Done.", "answered");
    session.prompt("More");
    let stale = session.request();
    let address = other.seen(&cut)["address"].as_str().unwrap().to_owned();
    let from_peers = Relay::to(address.rsplit(':').next().unwrap().parse().unwrap());
    let relays = [&cut.to_database, &cut.to_bucket, &from_peers];
    relays.iter().for_each(|relay| relay.set_cut(true));
    // It cannot correct its address meanwhile, or look up another host's.
    fleet.sql(&format!(
        r#"UPDATE hosts SET report = report || '{{"address": "127.0.0.1:{}"}}' WHERE id = '{}'"#,
        from_peers.port, cut.id
    ));
    // It still has the model and its VM, and its write is on the way when the other host takes over.
    stale.call("shell", json!({ "command": "echo stale-owner >STALE" }));

    // A call that was meant for it waits for the next owner.
    session.verb("diff", &[]).ok();
    assert!(from_peers.take().bytes_sent > 0);
    has(session.shell(IS_MARKED), &["The session's host was lost", "[exit status 0]"]);
    assert!(!cut.vm_processes().is_empty());
    relays.iter().for_each(|relay| relay.set_cut(false));
    eventually("the stale VM has ended", || cut.vm_processes().is_empty());
    session.shell("echo one >NOTES");
    session.finish("Done.", "delivered");

    lacks(Value::from(session.events()), &["stale-owner"]);
    assert_eq!(
        fleet.origin.sh(&format!("git -C app.git diff --name-only main {}", session.branch())),
        "NOTES\n"
    );
    cut.exec(&session.vm(), "test -e NOTES").ok();
    assert_eq!(cut.host_of(&session.vm()), *other.id);
    assert_eq!(cut.host_of(&cut.start()), *cut.id);
}

#[test]
fn a_build_or_a_push_that_dies_with_its_host_changes_nothing_and_leaves_nothing() {
    let (fleet, _) = Fleet::new();
    let rules = "fleet.keep_deleted = '0s'";
    let (mut builder, mut pusher, other) =
        (fleet.founder(rules), fleet.warm_member(rules), fleet.warm_member(rules));
    let (before, build) = (fleet.objects(), ["image", "build", &fleet.repository]);
    fleet.commit("two");

    let mut building = builder.rewarm_command(&build).spawn().unwrap();
    eventually("the build has a VM", || !builder.vm_processes().is_empty());
    builder.kill();
    assert!(!building.wait().unwrap().success());
    assert_eq!(installed(&other), "one\n");

    pusher.to_bucket.cut_after_uploads(2);
    let mut pushing = pusher.rewarm_command(&build).spawn().unwrap();
    eventually("the push is under way", || pusher.to_bucket.is_cut());
    pusher.kill();
    pusher.to_bucket.set_cut(false);
    assert!(!pushing.wait().unwrap().success());
    assert_eq!(installed(&other), "one\n");
    eventually("a part of it has arrived", || fleet.objects() != before);

    for host in [&builder, &pusher] {
        eventually("the host can be forgotten", || {
            other.rewarm(&["host", "rm", &host.id]).0.status.success()
        });
    }
    other.rewarm(&["store", "gc"]).ok();
    assert!(fleet.objects().iter().all(|object| before.contains(object)));
    other.rewarm(&build).ok();
    other.rewarm(&["host", "drain"]).ok();
    assert_eq!(installed(&fleet.member("")), "two\n");
}

#[test]
fn a_corrupt_object_is_named_spares_running_vms_and_is_replaced_from_a_host_that_has_it() {
    let (fleet, _) = Fleet::new();
    let mut first = fleet.founder("");
    let (before, running, moved) = (fleet.objects(), first.start(), first.start());
    first
        .exec(
            &moved,
            &format!(
                "head -c 20000000 /dev/urandom >/dev/shm/noise; sha1sum /dev/shm/noise >/root/sum; {MARK}"
            ),
        )
        .ok();
    first.vm(&["pause", &moved]);
    let query = format!(
        "SELECT lpad(to_hex(id), 16, '0') AS name FROM objects WHERE lpad(to_hex(id), 16, '0') <> ALL ('{{{}}}') ORDER BY bytes DESC LIMIT 1",
        before.join(",")
    );
    let object = fleet.sql(&query);
    first.sh(&format!(
        "url={}/{object}; curl -sfo object $url
         printf corrupt | dd of=object bs=1 seek=$(($(wc -c <object) / 2)) conv=notrunc; curl -sfT object $url",
        fleet.objects_url()
    ));
    first.exec(&running, "python3 -m pytest -q").exits(1);
    first.vm(&["rm", &running]);
    first.rewarm(&["shutdown"]).ok();
    first.kill();

    let second = fleet.member("");
    second.exec(&moved, "true").says(125, &["s3://", &object]);
    assert_eq!(second.state_of(&moved), "paused");
    second.run("app", "true").ok();
    first.serve();
    first.rewarm(&["host", "drain"]).ok();
    eventually("it is replaced", || first.log().contains(&format!("{object} was damaged in the bucket")));
    second.exec(&moved, &format!("{IS_MARKED} && sha1sum -c /root/sum")).ok();
    assert_eq!(second.host_of(&moved), *second.id);
}
