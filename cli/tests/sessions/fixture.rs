//! A repository with a failing test and a check, and its image, built once.

use std::sync::LazyLock;

use crate::sandbox::{BASE, Sandbox, Template};

const RECIPE: &str = r#"
[machine]
memory = "512MiB"

[build]
update = ["cat requirements.txt >/var/installed; touch built.txt"]

[services.app]
run = "echo ${DATABASE_PASSWORD-none} >/run/app; exec sleep infinity"

[checks]
style = "! grep -n TODO *.py"
"#;

static TEMPLATE: LazyLock<Template> = LazyLock::new(|| {
    Template::new(|sandbox| {
        sandbox.write("app/rewarm.toml", &format!("{BASE}{RECIPE}"));
        sandbox.write("app/calc.py", "def add(a, b):\n    return a - b\n");
        sandbox.write(
            "app/test_calc.py",
            "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
        );
        sandbox
            .sh("cd app; echo one >requirements.txt; git init -q -b main; git add .; git commit -qm first");
        sandbox.rewarm(&["image", "build", "./app"]).ok();
    })
});

/// A sandbox with the repository `./app` and its image `app`.
pub(crate) fn built() -> Sandbox {
    TEMPLATE.copy()
}
