//! A session with a real browser in the guest.

use serde_json::{Value, json};

use crate::gitea::Gitea;
use crate::session::{Session, has};
use crate::{COMMIT_ALL, sandbox};

#[test]
fn the_browsers_pictures_go_to_the_model_and_with_its_video_to_the_pull_request() {
    let sandbox = sandbox();
    let recipe = "base.packages = ['chromium', 'busybox']\nmachine.memory = '2GiB'\nservices.web.run = 'busybox httpd -f -p 8000'";
    sandbox.write("app/rewarm.toml", recipe);
    sandbox.write("app/index.html", "<button onclick=\"this.innerText = 'Pressed'\">Old</button>");
    sandbox.sh(&format!("cd app; {COMMIT_ALL}; git branch -M main"));
    let gitea = Gitea::start(&sandbox);
    gitea.login("first", 0);

    let session = Session::new(&sandbox, &[&gitea.repository(), "Rename the button", "--user", "first"]);
    let open = |keep: &str| {
        session.call("browser", json!({ "action": "open", "url": "http://localhost:8000", "keep": keep }))
    };
    has(open("before"), &["Old", "[image]"]);
    session.call("edit", json!({ "path": "index.html", "old": "Old", "new": "New" }));
    has(open("after"), &["New", "[image]"]);
    has(session.call("browser", json!({ "action": "click", "selector": "button" })), &["Pressed"]);
    let info = session.finish("Renamed.", "delivered");

    let pull = gitea.get("issues/1");
    has(&pull["body"], &["unverified", "![before](http", "![after](http", "[A video of the browser](http"]);
    let names: Vec<_> =
        pull["assets"].as_array().unwrap().iter().map(|asset| asset["name"].clone()).collect();
    assert_eq!((names.len(), &Value::from(names)), (3, &info["artifacts"]));
}
