//! A command in a VM behaves like a local one.

use std::io::{Read, Write};
use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::fixture::built;
use crate::sandbox::{Ran, signal};

#[test]
fn status_outputs_and_arguments_pass_through_exactly() {
    let sandbox = built();
    let script = r#"printf '[%s]' "$@"; printf err >&2; exit 42"#;
    let ran =
        sandbox.rewarm(&["run", "app", "--", "sh", "-c", script, "sh", "a b", "", "$(x)", "--json", "é\n"]);
    assert_eq!(ran.exits(42), ("[a b][][$(x)][--json][é\n]".to_owned(), "err".to_owned()));
    sandbox.run("app", "kill -9 $$").exits(137);
}

#[test]
fn options_set_the_environment_user_and_directory() {
    let sandbox = built();
    let script = r#"echo "$FROM_RECIPE|$A|$USER|$PWD|$(id -u)" >/dev/stdout"#;
    let options =
        ["run", "app", "--env", "A=x=y", "--user", "nobody", "--workdir", "folder", "--", "sh", "-c", script];
    assert_eq!(sandbox.rewarm(&options).ok(), "a b|x=y|nobody|/workspace/folder|65534\n");
    sandbox.rewarm(&["run", "app", "--user", "absent", "--", "true"]).says(125, &["no user `absent`"]);
    sandbox
        .rewarm(&["run", "app", "--workdir", "/absent", "--", "true"])
        .says(125, &["cannot enter /absent"]);
}

#[test]
fn a_missing_program_is_named_with_what_to_do() {
    built()
        .rewarm(&["run", "app", "--", "no-such-program"])
        .says(127, &["`no-such-program`", "[base] packages"]);
}

#[test]
fn a_timeout_kills_the_command_and_a_background_child_does_not_hold_it() {
    let sandbox = built();
    let id = sandbox.start();
    sandbox
        .rewarm(&["vm", "exec", &id, "--timeout", "1s", "--", "sleep", "1001"])
        .says(124, &["timeout, 1s"]);
    let script = "(sleep 0.5; echo late; exec sleep 1002) & echo done";
    assert_eq!(sandbox.exec(&id, script).ok(), "done\n");
    let sleepers = "until grep -qa 'sleep.100[2].$' /proc/[0-9]*/cmdline; do sleep 0.2; done
        grep -la 'sleep.100[1]' /proc/[0-9]*/cmdline | wc -l";
    assert_eq!(sandbox.exec(&id, sleepers).ok(), "0\n");
}

#[test]
fn a_signal_reaches_the_command_even_while_its_input_is_backed_up() {
    let sandbox = built();
    let script = "trap 'echo caught; exit 7' TERM; echo ready; while :; do sleep 0.1; done";
    let mut child = sandbox.spawn_until_output(&["run", "app", "--", "sh", "-c", script]);
    let mut input = child.stdin.take().unwrap();
    input.write_all(&[0; 300_000]).unwrap();
    let flood = std::thread::spawn(move || while input.write_all(&[0; 65_536]).is_ok() {});
    signal(child.id(), Signal::SIGTERM);
    assert_eq!(Ran(child.wait_with_output().unwrap()).exits(7).0, "caught\n");
    flood.join().unwrap();
}

#[test]
fn a_client_that_stops_reading_holds_up_no_other_and_a_closed_pipe_ends_it() {
    let sandbox = built();
    let id = sandbox.start();
    let mut stalled = sandbox.spawn_until_output(&["vm", "exec", &id, "--", "yes"]);
    assert_eq!(sandbox.exec(&id, "sleep 2; echo other").ok(), "other\n");
    stalled.stdout.take().unwrap().read_exact(&mut vec![0; 1_000_000]).unwrap();
    assert_eq!(stalled.wait().unwrap().code(), Some(141));
}

#[test]
fn copy_out_fetches_files_and_folders_even_from_a_failed_command() {
    let sandbox = built();
    let script = "mkdir -p out/deep; echo a >out/deep/a; echo b >/tmp/b; exit 3";
    sandbox
        .rewarm(&["run", "app", "--copy-out", "out", "--copy-out", "/tmp/b", "--", "sh", "-c", script])
        .exits(3);
    assert_eq!(sandbox.sh("cat out/deep/a b"), "a\nb\n");
    sandbox.rewarm(&["run", "app", "--copy-out", "absent", "--", "true"]).says(125, &["cannot copy absent"]);
}

#[test]
fn json_is_one_value_for_a_result_and_for_a_failure() {
    let sandbox = built();
    let parse = |(stdout, _): (String, String)| serde_json::from_str::<serde_json::Value>(&stdout).unwrap();
    let result =
        parse(sandbox.rewarm(&["--json", "run", "app", "--", "sh", "-c", "echo out; exit 2"]).exits(2));
    assert_eq!(
        (&result["status"], &result["stdout"], &result["vm"]["image"]),
        (&2.into(), &"out\n".into(), &"app@1".into())
    );
    assert_eq!(
        parse(sandbox.rewarm(&["--json", "image", "show", "app@9"]).exits(1))["error"]["code"],
        "unknown_image"
    );
}

mod engine {
    use super::*;

    #[test]
    fn megabytes_of_binary_input_come_back_unchanged() {
        let sandbox = built();
        let bytes: Vec<u8> = (0..3_000_000_u32)
            .map(|index| index.wrapping_mul(2_654_435_761).to_le_bytes()[3] & 0x8f)
            .collect();
        let mut child =
            sandbox.rewarm_command(&["run", "app", "--", "cat"]).stdin(Stdio::piped()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            let bytes = &bytes;
            scope.spawn(move || input.write_all(bytes).unwrap());
            child.wait_with_output().unwrap()
        });
        assert!(output.status.success() && output.stdout == bytes, "{} bytes came back", output.stdout.len());
    }
}
