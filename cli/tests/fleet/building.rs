//! Builds and stored credentials, as other hosts see them.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use crate::hosts::Fleet;
use crate::sandbox::{Ran, eventually};

#[test]
fn any_host_follows_and_cancels_a_build_and_records_the_end_of_a_lost_hosts() {
    let (fleet, _model) = Fleet::new();
    let mut builder = fleet.member("");
    let door = fleet.member("");
    let silent_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/slow.git", silent_server.local_addr().unwrap());
    let is_building = || door.rewarm(&["image", "builds"]).ok().contains("slow");

    builder.rewarm(&["image", "build", &url, "--detach"]).ok();
    eventually("the other host lists it", is_building);
    door.rewarm(&["image", "build", &url, "--detach"]).says(1, &["being built already"]);
    let mut follower = door.rewarm_command(&["image", "logs", "slow", "--follow"]).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), format!("==> Fetching {url}"));
    assert_eq!(door.json(&["image", "cancel", "slow"])["outcome"], "cancelled");
    assert_eq!(lines.next().unwrap(), "error: the build was cancelled");
    assert_eq!(follower.wait().unwrap().code(), Some(1));

    eventually("the other host sees its end", || !is_building());
    builder.rewarm(&["image", "build", &url, "--detach"]).ok();
    eventually("the other host lists it", is_building);
    builder.kill();
    eventually("it is settled", || !is_building());
    assert!(door.rewarm(&["image", "show", "slow"]).exits(1).0.contains("interrupted"));
    assert!(door.rewarm(&["image", "logs", "slow"]).ok().starts_with("error: the daemon"));
}

#[test]
fn a_key_that_a_joining_host_has_stored_can_be_read_by_the_hosts_that_were_there() {
    let (fleet, _model) = Fleet::new();
    let member = fleet.member("");
    let joiner = fleet.single();
    joiner.sh("echo a-key | ./rewarm model key openai --url http://127.0.0.1:1/of-the-joiner");
    fleet.enrol(&joiner, "");
    Ran(joiner.with_keys(&["host", "join"]).output().unwrap()).ok();
    eventually("the member has it", || member.rewarm(&["model", "list"]).ok().contains("of-the-joiner"));

    let another = fleet.member("");
    another.rewarm(&["model", "key", "openai", "--forget"]).ok();
    eventually("it is gone there too", || !member.rewarm(&["model", "list"]).ok().contains("stored"));
}
