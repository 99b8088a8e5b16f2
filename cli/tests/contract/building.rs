//! Building, failing to build, and the names of images.

use nix::sys::signal::Signal;

use crate::fixture::{built, empty};
use crate::sandbox::{BASE, Sandbox, eventually, signal};

fn write_recipe(sandbox: &Sandbox, rest: &str) {
    sandbox.write("app/rewarm.toml", &format!("{BASE}\n[machine]\nmemory = \"256MiB\"\n{rest}"));
}

fn assert_first_generation_still_serves(sandbox: &Sandbox) {
    assert_eq!(sandbox.run("app", "redis-cli exists built").ok(), "1\n");
    assert_eq!(sandbox.json(&["image", "show", "app"])["generation"], 1);
    sandbox.wait_until_no_vm_is_left();
}

#[test]
fn a_failing_step_shows_the_end_of_its_log() {
    let sandbox = built();
    write_recipe(&sandbox, "[build]\nsetup = ['seq 5000; echo it $((6 * 7)) broke >&2; exit 3']");
    sandbox
        .rewarm(&["image", "build", "./app"])
        .says(1, &["setup step", "status 3", "5000\n", "it 42 broke", "image logs"]);
    assert!(sandbox.rewarm(&["image", "logs", "app"]).ok().contains("\n1\n2\n3\n"));
    assert!(sandbox.rewarm(&["image", "logs", "app@1"]).ok().contains("Published app@1"));
    assert_first_generation_still_serves(&sandbox);
}

#[test]
fn a_service_that_never_becomes_ready_shows_the_end_of_its_log() {
    let sandbox = built();
    write_recipe(
        &sandbox,
        "[services.slow]\nrun = 'echo port $((8 * 10)) is taken; sleep 999'\nready = 'false'\nready_timeout = '4s'",
    );
    sandbox
        .run("./app", "true")
        .says(125, &["the recipe changed", "service `slow` was not ready", "port 80 is taken"]);
    assert_first_generation_still_serves(&sandbox);
}

#[test]
fn a_service_that_keeps_crashing_is_not_waited_for() {
    let sandbox = built();
    write_recipe(
        &sandbox,
        "[services.broken]\nrun = 'no-such-server'\nready = 'false'\nready_timeout = '1h'",
    );
    sandbox
        .rewarm(&["image", "build", "./app"])
        .says(1, &["keeps exiting with status 127", "no-such-server: not found"]);
}

#[test]
fn a_build_that_hangs_ends_at_its_timeout() {
    let sandbox = built();
    write_recipe(&sandbox, "[build]\nsetup = ['echo waiting for $((1 + 1)); sleep 999']\ntimeout = '4s'");
    sandbox.rewarm(&["image", "build", "./app"]).says(1, &["`[build] timeout`, 4s", "waiting for 2"]);
    assert_first_generation_still_serves(&sandbox);
}

#[test]
fn an_interrupted_build_leaves_no_vm() {
    let sandbox = built();
    write_recipe(&sandbox, "[build]\nsetup = ['sleep 999']");
    let mut build = sandbox.rewarm_command(&["image", "build", "./app"]).spawn().unwrap();
    eventually("the build has a VM", || !sandbox.vm_processes().is_empty());
    // A suite that a script runs in the background ignores SIGINT, and so do its children.
    signal(build.id(), Signal::SIGTERM);
    build.wait().unwrap();
    assert_first_generation_still_serves(&sandbox);
}

/// One build for several features, since each takes a while in the lab.
#[test]
fn a_git_url_builds_a_large_machine_with_its_own_user_and_a_restore_hook() {
    let sandbox = built();
    sandbox.sh("cd app; git tag v1; echo two >code.txt; git commit -qam second");
    let recipe = r#"
        [machine]
        cpus = 3
        memory = "5GiB"
        disk = "40GiB"
        user = "dev"
        [build]
        warm = ["head -c 3000000 /dev/urandom | tee /dev/shm/kept | sha256sum >sum"]
        [hooks]
        restore = ["uname -n >>hooked"]
    "#;
    sandbox.write("other.toml", &format!("{BASE}{recipe}"));
    let url = format!("file://{}", sandbox.path("app").display());
    sandbox.rewarm(&["image", "build", &url, "--name", "app"]).says(1, &["`app` belongs to", "--name"]);
    let name = sandbox.rewarm(&["image", "build", &url, "--ref", "v1", "--recipe", "other.toml"]).ok();
    assert!(name.starts_with("app-") && name.ends_with("@1\n"), "{name}");

    // The kernel hands out memory above 4 GiB first, so the file in /dev/shm is in the second region.
    let script = r#"nproc; awk '/MemTotal/ { print int($2 / 1048576) }' /proc/meminfo; df -BG --output=size / | tail -n 1
        whoami; cat code.txt; sha256sum </dev/shm/kept | cmp sum; uname -n | cmp hooked; touch new"#;
    assert_eq!(
        sandbox.run(name.trim_end(), script).ok().split_whitespace().collect::<Vec<_>>(),
        ["3", "4", "40G", "dev", "one"]
    );

    // The second snapshot holds changes on both sides of the device hole, and a fork is a clone like any other.
    let id = sandbox.vm(&["start", name.trim_end()]);
    let change = || {
        sandbox.exec(&id, "head -c 3000000 /dev/urandom >>/dev/shm/kept; sha256sum </dev/shm/kept >sum").ok()
    };
    let [_, snapshot] = [(); 2].map(|()| (change(), sandbox.vm(&["snapshot", &id])).1);
    let check =
        "sha256sum </dev/shm/kept | cmp sum && tail -n 1 hooked | cmp /etc/hostname && wc -c </dev/shm/kept";
    assert_eq!(sandbox.run(&snapshot, check).ok(), "9000000\n");
    assert_eq!(sandbox.exec(&sandbox.vm(&["fork", &id]), check).ok(), "9000000\n");
}

#[test]
fn a_snapshot_from_another_host_is_rebuilt_and_the_old_generation_says_why_not() {
    let sandbox = built();
    sandbox.edit_image(|record| {
        let model = &mut record["generations"][0]["snapshot"]["platform"]["model"];
        *model = format!("another {}", model.as_str().unwrap()).into();
    });
    sandbox.sh("cd app; echo two >code.txt; git commit -qam second");
    let (stdout, stderr) = sandbox.run("app", "cat code.txt").exits(0);
    assert!(
        stdout == "one\n" && stderr.contains("rebuilding app: it was made on another"),
        "{stdout}{stderr}"
    );
    assert_eq!(sandbox.json(&["image", "list"])[0]["generation"], 2);
    sandbox.run("app@1", "true").says(125, &["cannot be resumed here", "without @N"]);
}

#[test]
fn list_fails_for_an_image_older_than_max_age() {
    let sandbox = built();
    sandbox.rewarm(&["image", "list", "--max-age", "1d"]).ok();
    sandbox.rewarm(&["image", "list", "--max-age", "1ms"]).says(1, &["older than --max-age: app"]);
}

#[test]
fn bad_recipes_and_repositories_are_refused_before_anything_is_built() {
    let sandbox = empty();
    sandbox.write("app/rewarm.toml", "[base]\n\npakages = []\n");
    sandbox.run("./app", "true").says(125, &["git init"]);
    sandbox.sh("cd app; git init -q; git add .; git commit -qm first");
    sandbox.run("./app", "true").says(125, &["rewarm.toml", "3", "pakages", "`packages`"]);
    sandbox.run("./absent", "true").says(125, &["absent"]);
    sandbox.rewarm(&["image", "build", "app"]).says(1, &["./app"]);
    sandbox.rewarm(&["image", "build", "./app", "--name", "../x"]).says(2, &["is not a name"]);
    assert_eq!(sandbox.json(&["image", "list"]), serde_json::json!([]));
}
