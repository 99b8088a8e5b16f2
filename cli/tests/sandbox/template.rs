//! One repository with its image, built once. Each test gets a copy of both.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::{Ran, Sandbox};

/// The same packages as the example, so that one cached base serves all.
pub(crate) const BASE: &str = r#"
[base]
packages = ["python3-pytest", "python3-redis", "redis-server"]
"#;

pub(crate) struct Template {
    sandbox: Sandbox,
    /// Deletes the sandbox once this process has ended, however it ends.
    _janitor: Child,
}

impl Template {
    /// `build` makes the repository `./app` and its image `app`.
    pub(crate) fn new(build: impl FnOnce(&Sandbox)) -> Self {
        let sandbox = Sandbox::new(Path::new(env!("CARGO_BIN_EXE_rewarm")));
        let mut janitor = Command::new("sh");
        janitor.args(["-c", r#"read -r _; rm -rf "$0""#]).arg(sandbox.path(""));
        let _janitor =
            janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        build(&sandbox);
        sandbox.rewarm(&["shutdown"]).ok();
        Self { sandbox, _janitor }
    }

    pub(crate) fn copy(&self) -> Sandbox {
        let template = &self.sandbox;
        let sandbox = Sandbox::new(&template.path("rewarm"));
        // Packs and cached files are never written to, so links will do.
        let script = r#"cp -a "$0/app" .; mkdir -p "$2/store" "$2/state"
        cp -al "$1/cache" "$2"
        for part in "$1"/store/*; do
            case "$part" in */packs) cp -al "$part" "$2/store" ;; *) cp -a "$part" "$2/store" ;; esac
        done
        cp -a "$1"/state/rewarm.sqlite* "$2/state""#;
        let paths = [template.path(""), template.data(""), sandbox.data("")];
        Ran(sandbox.command("sh").args(["-ec", script]).args(paths).output().unwrap()).ok();
        let [from, to] = [template, &sandbox].map(|each| each.path("").display().to_string());
        let moves =
            format!("UPDATE names SET record = REPLACE(record, '{from}', '{to}'); DELETE FROM upkeep");
        sandbox.sql(sandbox.data("state/rewarm.sqlite"), &moves);
        sandbox.join_if_asked();
        sandbox
    }
}
