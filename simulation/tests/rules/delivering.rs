//! From the model's last word to the branch.

use rewarm_api::TurnOutcome::{Delivered, Failed};
use serde_json::json;

use crate::host::Host;
use crate::image::sh;
use crate::played::{Played, has, lacks};
use crate::scripted::REVIEW;

#[test]
fn the_model_sees_its_change_before_it_is_committed_and_again_if_more_files_join_it() {
    let host = Host::new("");
    host.model.show_reviews();
    let session = Played::new(&host);
    let files_in_history = || session.git(&format!("log --format= --name-only main..rewarm/{}", session.id));
    session.shell("echo two >code.txt; echo scratch >try.py");
    session.request().say("Done.");
    has(session.news(), &[REVIEW, "M\tcode.txt\nA\ttry.py", "-one\n+two"]);
    session.shell("rm try.py");
    session.finish("Done.", Delivered);
    assert_eq!(files_in_history(), "code.txt");

    session.prompt(json!({ "text": "More" }));
    session.shell("echo three >code.txt");
    has(
        session.call("describe", json!({ "title": "Count on", "body": "It counts." })),
        &["whole change", "-one\n+three"],
    );
    session.shell("touch late.log");
    session.request().say("Done.");
    has(session.news(), &[REVIEW, "A\tlate.log"]);
    session.shell("rm late.log");
    session.finish("Done.", Delivered);
    lacks(files_in_history(), &["late.log"]);
    assert_eq!(session.git(&format!("log -1 --format=%s rewarm/{}", session.id)), "Count on");
}

#[test]
fn an_empty_reply_pushes_nothing() {
    let host = Host::new("");
    let session = Played::new(&host);
    session.shell("echo half >code.txt");
    for _ in 0..2 {
        session.request().say("");
        has(session.news(), &["Your reply was empty"]);
    }
    has(session.finish(" \n", Failed).message.unwrap(), &["nothing was pushed"]);
    assert_eq!(session.git("branch --list 'rewarm/*'"), "");

    session.prompt(json!({ "text": "Go on" }));
    session.finish("Done.", Delivered);
    assert_eq!(session.git(&format!("show rewarm/{}:code.txt", session.id)), "half");
}

#[test]
fn a_push_that_the_server_rejects_goes_back_to_the_model_with_the_reason() {
    let server = tempfile::tempdir().unwrap();
    let host = Host::on_forge(&format!("file://{}/app.git", server.path().display()));
    let hook = r#"read -r _ new _; git cat-file -e "$new:big" 2>/dev/null || exit 0; echo "big is against rule 7"; exit 1"#;
    let serve = format!(
        "git clone -q --bare '{}/app' app.git; cd app.git/hooks; printf '#!/bin/sh\\n%s' '{hook}' >pre-receive; chmod +x pre-receive",
        host.home.path().display()
    );
    sh(server.path(), &serve);
    let session = Played::new(&host);
    session.shell("touch big small");
    session.request().say("Done.");
    has(session.news(), &["not pushed", "big is against rule 7"]);
    has(session.finish("I cannot.", Failed).message.unwrap(), &["rejected", "rule 7"]);

    session.prompt(json!({ "text": "Do without" }));
    session.shell("git reset -q --soft HEAD~; git rm -qf big");
    session.finish("Done.", Delivered);
}
