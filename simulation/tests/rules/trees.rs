//! What the daemon refuses of a working tree, whatever its client has checked.

use rewarm_api::kind::Streamed;
use rewarm_api::{Code, Event, Failure, Incoming, MAX_TREE_BYTES, Route, routes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::host::Host;
use crate::image::sh;
use crate::user::{User, refusal, request};

/// Opens a stream that must fail, and sends `upload` if that is asked for.
fn failure_of<Body: Serialize + DeserializeOwned, T: DeserializeOwned>(
    user: &User<'_>,
    route: &Route<impl Streamed, (), Body, T>,
    body: Value,
    upload: &[u8],
) -> Failure {
    user.host.runtime.block_on(async {
        let (mut writer, mut reader) = user.client.stream(route, &request(body)).await.unwrap();
        loop {
            match reader.next().await.unwrap() {
                Incoming::Event(Event::FilesWanted) => writer.input(upload.to_vec()).await,
                Incoming::Event(Event::Failed(failure)) => return failure,
                Incoming::Event(Event::Done(_)) => panic!("it should be refused"),
                _ => {}
            }
        }
    })
}

#[test]
fn an_upload_that_is_too_large_or_leaves_the_tree_gets_no_vm_and_no_session() {
    let host = Host::new("");
    let ada = host.member("ada");
    let scratch = tempfile::tempdir().unwrap();
    sh(scratch.path(), "mkdir tree; touch out; cd tree; tar -cPf - ../out | zstd >../upload");
    let climbing = std::fs::read(scratch.path().join("upload")).unwrap();
    let tree = |bytes: u64| json!({ "base": "1".repeat(40), "head": "1".repeat(40), "bytes": bytes });

    for (bytes, code, cause) in [
        (MAX_TREE_BYTES + 1, Code::TooLarge, "64 MiB"),
        (climbing.len() as u64, Code::BadRequest, "leaves the tree"),
        (1, Code::BadRequest, "length"),
    ] {
        let body = json!({
            "target": { "image": "app" }, "command": {}, "subject": { "image": "app" }, "text": "Hello",
            "tree": tree(bytes),
        });
        for failure in [
            failure_of(&ada, &routes::RUN, body.clone(), &climbing),
            failure_of(&ada, &routes::LEASE, body.clone(), &climbing),
            failure_of(&ada, &routes::CREATE_TREE_SESSION, body, &climbing),
        ] {
            assert!(failure.code == code && failure.message.contains(cause), "{failure:?}");
        }
    }
    assert_eq!(refusal(ada.lease_with(json!({ "tree": tree(0) }))), Code::BadRequest);
    assert!(ada.vms().is_empty() && ada.list(&routes::LIST_SESSIONS).is_empty());
}

#[test]
fn a_remote_leads_only_those_to_its_image_who_may_use_that() {
    let host = Host::new("");
    let ada = host.member("ada");
    let source = ada.list(&routes::LIST_IMAGES).remove(0).source;
    let find = || {
        let remotes = [json!("https://git.test/fork"), json!(source)]
            .map(|url| json!({ "url": url, "commit": "1".repeat(40) }));
        ada.post(&routes::FIND_TREE_BASE, &request(json!({ "remotes": remotes })))
    };
    let found = find().unwrap();
    assert_eq!((found.image.to_string(), found.commit), ("app".to_owned(), None));
    host.configure("repositories.'../app'.users = ['grace']");
    assert_eq!(refusal(find()), Code::Forbidden);
}

#[test]
fn a_command_over_its_limit_is_too_large() {
    let host = Host::new("");
    let ada = host.member("ada");
    let route = routes::EXEC.at(ada.lease().unwrap());
    let failure = failure_of(&ada, &route, json!({ "argv": ["x".repeat(4 << 20)] }), &[]);
    assert_eq!(failure.code, Code::TooLarge);
}
