//! The tools that need no file tool of the guest's. cli/tests/sessions has the rest.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use rewarm_api::TurnOutcome::Answered;
use rewarm_api::routes;
use serde_json::json;

use crate::host::Host;
use crate::played::{Played, has, lacks};
use crate::user::request;

#[test]
fn the_shell_keeps_its_folder_variables_and_functions_and_gets_each_new_secret() {
    let host = Host::new("");
    let set_secret = |value: Option<&str>| {
        let secret = json!({ "subject": { "image": "app" }, "name": "KEY", "value": value });
        host.admin().post(&routes::SET_SECRET, &request(secret)).unwrap();
    };
    let session = Played::new(&host);
    let first = session
        .shell("mkdir 'a b'; cd 'a b'; plain=1; export KEY='its own'; twice() { echo $1 $1; }; exit 3");
    has(first, &["[The shell is now in ", "/a b.]\n[exit status 3]"]);
    assert_eq!(
        session.shell("twice $plain; basename \"$PWD\"; printenv KEY"),
        "1 1\na b\nits own\n[exit status 0]"
    );
    session.finish("Done.", Answered);

    for (secret, seen) in [(Some("k3y-0f-the-tests"), "1 16\n"), (None, "1 0\n")] {
        set_secret(secret);
        session.prompt(json!({ "text": "Again" }));
        has(session.shell("echo $plain ${#KEY}"), &[seen]);
        session.finish("Done.", Answered);
    }
}

#[test]
fn search_takes_usual_expressions_context_and_case_and_looks_wherever_it_is_told_to() {
    let host = Host::new("");
    Played::commit(&host, "printf 'one\\nPort 8080\\nthree\\nfour\\n' >'é.conf'; echo built/ >.gitignore");
    let session = Played::new(&host);
    session.shell("mkdir built; echo 'port 1' >built/out; seq 100000 >built/many; echo 'port 2' >new");
    let search = |arguments| session.call("search", arguments);
    assert_eq!(search(json!({ "pattern": r"port\s\d+" })), "new:1:port 2\n");
    assert_eq!(
        search(json!({ "pattern": r"port \d{4}", "ignore_case": true, "context": 1, "path": "*.conf" })),
        "é.conf-1-one\né.conf:2:Port 8080\né.conf-3-three\n"
    );
    assert_eq!(search(json!({ "pattern": "port", "path": "built" })), "built/out:1:port 1\n");
    assert_eq!(search(json!({ "path": "/workspace/built" })), "built/many\nbuilt/out\n");
    has(search(json!({ "pattern": ".", "path": "built/many" })), &["many:1:1\n", "[There is more."]);
    let outside = host.home.path().join("app");
    assert_eq!(
        search(json!({ "pattern": "^one", "path": outside.join("code.txt") })),
        format!("{}/code.txt:1:one\n", outside.display())
    );
    assert_eq!(search(json!({ "pattern": "absent" })), "Nothing matches.");
    has(search(json!({ "pattern": "(" })), &["Error: ", "parenthesis"]);
    has(search(json!({ "pattern": "a", "path": "nowhere" })), &["Error: /workspace/nowhere does not exist"]);
}

#[test]
fn pages_are_fetched_at_once_and_come_back_in_order_as_text() {
    let host = Host::new("");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let fetch = |path: &str| {
        json!({ "url": format!("http://{}/{path}", listener.local_addr().unwrap()) }).to_string()
    };
    let session = Played::new(&host);
    session.request().reply(
        "",
        &[("fetch", &fetch("page")), ("fetch", &fetch("gone")), ("fetch", r#"{"url":"file:///etc/passwd"}"#)],
        false,
    );

    // Neither is answered until both have been asked for.
    let connections: Vec<_> = listener.incoming().take(2).map(Result::unwrap).collect();
    for mut connection in connections {
        let head: Vec<_> = BufReader::new(&connection)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        let (status, body) = if head[0].contains("/page") {
            (200, "<h1>Title</h1><script>x()</script>")
        } else {
            (404, "Gone")
        };
        write!(
            connection,
            "HTTP/1.1 {status} X\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n{body}"
        )
        .unwrap();
    }
    has(session.news(), &["[status 200]\n# Title\nError: [status 404]\nGone\nError: curl"]);
    lacks(session.news(), &["x()", "root:"]);
}
