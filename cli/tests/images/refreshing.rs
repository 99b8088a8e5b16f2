//! Rebuilds, `image refresh`, schedules, and which generations are kept.

use crate::fixture::sandbox;
use crate::sandbox::{Ran, eventually};

const STEPS: &str = r#"
[build]
setup = ["echo setup >>/steps"]
update = ["echo update >>/steps", "! grep -s broken code"]
inputs = ["tools"]
"#;

#[test]
fn each_change_costs_only_the_steps_that_it_calls_for() {
    let sandbox = sandbox();
    let steps = || sandbox.run("app", "xargs </steps").ok();
    sandbox.commit_on_busybox(STEPS);
    sandbox.build();
    let first_built = std::time::Instant::now();
    sandbox.commit("code", "2");
    sandbox.write("app/uncommitted", "");
    assert!(sandbox.build().contains("Restoring app@1"));
    assert_eq!(
        (steps(), sandbox.run("app", "ls").ok()),
        ("setup update update\n".into(), "code\nrewarm.toml\n".into())
    );

    sandbox.commit_on_busybox(&format!("{STEPS}warm = ['echo warm >>/steps']"));
    sandbox.sh("./rewarm store gc");
    let said = sandbox.build();
    assert!(said.contains("the recipe changed") && !said.contains("Running setup"), "{said}");
    assert_eq!((steps(), sandbox.run("app", "cat code").ok()), ("setup update warm\n".into(), "2".into()));

    sandbox.commit("tools", "new");
    let said = sandbox.build();
    assert!(
        said.contains("inputs changed") && said.contains("Running setup") && !said.contains("Pulling"),
        "{said}"
    );
    // The builds since the first have not put the clean one off, although the last of them ran `setup`.
    let elapsed_ms = first_built.elapsed().as_millis();
    sandbox.configure(&format!("[images]\nclean_every = '{elapsed_ms}ms'\ndebian_updates = false"));
    sandbox.rewarm(&["image", "refresh"]).says(0, &["a clean build is due", "Running setup"]);
    sandbox.configure("images.debian_updates = false");
    sandbox.rewarm(&["image", "build", "./app", "--clean"]).says(0, &["Running setup"]);
    assert_eq!(sandbox.generations(), [2, 3, 4, 5, 6]);
}

#[test]
fn a_step_that_fails_only_on_top_of_an_earlier_build_is_tried_from_the_base() {
    let sandbox = sandbox();
    sandbox.commit_on_busybox("[build]\nupdate = ['mkdir /once']");
    sandbox.build();
    sandbox.commit("code", "2");
    assert!(sandbox.build().contains("on top of app@1, update step `mkdir /once` failed"));
    assert_eq!(
        (sandbox.image()["incremental"].as_bool(), sandbox.run("app", "cat code").ok()),
        (Some(false), "2".into())
    );
}

#[test]
fn cron_can_refresh_twice_at_once_with_no_environment_and_past_a_failure() {
    let sandbox = sandbox();
    sandbox.commit_on_busybox(STEPS);
    sandbox.sh("git clone -q app another; ./rewarm image build ./app; ./rewarm image build ./another; ./rewarm shutdown");
    let cron = || {
        let mut command = sandbox.rewarm_command(&["image", "refresh", "--quiet", "--data-dir"]);
        command.arg(sandbox.data("")).env_clear().spawn().unwrap()
    };
    let stored = || sandbox.json(&["store", "stats"])["stored_bytes"].clone();
    assert_eq!(Ran(cron().wait_with_output().unwrap()).exits(0), Default::default());
    let before = stored();
    assert_eq!(
        sandbox.rewarm(&["image", "refresh"]).exits(0),
        ("another@1  unchanged\napp@1      unchanged\n".into(), "".into())
    );
    assert_eq!(stored(), before);

    sandbox.commit("code", "2");
    sandbox.sh("cd another; echo broken >code; git add .; git commit -qm broken");
    for pass in [cron(), cron()] {
        Ran(pass.wait_with_output().unwrap()).says(1, &["another failed", "update step", "broken"]);
    }
    assert_eq!(
        (sandbox.generations(), sandbox.run("another", "ls").ok()),
        (vec![1, 2], "rewarm.toml\n".into())
    );
    let listed = sandbox.rewarm(&["image", "list"]).ok();
    assert!(listed.lines().nth(1).unwrap().contains("failed"), "{listed}");
    sandbox.rewarm(&["image", "refresh", "absent"]).says(1, &["no image `absent`"]);
    sandbox.wait_until_no_vm_is_left();
}

#[test]
fn a_rollback_holds_and_old_generations_go_unless_they_are_in_use() {
    let sandbox = sandbox();
    sandbox.configure("images.keep = 2");
    sandbox.commit_on_busybox("[build]\nupdate = ['head -c 8000000 /dev/urandom >/big']");
    let next = |code: &str| {
        sandbox.commit("code", code);
        sandbox.rewarm(&["image", "refresh"]).ok()
    };
    sandbox.build();
    sandbox.rewarm(&["image", "rollback", "app"]).says(1, &["no earlier generation"]);
    let vm = sandbox.start();
    assert_eq!([next("2"), next("3"), next("4")], [2, 3, 4].map(|number| format!("app@{number}  built\n")));
    assert_eq!(sandbox.generations(), [1, 3, 4]);

    assert_eq!(sandbox.rewarm(&["image", "rollback", "app"]).ok(), "app@3\n");
    assert_eq!(next("5"), "app@3  held\n");
    assert!(sandbox.build().contains("app@3 stays current"));
    sandbox.sh("./rewarm shutdown");
    assert_eq!((sandbox.run("app", "cat code").ok(), sandbox.generations()), ("3".into(), vec![1, 3, 4, 5]));
    assert_eq!(sandbox.rewarm(&["image", "release", "app"]).ok(), "app@5\n");

    sandbox.vm(&["rm", &vm]);
    let stored = || sandbox.json(&["store", "stats"])["stored_bytes"].as_u64().unwrap();
    let before = stored();
    next("6");
    assert_eq!(sandbox.generations(), [5, 6]);
    assert!(stored() + 8_000_000 < before, "{before}, then {}", stored());
    assert_eq!(sandbox.run("app@5", "cat code").ok(), "5");
    sandbox.sh("./rewarm store verify");
}

#[test]
fn a_schedule_survives_a_crash_and_one_in_the_settings_needs_no_command() {
    let sandbox = sandbox();
    sandbox.commit_on_busybox("");
    sandbox.rewarm(&["image", "schedule", "./app", "--every", "0s"]).says(1, &["from 1 second"]);
    sandbox.rewarm(&["image", "schedule", "./app", "--ref", "typo"]).says(1, &["typo"]);
    assert_eq!(sandbox.rewarm(&["image", "schedule", "./app", "--every", "2s"]).ok(), "app\n");
    sandbox.kill_daemon();
    sandbox.commit("code", "2");
    eventually("it is rebuilt", || sandbox.image()["generation"] == 2);
    sandbox.rewarm(&["image", "unschedule", "app"]).ok();
    sandbox.rewarm(&["image", "unschedule", "app"]).says(1, &["has no schedule"]);

    let entry = |path: &str, name| {
        format!("[[schedule]]\r\nrepository = '{}'\r\nname = '{name}'\r\n", sandbox.path(path).display())
    };
    sandbox.configure(&format!("\u{feff}{}{}every = '1s'", entry("app", "copy"), entry("gone", "gone")));
    let schedules = || sandbox.json(&["image", "schedule"]);
    eventually("both are tried", || {
        schedules()[0]["last"]["outcome"] == "built" && schedules()[1]["last"]["failures"].as_u64() > Some(1)
    });
    assert_eq!((&schedules()[0]["every"], sandbox.run("copy", "cat code").ok()), (&"30m".into(), "2".into()));
    sandbox
        .rewarm(&["image", "list", "--max-age", "1h"])
        .says(1, &["gone is scheduled and has no image yet", "max-age: gone"]);
}

#[test]
fn a_low_disk_empties_the_cache_and_refuses_builds_while_vms_go_on() {
    let sandbox = sandbox();
    sandbox.commit_on_busybox("");
    sandbox.build();
    let vm = sandbox.start();
    let flat_files = || sandbox.sh("find \"$REWARM_DATA_DIR/cache\" -name '*.flat'");
    assert_ne!(flat_files(), "");
    sandbox.configure("images.min_free = '900PiB'");
    sandbox.commit("code", "2");
    sandbox.rewarm(&["image", "refresh"]).says(1, &["min_free", "900"]);
    assert_eq!(flat_files(), "");
    assert_eq!([sandbox.exec(&vm, "ls").ok(), sandbox.run("app", "ls").ok()], ["rewarm.toml\n"; 2]);
}

#[test]
fn a_failed_builds_vm_can_be_kept_as_it_was_at_the_failing_step() {
    let sandbox = sandbox();
    let recipe = "[env]\nA = 'b'\n[hooks]\nrestore = ['false']\n[services.one]\nrun = 'exec sleep 777'\n\
                  [build]\nmigrate = ['echo clue >/dev/shm/clue; exit 4']";
    sandbox.commit_on_busybox(recipe);
    let (_, said) = sandbox.rewarm(&["image", "build", "./app", "--keep-failed"]).exits(1);
    let id = sandbox.json(&["vm", "list"])[0]["id"].as_str().unwrap().to_owned();
    assert!(said.contains("status 4") && said.contains(&format!("rewarm vm shell {id}")), "{said}");
    let script = "pwd; echo $A; cat /dev/shm/clue; ps | grep -c 'sleep [7]77'";
    assert_eq!(sandbox.exec(&id, script).ok(), "/workspace\nb\nclue\n1\n");
    assert_eq!(sandbox.json(&["image", "list"]), serde_json::json!([]));
}
