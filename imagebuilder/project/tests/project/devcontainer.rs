use rewarm_project::{Feature, FeatureRequest, System, in_install_order};
use serde_json::json;

use crate::fixture::{detect, refusal};

const FILE: &str = ".devcontainer/devcontainer.json";

#[test]
fn a_mistake_in_a_devcontainer_is_named() {
    for (text, part) in [
        (r#"{"image": 3}"#, "`image` takes text"),
        (r#"{"image": "a", "postCreateCommand": 3}"#, "`postCreateCommand` must be"),
        (r#"{"image": "a", "remoteEnv": []}"#, "`remoteEnv` must be an object"),
        (r#"{"image": "a", "hostRequirements": {"cpus": "many"}}"#, "must be a number"),
        (r#"{"image": "a", "features": {"../../x": {}}}"#, "outside the project"),
        (r#"{"dockerFile": "../../x"}"#, "outside the project"),
        (r#"{"dockerComposeFile": "a.yml", "service": "app"}"#, ".devcontainer/a.yml is not committed"),
    ] {
        let message = refusal(&[(FILE, text)]);
        assert!(message.starts_with(FILE) && message.contains(part), "{message}");
    }
}

#[test]
fn the_workspace_is_named_after_the_project_unless_the_file_puts_it_elsewhere() {
    for (keys, checkout) in [
        (json!({}), "/workspaces/my project"),
        (
            json!({ "workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}/api" }),
            "/workspaces/my project",
        ),
        (
            json!({ "workspaceMount": "source=${localWorkspaceFolder},target=/app,type=bind", "workspaceFolder": "/app/" }),
            "/app",
        ),
    ] {
        let mut file = json!({ "image": "a", "hostRequirements": { "cpus": 2.0 } });
        file.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let machine = detect(&[(FILE, &file.to_string())]).recipe.machine;
        assert_eq!((machine.workspace.as_deref(), machine.cpus), (Some(checkout), 2));
    }
}

#[test]
fn a_compose_service_is_the_machine_and_the_servers_beside_it_run_in_it() {
    let file = r#"{"dockerComposeFile": ["../compose.yaml", "extra.yml"], "service": "app"}"#;
    let compose = "services:
  app: {build: {context: ., dockerfile: docker/Dockerfile, args: [V=1]}, environment: {A: base, B: base}, volumes: ['.:/srv:cached']}
  db: {image: 'postgres:17', ports: ['5439:5432']}
  mail: {image: mailhog/mailhog}";
    let extra = "services: {app: {user: node, environment: [B=extra]}}";
    let detected = detect(&[(FILE, file), ("compose.yaml", compose), (".devcontainer/extra.yml", extra)]);
    let recipe = detected.recipe.with_metadata(&[]).unwrap();
    assert!(
        matches!(&recipe.base.system, System::Dockerfile(file) if file.path == "docker/Dockerfile" && file.args["V"] == "1")
    );
    assert_eq!([&recipe.env["A"], &recipe.env["B"], &recipe.env["PGPORT"]], ["base", "extra", "5432"]);
    assert_eq!(
        [recipe.machine.user, recipe.machine.workspace],
        [Some("node".to_owned()), Some("/srv".to_owned())]
    );
    assert!(recipe.services[0].name == "db" && detected.warnings[0].contains("the service mail"));
}

#[test]
fn features_are_installed_after_those_that_they_wait_for_and_then_as_preferred() {
    let feature = |id: &str, manifest: serde_json::Value| {
        Feature::new(
            FeatureRequest { id: id.to_owned(), options: Default::default() },
            manifest.to_string().as_bytes(),
        )
        .unwrap()
    };
    let features = vec![
        feature("r.test/a:1", json!({ "installsAfter": ["r.test/c", "r.test/absent"] })),
        feature("r.test/d:1", json!({ "dependsOn": { "r.test/a:1": {} } })),
        feature("r.test/c:2", json!({})),
        feature("r.test/b", json!({})),
    ];
    let order = |preferred: &[String]| -> String {
        in_install_order(features.clone(), preferred)
            .unwrap()
            .iter()
            .map(|each| &each.request.id[7..8])
            .collect()
    };
    assert_eq!(
        [order(&[]), order(&["r.test/d".into(), "r.test/c".into(), "r.test/a".into()])],
        ["bcad", "cadb"]
    );
    let circle = ["x", "y"].map(|id| feature(id, json!({ "installsAfter": ["x", "y"] })));
    assert!(
        in_install_order(circle.into(), &[]).unwrap_err().to_string().contains("wait for each other: x, y")
    );
}
