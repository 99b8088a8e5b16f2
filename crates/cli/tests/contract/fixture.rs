//! One repository with its image, built once. Each test gets a copy of both.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::sandbox::{Ran, Sandbox};

/// The same packages as the example, so that one cached base serves all.
pub(crate) const BASE: &str = r#"
[base]
packages = ["python3-pytest", "python3-redis", "redis-server"]
"#;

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

/// The second field deletes the first once this process has ended, however it ends.
static TEMPLATE: LazyLock<(Sandbox, Child)> = LazyLock::new(|| {
    let sandbox = Sandbox::new(Path::new(env!("CARGO_BIN_EXE_rewarm")));
    let mut janitor = Command::new("sh");
    janitor.args(["-c", r#"read -r _; rm -rf "$0""#]).arg(sandbox.path(""));
    let janitor = janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();

    sandbox.write("app/rewarm.toml", &format!("{BASE}{RECIPE}"));
    sandbox.sh("cd app; git init -q -b main; echo one >code.txt; mkdir folder; echo ignored >.gitignore
        touch tools.sh requirements.txt folder/doomed; git add .; git commit -qm first");
    sandbox
        .rewarm(&["run", "./app", "--", "true"])
        .says(0, &["building app", "first use", "Starting service redis"]);
    sandbox.rewarm(&["shutdown"]).ok();
    (sandbox, janitor)
});

/// A sandbox with no image.
pub(crate) fn empty() -> Sandbox {
    Sandbox::new(Path::new(env!("CARGO_BIN_EXE_rewarm")))
}

/// A sandbox with the repository `./app` and its image `app`.
pub(crate) fn built() -> Sandbox {
    let template = &TEMPLATE.0;
    let sandbox = Sandbox::new(&template.path("rewarm"));
    // Packs and cached files are never written to, so links will do.
    let script = r#"cp -a "$0/app" .; mkdir -p "$2/store" "$2/names"
        cp -al "$1/cache" "$1/logs" "$2"; rm "$2/logs/daemon.log"
        for part in "$1"/store/*; do
            case "$part" in */packs) cp -al "$part" "$2/store" ;; *) cp -a "$part" "$2/store" ;; esac
        done
        sed "s|$0|$HOME/|" "$1/names/app.json" >"$2/names/app.json""#;
    let paths = [template.path(""), template.data(""), sandbox.data("")];
    Ran(sandbox.command("sh").args(["-ec", script]).args(paths).output().unwrap()).ok();
    sandbox
}

impl Sandbox {
    /// Leases a VM of `app`.
    pub(crate) fn start(&self) -> String {
        self.vm(&["start", "app"])
    }

    /// What a `rewarm vm` command that must succeed prints.
    #[track_caller]
    pub(crate) fn vm(&self, arguments: &[&str]) -> String {
        self.rewarm(&[&["vm"], arguments].concat()).ok().trim_end().to_owned()
    }

    pub(crate) fn kill_daemon(&self) {
        signal(
            self.json(&["status"])["pid"].as_u64().unwrap().try_into().unwrap(),
            nix::sys::signal::SIGKILL,
        );
    }

    pub(crate) fn exec(&self, id: &str, script: &str) -> Ran {
        self.rewarm(&["vm", "exec", id, "--", "sh", "-c", script])
    }

    pub(crate) fn state_of(&self, id: &str) -> String {
        let vms = self.json(&["vm", "list"]);
        vms.as_array().unwrap().iter().find(|vm| vm["id"] == id).unwrap()["state"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

pub(crate) fn signal(pid: u32, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.cast_signed()), signal).unwrap();
}
