//! Any host answers any call, and new work goes where it starts soonest.

use serde_json::Value;

use crate::hosts::{Fleet, Host};
use crate::sandbox::eventually;
use crate::session::{Session, has};

#[test]
fn a_host_passes_on_calls_streams_and_previews_as_their_caller_and_takes_none_from_a_stranger() {
    let (fleet, model) = Fleet::new();
    let (owner, door) = (fleet.founder(""), fleet.member("fleet.prefetch = 'used'"));
    let [token, other] = ["first", "second"].map(|user| owner.rewarm(&["token", "create", user]).ok());
    let vm = door.remotely(&token, "./rewarm vm start app").ok().trim().to_owned();
    assert_eq!(door.host_of(&vm), *owner.id);

    let work = format!(
        "head -c 3000000 /dev/urandom >file; ./rewarm vm cp file {vm}:/tmp/; ./rewarm vm exec {vm} -- cat /tmp/file | cmp file
         echo piped | ./rewarm vm exec {vm} -- cat; ./rewarm vm shell {vm} -- tty; ./rewarm run app -- echo ran
         ./rewarm vm exec --detach {vm} -- python3 -m http.server 8000 >&2; ./rewarm vm rm $(./rewarm vm fork {vm})"
    );
    has(door.remotely(&token, &work).ok(), &["piped\n/dev/pts/", "ran\n"]);
    let link = door.remotely(&token, &format!("./rewarm vm preview {vm} 8000")).ok();
    let [from, to] = [&owner, &door].map(|host| format!(":{}", host.url.rsplit(':').next().unwrap()));
    assert!(link.contains(&from), "{link}");
    let link = link.replace(&from, &to);
    eventually("the preview answers", || {
        door.sh(&format!("curl -sL -c jar '{}'", link.trim())).contains("calc.py")
    });
    door.remotely(&other, &format!("./rewarm vm exec {vm} -- true")).says(125, &[&vm]);
    door.remotely("wrong", &format!("./rewarm vm exec {vm} -- true")).says(125, &["token"]);
    door.remotely(&token, "./rewarm host list").says(1, &["only an admin"]);

    let session = Session::played_by(&door, model).started(&["app", "Go"]);
    session.shell("echo one >NOTES");
    has(session.verb("diff", &[]).ok(), &["+one"]);
    session.finish("Done.", "delivered");
    assert_eq!((door.host_of(&session.vm()), door.vm_processes().len()), (Value::from(&*owner.id), 0));

    let stranger = rcgen::generate_simple_self_signed(["rewarm-host".to_owned()]).unwrap();
    door.write("stranger.pem", &(stranger.cert.pem() + &stranger.signing_key.serialize_pem()));
    let address = door.seen(&owner)["address"].as_str().unwrap().to_owned();
    for identity in ["", "--cert stranger.pem"] {
        let ask = format!(
            "curl -sk {identity} -H 'rewarm-relayed: 1 socket' -w '%{{http_code}}' https://{address}/v1/vms || true"
        );
        assert_eq!(door.sh(&ask), "000", "{identity}");
    }
}

#[test]
fn work_goes_to_a_host_that_can_resume_it_and_has_room_and_among_those_to_one_that_has_the_image() {
    let (fleet, _) = Fleet::new();
    let (warm, cold) = (fleet.founder("leases.max_vms = 1"), fleet.member("fleet.prefetch = 'used'"));
    // One has the other engine, if that runs here at all, and one says that it has another machine.
    let (mut other_engine, mut other_machine) = (fleet.empty(""), fleet.empty(""));
    other_engine.variables.push(("REWARM_ENGINE", "kvm".to_owned()));
    other_machine.write("bin/qemu-system-x86_64", "#!/bin/sh\necho QEMU emulator version 99.0.0");
    other_machine.sh("chmod +x bin/*");
    other_machine.variables.push(("PATH", format!("{}:/usr/bin:/bin", other_machine.path("bin").display())));
    other_engine.serve();
    other_machine.serve();
    assert_eq!(warm.seen(&other_machine)["engine"], "qemu");
    let token = warm.rewarm(&["token", "create", "first"]).ok();
    let start = |door: &Host| door.remotely(&token, "./rewarm vm start app").ok().trim().to_owned();

    assert_eq!(cold.host_of(&start(&other_engine)), *warm.id);
    eventually("the host says that it is full", || cold.seen(&warm)["vms"] == 1);
    for door in [&other_machine, &other_engine] {
        let vm = start(door);
        assert_eq!(door.host_of(&vm), *cold.id);
        door.remotely(&token, &format!("./rewarm vm exec {vm} -- python3 -m pytest -q")).exits(1);
    }
}
