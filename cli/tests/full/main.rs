//! Tests that install from the real package registries, or take many minutes. `make test-full` runs them.

mod api;
mod bench;
mod clients;
mod e2b;
mod environments;
#[path = "../api/fixture.rs"]
mod fixture;
mod gguf;
#[path = "../sessions/gitea.rs"]
mod gitea;
mod laptops;
mod models;
mod projects;
#[path = "../sandbox/mod.rs"]
mod sandbox;
#[path = "../../../agent-runtime/model/tests/scripted/mod.rs"]
mod scripted;
#[path = "../api/served.rs"]
mod served;
#[allow(dead_code, reason = "the suite of sessions uses the rest")]
#[path = "../sessions/session.rs"]
mod session;
mod sessions;
mod web;

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use sandbox::{Ran, Sandbox, eventually};

const COMMIT_ALL: &str = "git init -q; git add .; git commit -qm first";

fn sandbox() -> Sandbox {
    Sandbox::new(Path::new(env!("CARGO_BIN_EXE_rewarm")))
}

/// Runs a script as the developer, with their package mirrors and toolchain.
fn as_developer(directory: &Path, script: &str) {
    Ran(Command::new("sh").args(["-ec", script]).current_dir(directory).output().unwrap()).ok();
}

fn copy_example(sandbox: &Sandbox, name: &str) {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name);
    as_developer(&example, &format!("tar cf '{}' $(git ls-files)", sandbox.path("example.tar").display()));
    sandbox.sh("mkdir example; tar xf example.tar -C example");
    sandbox.sh(&format!("cd example; {COMMIT_ALL}"));
}

#[test]
fn flask_passes_its_own_tests_with_no_recipe_until_an_edit_breaks_one() {
    let sandbox = sandbox();
    as_developer(
        &sandbox.path(""),
        "python3 -m venv pip; pip/bin/pip download -q --no-deps --no-binary flask flask==3.1.2",
    );
    sandbox.sh(&format!("tar -xf flask-3.1.2.tar.gz; mv flask-3.1.2 flask; cd flask; {COMMIT_ALL}"));
    let pytest = || sandbox.rewarm(&["run", "./flask", "--", "python3", "-m", "pytest", "-q"]);
    let passing = pytest().ok();
    assert!(passing.contains(" passed") && !passing.contains(" failed"), "{passing}");

    sandbox.sh("sed -i 's/if key.isupper():/if key.islower():/' flask/src/flask/config.py");
    let (failing, progress) = pytest().exits(1);
    assert!(failing.contains("FAILED tests/test_config.py"), "{failing}");
    assert!(progress.contains("1 changed file") && !progress.contains("building"), "{progress}");
}

#[test]
fn a_node_project_gets_its_dependencies_and_one_that_was_added_since() {
    let sandbox = sandbox();
    let manifest = |more: &str| {
        format!(
            r#"{{"scripts": {{"test": "node test.js"}}, "dependencies": {{"is-number": "7.0.0"{more}}}}}"#
        )
    };
    sandbox.write("app/package.json", &manifest(""));
    sandbox.write("app/test.js", "console.log('is', require('is-number')('5'))");
    sandbox.sh(&format!("cd app; {COMMIT_ALL}"));
    assert!(sandbox.run("./app", "npm test").ok().contains("is true"));
    sandbox.write("app/package.json", &manifest(r#", "ms": "2.1.3""#));
    assert_eq!(sandbox.run("./app", r#"node -p "require('ms')('2s')""#).ok(), "2000\n");
}

#[test]
fn apt_and_git_work_in_the_guest() {
    let sandbox = sandbox();
    copy_example(&sandbox, "redis-counter");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = sandbox.command("timeout");
    server.args(["1800", "git", "daemon", "--export-all", "--base-path=.", "--listen=127.0.0.1"]);
    let mut server = server.arg(format!("--port={port}")).spawn().unwrap();
    eventually("git listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    sandbox.write(sandbox.data("config.toml"), &format!("network.allow_private = ['10.213.77.1:{port}']"));

    let script = format!(
        "(apt-get update && apt-get install -y hello) >&2 && hello &&
         git clone -q git://10.213.77.1:{port}/example /tmp/clone && git -C /tmp/clone log --format=%s"
    );
    let ran = sandbox.run("./example", &script);
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(server.id().cast_signed()), nix::sys::signal::SIGTERM)
        .unwrap();
    server.wait().unwrap();
    assert_eq!(ran.ok(), "Hello, world!\nfirst\n");
}

#[test]
fn hundreds_of_starts_forks_pauses_and_stops_leave_no_process_descriptor_file_or_memory_behind() {
    let sandbox = sandbox();
    copy_example(&sandbox, "redis-counter");
    sandbox.sh("./rewarm image build ./example");
    let daemon = format!("/proc/{}", sandbox.json(&["status"])["pid"]);
    let cycles = |count: u32| {
        sandbox.sh(&format!(
            "for _ in $(seq {count}); do
                id=$(./rewarm vm start example); fork=$(./rewarm vm fork $id); ./rewarm vm pause $fork
                ./rewarm vm exec $fork -- redis-cli ping; ./rewarm snapshot rm $(./rewarm vm snapshot $id)
                ./rewarm vm rm $id $fork; ./rewarm run example -- true
            done; ./rewarm store gc"
        ));
        sandbox.wait_until_no_vm_is_left();
        let measure = format!(
            "ls -l {daemon}/fd | grep -vc /store/index; awk '/RssAnon/ {{ print $2 }}' {daemon}/status"
        );
        sandbox.sh(&measure).lines().map(|line| line.parse().unwrap()).collect::<Vec<u64>>()
    };
    let (early, late) = (cycles(10), cycles(60));
    assert!(
        late[0] <= early[0] + 2 && late[1] < early[1] + 100 * 1024,
        "descriptors and KiB: {early:?}, then {late:?}"
    );

    // Each capture of a VM that is only ever forked adds a layer, of which an overlay holds 64.
    sandbox.sh("id=$(./rewarm vm start example)
        for count in $(seq 70); do
            ./rewarm vm exec $id -- sh -c 'echo >>/root/count'; fork=$(./rewarm vm fork $id); ./rewarm vm rm $id; id=$fork
        done
        [ $(./rewarm vm exec $id -- sh -c 'echo 3 >/proc/sys/vm/drop_caches; wc -l </root/count') = 70 ]");
}

/// It installs the last commit, not the working tree.
#[test]
fn cargo_install_gives_one_binary_that_does_the_main_job_anywhere() {
    let root = tempfile::tempdir().unwrap();
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize().unwrap();
    as_developer(
        root.path(),
        &format!("cargo install --quiet --locked --root . --git 'file://{}' rewarm", repository.display()),
    );
    assert_eq!(std::fs::read_dir(root.path().join("bin")).unwrap().count(), 1);
    let sandbox = Sandbox::new(&root.path().join("bin/rewarm"));
    drop(root);
    copy_example(&sandbox, "redis-counter");
    assert!(
        sandbox
            .rewarm(&["run", "./example", "--", "python3", "-m", "pytest", "-q"])
            .ok()
            .contains("2 passed")
    );
}
