//! Killing the daemon at each step of a turn that pushes. The log must then say what the branch has.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use nix::sys::signal::SIGKILL;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::fixture::built;
use crate::sandbox::signal;
use crate::session::Session;

const SEED: u64 = 1;
/// Those of each scripted reply.
const REPLY_TOKENS: u64 = 140;

/// When the daemon dies.
#[derive(Clone, Copy, Debug)]
enum Kill {
    Never,
    /// This long after the turn's event with this index.
    After(usize, Duration),
    /// From this hook of the repository.
    In(&'static str),
}

/// Has a turn write the file `name`. Returns how many events the turn took.
fn turn(session: &Session<'_>, name: &str, kill: Kill) -> usize {
    let (sandbox, before) = (session.sandbox, session.events().len());
    let daemon = u32::try_from(sandbox.json(&["status"])["pid"].as_u64().unwrap()).unwrap();
    if let Kill::In(hook) = kill {
        sandbox
            .write(format!("origin.git/hooks/{hook}"), &format!("#!/bin/sh\nrm \"$0\"; kill -9 {daemon}\n"));
        sandbox.sh("chmod +x origin.git/hooks/*");
    }
    // The follower starts the next daemon, with the model's key.
    let mut follower = session
        .command(&["session", "events", &session.id, "--follow", "--after", &before.to_string()])
        .spawn()
        .unwrap();
    let events = BufReader::new(follower.stdout.take().unwrap());
    let reader = std::thread::spawn(move || {
        for (index, event) in events.lines().map(Result::unwrap).enumerate() {
            if let Kill::After(wanted, delay) = kill
                && index == wanted
            {
                std::thread::sleep(delay);
                signal(daemon, SIGKILL);
            }
            if event.contains(r#""type":"turn_ended""#) {
                return index + 1;
            }
        }
        panic!("the follower ended after {kill:?}");
    });
    // Its own answer may be lost with the daemon.
    session.verb("prompt", &[name]);
    while !reader.is_finished() {
        match session.server.next_within(Duration::from_millis(10)) {
            Some(request) if request.news().contains("Wrote") => request.say("Done."),
            Some(request) => request.call("write", json!({ "path": name, "content": name })),
            None => {}
        }
    }
    follower.kill().unwrap();
    follower.wait().unwrap();
    if !matches!(kill, Kill::Never) {
        crate::sandbox::eventually("the daemon has ended", || {
            std::fs::read_link(format!("/proc/{daemon}/exe")).is_err()
        });
    }
    reader.join().unwrap()
}

/// The tokens that are booked, less those of the replies in the log, none of which may be missing.
fn unlogged_tokens(session: &Session<'_>) -> u64 {
    let booked = session.sandbox.json(&["overview"])["models"][0]["tokens"].as_u64().unwrap();
    let replies = session.events().iter().filter(|event| event["type"] == "reply").count();
    booked.checked_sub(replies as u64 * REPLY_TOKENS).expect("each logged reply is booked")
}

#[test]
fn wherever_the_daemon_is_killed_the_turn_is_delivered_and_the_log_has_each_commit_of_the_branch() {
    let sandbox = built();
    sandbox.sh("git clone -q --bare --template= app origin.git");
    sandbox.move_image_to(&format!("file://{}", sandbox.path("origin.git").display()));
    let session = Session::new(&sandbox, &["app", "Go"]);
    session.shell("touch first");
    session.finish("Done.", "delivered");
    let git =
        |command: &str| sandbox.sh(&format!("cd origin.git; branch={}; git {command}", session.branch()));

    let mut random = rand::rngs::StdRng::seed_from_u64(SEED);
    let steps = turn(&session, "second", Kill::Never);
    let at_steps =
        (0..steps).map(|step| Kill::After(step, Duration::from_millis(random.random_range(0..20))));
    let mut unlogged = 0;
    for (number, kill) in at_steps.chain(["pre-receive", "post-receive"].map(Kill::In)).enumerate() {
        let name = format!("file{number}");
        turn(&session, &name, kill);
        // A reply that the kill kept out of the log was paid for all the same.
        let before = std::mem::replace(&mut unlogged, unlogged_tokens(&session));
        assert!([before, before + REPLY_TOKENS].contains(&unlogged), "{kill:?}");
        let (info, events) = (session.info(), session.events());
        assert_eq!(info["outcome"], "delivered", "{kill:?}:\n{}", session.verb("watch", &[]).ok());
        assert_eq!(info["commit"], git("rev-parse $branch").trim(), "{kill:?}");
        assert_eq!(git(&format!("show $branch:{name}")), name);
        let pushes = events.iter().filter(|event| event["type"] == "pushed");
        let logged: BTreeSet<_> =
            pushes.flat_map(|push| push["commits"].as_array().unwrap()).flat_map(|id| id.as_str()).collect();
        assert_eq!(logged, git("rev-list main..$branch").lines().collect(), "{kill:?}");
    }

    session.verb("rewind", &["1"]).ok();
    turn(&session, "last", Kill::Never);
    assert_eq!(git("diff --name-only main $branch"), "first\nlast\n");
}
