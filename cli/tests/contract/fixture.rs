//! A repository with two services, and its image, built once.

use std::path::Path;
use std::sync::LazyLock;

use crate::sandbox::{BASE, Sandbox, Template};

const RECIPE: &str = r#"
[machine]
memory = "512MiB"

[env]
FROM_RECIPE = "a b"

[build]
setup = ["echo setup >>/var/steps"]
update = ["echo update >>/var/steps"]
migrate = ["echo migrate >>/var/steps"]
warm = ["echo warm >>/var/steps", "redis-cli set built $(redis-cli info server | grep run_id)"]
inputs = ["tools.sh"]

[services.redis]
run = "exec redis-server --save ''"
ready = "redis-cli ping"
restart_on_sync = false

[services.app]
run = "cat code.txt >>/var/app; echo serving; exec sleep infinity"
ready = "cmp -s code.txt /var/app || tail -n 1 /var/app | cmp -s code.txt"
after = ["redis"]
"#;

static TEMPLATE: LazyLock<Template> = LazyLock::new(|| {
    Template::new(|sandbox| {
        sandbox.write("app/rewarm.toml", &format!("{BASE}{RECIPE}"));
        sandbox.sh("cd app; git init -q -b main; echo one >code.txt; mkdir folder; echo ignored >.gitignore
        touch tools.sh requirements.txt folder/doomed; git add .; git commit -qm first");
        sandbox
            .rewarm(&["run", "./app", "--", "true"])
            .says(0, &["building app", "first use", "Starting service redis"]);
    })
});

/// A sandbox with no image.
pub(crate) fn empty() -> Sandbox {
    Sandbox::new(Path::new(env!("CARGO_BIN_EXE_rewarm")))
}

/// A sandbox with the repository `./app` and its image `app`.
pub(crate) fn built() -> Sandbox {
    TEMPLATE.copy()
}
