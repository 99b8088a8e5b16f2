//! Dockerfiles, Docker in the guest, and whole stacks.

use crate::sandbox::oci::{Layer, Registry};
use crate::{COMMIT_ALL, copy_example, sandbox};

const DOCKERFILE: &str = r#"# syntax=docker/dockerfile:1
ARG BASE
FROM $BASE AS tools
COPY tool.txt /
RUN --mount=type=secret,id=TOKEN wc -c </run/secrets/TOKEN >/length && tr a-z A-Z </tool.txt >/built

FROM $BASE AS development
COPY --from=tools /built /length /opt/
RUN <<END
mkdir -p /etc
echo dev:x:1000:1000::/tmp:/bin/sh >>/etc/passwd
END
ENV GREETING="hello there"
USER dev

FROM development
RUN false
"#;

#[test]
fn a_dockerfile_of_several_stages_is_built_in_a_vm_from_a_private_registrys_image() {
    let sandbox = sandbox();
    sandbox.make_image("busybox", [Layer::busybox(&sandbox)], "");
    let registry = Registry::start(&sandbox);
    let base = registry.push("busybox", "");
    registry.log_in("open-sesame");
    let container = format!(
        r#"{{"build": {{"dockerfile": "Dockerfile", "target": "development", "args": {{"BASE": "{base}"}}}}}}"#
    );
    sandbox.write("app/.devcontainer/devcontainer.json", &container);
    sandbox.write("app/.devcontainer/Dockerfile", &format!("\u{feff}{}", DOCKERFILE.replace('\n', "\r\n")));
    sandbox.write("app/.devcontainer/tool.txt", "tool\n");
    sandbox.sh(&format!("echo a-build-secret >token; cd app; {COMMIT_ALL}"));
    sandbox.configure("[repositories.'../app']\nbuild_secrets.TOKEN = '../token'");
    let script = "whoami; echo $GREETING; cat /opt/built /opt/length; ls /tool.txt 2>/dev/null | wc -l";
    assert_eq!(sandbox.run("./app", script).ok(), "dev\nhello there\nTOOL\n14\n0\n");
    sandbox.sh("cd app; touch code; git add .; git commit -qm second");
    sandbox.rewarm(&["image", "refresh"]).says(0, &["Restoring app@1"]);
}

const COMPOSE: &str = r#"services:
  web:
    build: .
    command: httpd -f -h /site
    ports: ["8080:80"]
    volumes: ["./site:/site"]
  client:
    build: .
    command: sleep 999999
"#;

#[test]
fn compose_as_init_sets_it_up_is_running_after_a_restore_and_after_a_rebuild() {
    let sandbox = sandbox();
    sandbox.write("app/compose.yaml", COMPOSE);
    sandbox.write(
        "app/Dockerfile",
        "FROM scratch\nCOPY busybox /bin/\nRUN [\"busybox\", \"--install\", \"/bin\"]\n",
    );
    sandbox.write("app/site/index.html", "first\n");
    sandbox.sh(&format!("cd app; cp /bin/busybox .; ../rewarm init; {COMMIT_ALL}"));
    let script = "./busybox wget -qO- localhost:8080; docker exec workspace-client-1 wget -qO- web
        cat /proc/$(./busybox pidof httpd)/cgroup | cut -d/ -f2,3";
    assert_eq!(sandbox.run("./app", script).ok(), "first\nfirst\nworkload/docker\n");
    sandbox.sh("cd app; echo second >site/index.html; git commit -qam second");
    sandbox.rewarm(&["image", "refresh"]).says(0, &["Restoring app@1"]);
    assert_eq!(sandbox.run("app", script).ok(), "second\nsecond\nworkload/docker\n");
}

#[test]
fn the_full_stack_example_answers_after_a_restore() {
    let sandbox = sandbox();
    copy_example(&sandbox, "full-stack");
    assert_eq!(
        sandbox.run("./example", "./check").ok(),
        "PostgreSQL: 2 notes\nRedis: PONG\nVite: <h1>Notes</h1>\n"
    );
}

#[test]
fn openinspects_scripts_set_up_and_start_even_with_crlf() {
    let sandbox = sandbox();
    sandbox
        .write("app/.openinspect/setup.sh", "\u{feff}set -e\r\n[[ -d .git ]]\r\necho set up >/var/steps\r\n");
    sandbox.write("app/.openinspect/start.sh", "echo started >>/var/steps\nsleep 777 &\n");
    sandbox.sh(&format!("cd app; {COMMIT_ALL}"));
    assert_eq!(
        sandbox.run("./app", "cat /var/steps; grep -las '[7]77' /proc/*/cmdline | wc -l").ok(),
        "set up\nstarted\n1\n"
    );
}

#[test]
fn rust_and_go_projects_need_no_recipe() {
    let sandbox = sandbox();
    sandbox.write("app/Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n");
    sandbox.write("app/src/main.rs", "fn main() { println!(\"from Rust\"); }\n");
    sandbox.write("app/go.mod", "module app\n\ngo 1.21\n");
    sandbox.write("app/main.go", "package main\n\nfunc main() { println(\"from Go\") }\n");
    sandbox.sh(&format!("cd app; {COMMIT_ALL}"));
    assert_eq!(sandbox.run("./app", "cargo run -q; go run . 2>&1").ok(), "from Rust\nfrom Go\n");
}
