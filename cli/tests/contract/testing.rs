//! `rewarm test`, what it and `run` can bring along, and the machine that they find.

use crate::fixture::built;

#[test]
fn the_detected_tests_run_with_their_arguments_and_a_failure_says_what_to_add() {
    let sandbox = built();
    sandbox.sh("cd app; echo 'def test_fine(): pass' >test_a.py; git add .; git commit -qm tests; echo 'import yaml' >test_b.py");
    assert!(sandbox.rewarm(&["test", "./app", "--", "-q", "test_a.py"]).ok().contains("1 passed"));
    sandbox.rewarm(&["test", "./app"]).says(2, &["the likely fix", "package with yaml", "extends"]);
    sandbox.rewarm(&["test", "app"]).says(125, &["no test command is known", "[test]"]);
}

mod engine {
    use crate::fixture::built;

    #[test]
    fn pytest_starts_in_the_warm_runner_unless_it_is_told_otherwise_or_gets_another_variable() {
        let sandbox = built();
        let test = "import sys\ndef test_it(): print('runner' if '-c' in sys.orig_argv else 'new', sys.stdin.read(), end='|')";
        sandbox.write("app/test_a.py", test);
        sandbox.sh("cd app; git add .; git commit -qm tests");
        sandbox.rewarm(&["image", "build", "./app"]).says(0, &["Starting a warm test runner"]);
        let printed =
            |options: &str| sandbox.sh(&format!("printf in | ./rewarm test ./app {options} -- -sq"));
        assert!(printed("").starts_with("runner in|"));
        assert!(printed("--cold").starts_with("new in|"));
        assert!(printed("-e A=1").starts_with("new in|"));

        let vm = sandbox.json(&["vm", "start", "app"]);
        assert!(!sandbox.rewarm(&["vm", "ps", vm["id"].as_str().unwrap()]).ok().contains("runner"));
    }
}

#[test]
fn a_run_takes_a_reference_a_file_of_variables_and_files_to_copy_in() {
    let sandbox = built();
    sandbox.sh("cd app; git tag v1; echo two >code.txt; git commit -qam second; echo three >code.txt
        cd ..; mkdir -p data/deep; head -c 300000 /dev/zero >data/deep/big; echo token >key");
    sandbox.write(".env", "\u{feff}A='x y'\r\nB=from file\r\n");
    let options = [
        "--ref",
        "v1",
        "--env-file",
        ".env",
        "-e",
        "B=own",
        "--copy-in",
        "data/deep",
        "--copy-in",
        "key:/etc/app/",
    ];
    let script = "cat code.txt /etc/app/key; wc -c <data/deep/big; echo $A $B; cat";
    let run = |options: &[&str]| {
        sandbox.rewarm(&[&["run", "./app"], options, &["--", "sh", "-c", script]].concat())
    };
    assert_eq!(run(&options).ok(), "one\ntoken\n300000\nx y own\n");
    run(&["--copy-in", "absent"]).says(125, &["cannot copy absent in"]);
    run(&["--copy-in", "key:/proc/key"]).says(125, &["cannot copy to /proc/key"]);
    run(&["--env-file", "absent"]).says(125, &["absent", "No such file"]);
}

#[test]
fn a_debian_guest_has_what_a_developer_expects() {
    let script = r#"for program in ps curl less rg jq patch make editor; do command -v $program >/dev/null || echo no $program; done
        TZ=Asia/Tokyo date +%Z; getent services https | wc -l; cat /proc/sys/fs/inotify/max_user_watches
        su nobody -s /bin/sh -c 'ulimit -n'; chown -R nobody .; git status --porcelain"#;
    assert_eq!(built().run("./app", script).ok(), "JST\n1\n1048576\n1048576\n");
}

#[test]
fn the_hosts_authorities_are_trusted_and_none_is_listed_twice() {
    let certificates =
        "tr -d '\\n' </etc/ssl/certs/ca-certificates.crt | grep -o 'BEGIN CERTIFICATE-----[^-]*' | sort";
    let sandbox = built();
    let in_guest = sandbox.run("./app", certificates).ok();
    assert!(
        sandbox.sh(certificates).lines().all(|own| in_guest.lines().filter(|each| *each == own).count() == 1)
    );
}
