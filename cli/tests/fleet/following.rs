//! One host's change feed tells of what is done through another.

use std::time::Duration;

use rewarm_api::{Client, Event, Incoming, Nothing, StreamReader, Topic, routes};

use crate::hosts::Fleet;

/// It only keeps a failure from hanging.
const PATIENCE: Duration = Duration::from_mins(3);

async fn until(feed: &mut StreamReader<()>, is_wanted: impl Fn(&Event<()>) -> bool) {
    let wanted =
        async { while !matches!(feed.next().await.unwrap(), Incoming::Event(event) if is_wanted(&event)) {} };
    tokio::time::timeout(PATIENCE, wanted).await.unwrap();
}

fn names(topic: Topic) -> impl Fn(&Event<()>) -> bool {
    move |event| matches!(event, Event::Changed(changed) if changed.topics.contains(&topic))
}

#[test]
fn a_feed_names_what_other_hosts_change_and_ends_when_they_revoke_its_token() {
    let (fleet, _model) = Fleet::new();
    let worker = fleet.founder("");
    let door = fleet.member("fleet.prefetch = 'used'");
    let token = worker.json(&["token", "create", "--admin"]);
    let client = Client::remote(&door.url, token["token"].as_str().unwrap()).unwrap();

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (_writer, mut feed) = runtime.block_on(client.stream(&routes::CHANGES, &Nothing {})).unwrap();
    runtime.block_on(until(&mut feed, |event| matches!(event, Event::Health(_))));

    worker.sh("echo a-value-of-some-length | ./rewarm secret set app KEY");
    runtime.block_on(until(&mut feed, names(Topic::Secrets)));
    worker.rewarm(&["token", "create", "another"]).ok();
    runtime.block_on(until(&mut feed, names(Topic::Tokens)));
    let vm = worker.start();
    assert_eq!(door.host_of(&vm), *worker.id);
    runtime.block_on(until(&mut feed, names(Topic::Vms)));

    worker.rewarm(&["token", "rm", token["id"].as_str().unwrap()]).ok();
    runtime.block_on(until(&mut feed, |event| matches!(event, Event::Failed(_))));
}
