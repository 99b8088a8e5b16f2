//! A repository with a web server, and its image, built once.

use std::sync::LazyLock;

use crate::sandbox::{BASE, PEERS, Sandbox, Template};

const RECIPE: &str = r#"
[machine]
memory = "512MiB"
user = "dev"

[env]
PATH = "/opt/own:/usr/bin:/bin"

[build]
warm = ["bash -l -c true"]

[services.web]
run = "exec python3 web.py"
ready = "bash -c '</dev/tcp/127.0.0.1/8000'"
restart_on_sync = false
"#;

static TEMPLATE: LazyLock<Template> = LazyLock::new(|| {
    Template::new(|sandbox| {
        sandbox.write("app/rewarm.toml", &format!("{BASE}{RECIPE}"));
        sandbox.write("app/web.py", include_str!("clients/guest_web.py"));
        sandbox.write("app/agent/__main__.py", include_str!("clients/guest_agent.py"));
        sandbox.sh(&format!(
            "cd app; cp -r {PEERS}/agent .; git init -q -b main; git add .; git commit -qm first"
        ));
        sandbox.rewarm(&["image", "build", "./app"]).ok();
    })
});

/// A sandbox with the repository `./app` and its image `app`.
pub(crate) fn built() -> Sandbox {
    TEMPLATE.copy()
}
