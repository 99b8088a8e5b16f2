//! Set-up that a repository has already, and `rewarm init`.

use crate::fixture::sandbox;
use crate::sandbox::Ran;

const DEVCONTAINER: &str = r#"// Saved on Windows.
{
    "image": "oci:../layout:busybox",
    "hostRequirements": { "cpus": 1, "memory": "256mb", "storage": "1gb" },
    "initializeCommand": "touch ~/initialized",
    "features": { "example.com/features/node:1": {} },
    "containerEnv": { "FIRST": "a b", "LEAK": "${localEnv:HOME:none}", },
    "remoteEnv": { "PATH": "${containerEnv:PATH}:/extra", "SECOND": "${containerEnv:FIRST} c" },
    "remoteUser": "dev",
    "onCreateCommand": "echo created in ${containerWorkspaceFolder} >>~/steps",
    "updateContentCommand": ["sh", "-c", "echo \"$0\" >>~/steps", "$(not run); 'quoted'"],
    "postCreateCommand": { "one": "echo one >>~/steps", "two": ["sh", "-c", "echo two >>~/steps"] }, /* a comma */
    "postStartCommand": "sleep 2; cat code >>~/steps; sleep 777 &",
}"#;

#[test]
fn a_devcontainer_gives_its_image_environment_user_and_commands() {
    let sandbox = sandbox();
    sandbox.write("app/code", "first\n");
    sandbox.commit(
        ".devcontainer/devcontainer.json",
        &format!("\u{feff}{}", DEVCONTAINER.replace('\n', "\r\n")),
    );
    let (printed, said) =
        sandbox.run("./app", "whoami; echo $SECOND $LEAK ${PATH#*:/bin}; cat ~/steps").exits(0);
    assert_eq!(
        printed,
        "dev\na b c none :/extra\ncreated in /workspace\n$(not run); 'quoted'\none\ntwo\nfirst\n"
    );
    assert!(
        said.contains(
            "ignored in .devcontainer/devcontainer.json: ${localEnv:HOME}, features, initializeCommand"
        ),
        "{said}"
    );
    assert!(!sandbox.path("initialized").exists());

    sandbox.commit(".devcontainer/devcontainer.json", DEVCONTAINER);
    sandbox.write("app/code", "second\n");
    assert_eq!(sandbox.run("./app", "tail -n 1 ~/steps; ps | grep -c 'sleep [7]77'").ok(), "second\n1\n");
    assert_eq!(sandbox.generations(), [1]);
}

#[test]
fn init_writes_a_recipe_for_uncommitted_files_and_replaces_none_unasked() {
    let sandbox = sandbox();
    sandbox.sh("cd app; touch Cargo.toml Cargo.lock go.mod compose.yaml");
    let init = |options: &[&str]| {
        Ran(sandbox
            .rewarm_command(&[&["init"], options].concat())
            .current_dir(sandbox.path("app"))
            .output()
            .unwrap())
    };
    init(&[]).says(0, &["detected Rust and Go and Compose project"]);
    let recipe = sandbox.sh("cat app/rewarm.toml; echo '# mine' >app/rewarm.toml");
    for part in ["docker = true", "cargo fetch --locked", "go mod download", "[services.compose]"] {
        assert!(recipe.contains(part), "{recipe}");
    }
    init(&[]).says(1, &["--force"]);
    assert_eq!(sandbox.sh("cat app/rewarm.toml"), "# mine\n");
    init(&["--force"]).ok();
    assert_eq!(sandbox.sh("cat app/rewarm.toml"), recipe);
}
