//! Development containers, beside the specification's own program.

use std::path::Path;

use serde_json::{Value, json};

use crate::fixture::sandbox;
use crate::sandbox::oci::{Layer, Registry};
use crate::sandbox::{Ran, Sandbox};

const DEVCONTAINER: &str = r#"// Saved on Windows.
{
    "image": "oci:../layout:busybox",
    "hostRequirements": { "cpus": 1, "memory": "256mb", "storage": "1gb" },
    "initializeCommand": "touch ~/initialized",
    "runArgs": ["--gpus=all"], "customizations": {},
    "containerEnv": { "FIRST": "a b", "LEAK": "${localEnv:HOME:none}", },
    "remoteEnv": { "PATH": "${containerEnv:PATH}:/extra", "SECOND": "${containerEnv:FIRST} c" },
    "remoteUser": "dev",
    "onCreateCommand": "echo created in ${containerWorkspaceFolder} >>~/steps",
    "updateContentCommand": ["sh", "-c", "echo \"$0\" >>~/steps", "$(not run); 'quoted'"],
    "postCreateCommand": { "a": "until [ -e ~/b ]; do sleep 1; done; echo two >>~/steps", "b": ["sh", "-c", "echo one >>~/steps; touch ~/b"] }, /* a comma */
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
        "dev\na b c none :/extra\ncreated in /workspaces/app\n$(not run); 'quoted'\none\ntwo\nfirst\n"
    );
    assert!(
        said.contains(
            "ignored in .devcontainer/devcontainer.json: ${localEnv:HOME}, initializeCommand, runArgs"
        ),
        "{said}"
    );
    assert!(!sandbox.path("initialized").exists());

    sandbox.commit(".devcontainer/devcontainer.json", DEVCONTAINER);
    sandbox.write("app/code", "second\n");
    assert_eq!(sandbox.run("./app", "tail -n 1 ~/steps; ps | grep -c 'sleep [7]77'").ok(), "second\n1\n");
    assert_eq!(sandbox.generations(), [1]);
}

const LIFECYCLE: [&str; 4] =
    ["onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand"];

const INSTALL: &str = r#"#!/bin/sh
echo "$ID $GREETING $(id -u) $_REMOTE_USER $_REMOTE_USER_HOME" >>/installed
mkdir -p /opt/$ID; printf '#!/bin/sh\necho %s' $ID >/opt/$ID/$ID-tool; chmod +x /opt/$ID/*
"#;

/// `keys` with lifecycle commands, each of which notes `who` it is of.
fn with_commands(who: &str, mut keys: Value) -> Value {
    LIFECYCLE.into_iter().for_each(|key| keys[key] = format!("echo {key} of {who} >>~/steps").into());
    keys
}

fn write_feature(sandbox: &Sandbox, folder: &str, id: &str, mut keys: Value) {
    keys["id"] = id.into();
    keys["name"] = id.into();
    keys["version"] = "1.0.0".into();
    keys["options"] = json!({ "id": { "type": "string", "default": id }, "greeting": { "type": "string", "default": "hello" } });
    keys["containerEnv"] = json!({ "PATH": format!("/opt/{id}:${{PATH}}") });
    sandbox.write(format!("{folder}/{id}/devcontainer-feature.json"), &with_commands(id, keys).to_string());
    sandbox.write(format!("{folder}/{id}/install.sh"), INSTALL);
}

/// Runs npm's `@devcontainers/cli`, with a Docker that has no container and no image, so that it asks the registry.
fn reference(sandbox: &Sandbox, arguments: &str) -> String {
    let package = Path::new(env!("CARGO_MANIFEST_DIR")).join("../node_modules/@devcontainers/cli");
    sandbox.write("bin/docker", "#!/bin/sh\n[ \"$1\" = ps ]\n");
    let script = r#"chmod +x bin/docker; cp -rL "$0" cli; chmod -R a+rX cli; PATH=$PWD/bin:$PATH node cli/devcontainer.js $1; rm -r cli"#;
    let mut command = std::process::Command::new("sh");
    command
        .args(["-ec", script])
        .arg(package)
        .arg(arguments)
        .current_dir(sandbox.path(""))
        .env("HOME", sandbox.path(""));
    Ran(command.output().unwrap()).ok()
}

#[test]
fn the_label_the_features_and_the_file_merge_as_they_do_in_the_reference_program() {
    let sandbox = sandbox();
    let label = json!([
        with_commands("image", json!({ "remoteUser": "nobody", "remoteEnv": { "KEPT": "label", "CHANGED": "label" } })),
        { "remoteUser": "me" },
    ]);
    sandbox.write("label.json", &label.to_string());
    let home = Layer::new()
        .file("etc/passwd", "root:x:0:0::/root:/bin/sh\nme:x:1000:1000::/home/me:/bin/sh\n")
        .file("etc/profile", "PATH=/bin\n")
        .entry(tar::EntryType::Directory, "home/me", 0o755, 1000, &[])
        .file("home/me/.profile", "echo Welcome; PATH=$HOME/bin:$PATH; export FROM_PROFILE=yes\n")
        .entry(tar::EntryType::Regular, "home/me/bin/own-tool", 0o755, 1000, b"#!/bin/sh\necho own");
    let config = r#"--config.label "devcontainer.metadata=$(cat label.json)""#;
    sandbox.make_image("labelled", [Layer::busybox(&sandbox), home], config);
    let registry = Registry::start(&sandbox);
    // The reference program speaks plain HTTP to that name only, and reads Docker's kind of manifest.
    let server = registry.address.replace("127.0.0.1", "localhost");
    let image = registry.push("labelled", "--format v2s2").replace(&registry.address, &server);
    registry.log_in("open-sesame");
    sandbox.sh("sed -i s/127.0.0.1/localhost/ .docker/config.json");

    write_feature(&sandbox, "features", "zero", json!({}));
    write_feature(
        &sandbox,
        "features",
        "needy",
        json!({ "dependsOn": { format!("{server}/f/zero:1"): { "greeting": "needed" } } }),
    );
    write_feature(
        &sandbox,
        "app/.devcontainer",
        "local",
        json!({ "installsAfter": [format!("{server}/f/needy")] }),
    );
    reference(&sandbox, &format!("features publish features --registry {server} --namespace f"));
    let file = json!({
        "image": image,
        "hostRequirements": { "cpus": 1, "memory": "256mb", "storage": "1gb" },
        "features": { "./local": {}, format!("{server}/f/needy:1"): { "greeting": "a 'b' $(c)" } },
        "remoteEnv": { "CHANGED": "file" },
    });
    sandbox.commit(".devcontainer/devcontainer.json", &with_commands("file", file).to_string());

    let read =
        reference(&sandbox, "read-configuration --workspace-folder app --include-merged-configuration");
    let read: Value = serde_json::from_str(&read).unwrap();
    let merged = &read["mergedConfiguration"];
    let text = |value: &Value| format!("{}\n", value.as_str().unwrap());
    let commands = LIFECYCLE.iter().flat_map(|key| merged[format!("{key}s")].as_array().unwrap());
    let steps: String =
        commands.map(|command| text(command).replace("echo ", "").replace(" >>~/steps", "")).collect();
    assert_eq!(steps.lines().count(), 20);
    let settings = [
        &merged["remoteUser"],
        &read["workspace"]["workspaceFolder"],
        &merged["remoteEnv"]["KEPT"],
        &merged["remoteEnv"]["CHANGED"],
    ];
    let script = "whoami; pwd -P; echo $KEPT; echo $CHANGED; cat ~/steps";
    assert_eq!(sandbox.run("./app", script).ok(), settings.map(text).concat() + &steps);

    assert_eq!(
        sandbox
            .run(
                "./app",
                "cat /installed; zero-tool; local-tool; own-tool; echo $FROM_PROFILE; ls -A /workspace/"
            )
            .ok(),
        "zero needed 0 me /home/me\nneedy a 'b' $(c) 0 me /home/me\nlocal hello 0 me /home/me\nzero\nlocal\nown\nyes\n.devcontainer\n.git\n"
    );
}
