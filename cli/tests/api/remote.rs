//! `--server` over TLS, and what a service manager does to the daemon.

use nix::sys::signal::SIGTERM;
use serde_json::Value;

use crate::fixture::built;
use crate::sandbox::{Ran, Sandbox, eventually, signal};
use crate::served::Served;
use crate::session::has;

/// Runs a script whose `rewarm` is a remote client, with no data directory to fall back on.
fn remotely(sandbox: &Sandbox, url: &str, token: &str, script: &str) -> Ran {
    let mut shell = sandbox.command("sh");
    shell.env("REWARM_SERVER", url.replace("127.0.0.1", "localhost")).env("REWARM_TOKEN", token);
    shell
        .env("REWARM_DATA_DIR", "/nonexistent")
        .env("SSL_CERT_FILE", "cert.pem")
        .env("REWARM_ENGINE", "auto");
    Ran(shell.args(["-ec", script]).output().unwrap())
}

#[test]
fn the_cli_is_a_remote_client_over_tls() {
    let sandbox = built();
    for (certificate, key) in [("cert.pem", "key.pem"), ("other.pem", "other-key.pem")] {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        sandbox.write(certificate, &made.cert.pem());
        sandbox.write(key, &made.signing_key.serialize_pem());
    }
    let mismatched =
        ["serve", "--listen", "127.0.0.1:0", "--tls-cert", "cert.pem", "--tls-key", "other-key.pem"];
    sandbox.rewarm(&mismatched).says(1, &["cannot use the certificate in cert.pem"]);
    let served = Served::start(&sandbox, &["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let admin = |script: &str| remotely(&sandbox, &served.url, &served.token, script);
    let token = admin("./rewarm token create first").ok();
    let member = |script: &str| remotely(&sandbox, &served.url, &token, script);

    let work = "vm=$(./rewarm vm start app); echo sent >file; ./rewarm vm cp file $vm:/tmp/
        echo piped | ./rewarm vm exec $vm -- cat /tmp/file -; ./rewarm vm shell $vm -- tty; ./rewarm vm rm $vm
        ./rewarm session new app Hello --model anthropic/scripted --wait 2>&1; ./rewarm session list";
    has(member(work).ok(), &["sent\npiped\n/dev/pts/", "Done.", "answered  first"]);
    member("./rewarm run $HOME/app -- true").says(125, &["only an admin can name a path on the host"]);
    member("./rewarm disk list").says(1, &["only an admin"]);
    admin("./rewarm image build ./app").says(1, &["only an admin can name a path on the server"]);
    let edited = "git clone -q app laptop; cd laptop; echo edit >new; SSL_CERT_FILE=../cert.pem ../rewarm run . -- cat new";
    assert_eq!(member(edited).ok(), "edit\n");
    admin("./rewarm disk serve app --nbd socket").says(1, &["without --server"]);
    admin(
        "head -c 700001 /dev/urandom >disk; truncate -s 5000003 disk; ./rewarm disk import disk sent
        ./rewarm disk export sent back; cmp disk back; ./rewarm disk export sent - | cmp disk; ./rewarm disk rm sent",
    )
    .ok();

    admin("SSL_CERT_FILE=other.pem ./rewarm status")
        .says(1, &["cannot reach https://localhost", "certificate"]);
    admin("unset REWARM_TOKEN; ./rewarm status").says(1, &["REWARM_TOKEN"]);
    admin("./rewarm token rm $(./rewarm token list | awk '/first/ { print $1 }')").ok();
    member("./rewarm status").says(1, &["revoked", "rewarm token create"]);
    has(admin("./rewarm audit").ok(), &["first", "403", "/v1/disks", "DELETE /v1/tokens/tok"]);
}

#[test]
fn at_sigterm_a_command_finishes_while_readiness_fails_and_then_the_vms_are_paused() {
    let sandbox = built();
    sandbox.configure("api.drain_timeout = '3m'");
    let mut served = Served::start(&sandbox, &["--pause-on-exit", "--log-format", "json"]);
    let status_of =
        |path| sandbox.sh(&format!("curl -so /dev/null -w '%{{http_code}}' {}{path}", served.url));
    assert_eq!([status_of("/health"), status_of("/health/ready")], ["204", "204"]);
    let vm = sandbox.start();
    let command =
        sandbox.spawn_until_output(&["vm", "exec", &vm, "--", "sh", "-c", "echo; cat; echo finished"]);

    signal(served.daemon.id(), SIGTERM);
    eventually("it is not ready", || status_of("/health/ready") == "503");
    assert_eq!(status_of("/health"), "204");
    assert_eq!(Ran(command.wait_with_output().unwrap()).ok(), "finished\n");
    assert!(served.daemon.wait().unwrap().success() && sandbox.vm_processes().is_empty());
    assert_eq!(sandbox.state_of(&vm), "paused");

    let log = std::fs::read_to_string(sandbox.path("served.log")).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "stopping" && line["level"] == "INFO"), "{log}");
}

#[test]
fn login_remembers_a_server_and_gives_its_token_to_no_other_and_doctor_checks_it() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_rewarm").as_ref());
    let served = Served::start(&sandbox, &[]);
    let token = sandbox.rewarm(&["token", "create", "first"]).ok();
    let on_laptop = |script: &str| {
        let mut shell = sandbox.command("sh");
        shell.env_remove("REWARM_DATA_DIR").env("URL", &served.url).env("TOKEN", token.trim());
        Ran(shell.args(["-ec", script]).output().unwrap())
    };

    on_laptop("./rewarm login").says(1, &["--server URL", "github"]);
    on_laptop("./rewarm login --server example.com").says(1, &["https://HOST"]);
    on_laptop("./rewarm login --server $URL").says(1, &["no token was given"]);
    on_laptop("echo wrong | ./rewarm login --server $URL").says(1, &["rewarm token create"]);
    assert!(!sandbox.path(".config").exists());

    has(
        on_laptop(r"printf '\357\273\277%s\r\n' $TOKEN | ./rewarm login --server $URL/").ok(),
        &["as first, a member"],
    );
    assert_eq!(sandbox.sh("stat -c %a .config/rewarm/login.json"), "600\n");
    has(on_laptop("./rewarm doctor").ok(), &["answers in", "first, a member", "none yet", "Ready."]);
    on_laptop("./rewarm disk list").says(1, &["only an admin"]);
    on_laptop("./rewarm --server $URL vm list").ok();
    on_laptop("./rewarm --server $URL/other vm list").says(1, &["needs a token"]);
    sandbox.rewarm(&["disk", "list"]).ok();

    let id = sandbox.sh("./rewarm token list | awk '/first/ { print $1 }'");
    sandbox.rewarm(&["token", "rm", id.trim()]).ok();
    has(on_laptop("./rewarm doctor").exits(1).0, &["FAIL  token", "revoked", "rewarm login"]);
    on_laptop("echo '{' >.config/rewarm/login.json; ./rewarm vm list").says(1, &["login.json is damaged"]);
    on_laptop("./rewarm login --forget; test ! -e .config/rewarm/login.json").ok();
    assert!(!sandbox.path(".local/share/rewarm").exists());
}
