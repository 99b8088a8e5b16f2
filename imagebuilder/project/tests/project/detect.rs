use rewarm_project::{Recipe, RecipeText, System};
use rewarm_types::Source;

use crate::fixture::Fixture;

const PACKAGE: &str = "[build-system]\n[project]\nname = 'a'\n";

fn detect(files: &[(&str, &str)]) -> RecipeText {
    let fixture = Fixture::with(files);
    fixture.open(&fixture.path()).recipe(None).unwrap()
}

#[track_caller]
fn assert_installs(files: &[(&str, &str)], command: &str) {
    assert_eq!(detect(files).recipe.build.update[0], command);
}

#[test]
fn a_python_package_is_editable_with_what_its_tests_need() {
    let with = |rest: &str| format!("{PACKAGE}{rest}");
    let pip = |rest: &str| format!("uv pip install pytest{rest}");
    assert_installs(&[("pyproject.toml", PACKAGE)], &pip(" -e ."));
    let extras = with("optional-dependencies = { dev = [], tests = [], docs = [] }");
    assert_installs(&[("pyproject.toml", &extras)], &pip(" -e '.[tests]'"));
    assert_installs(&[("pyproject.toml", &with("[dependency-groups]\ndev = []"))], &pip(" -e . --group dev"));
    assert_installs(&[("setup.py", "setup(extras_require={'test': []})")], &pip(" -e '.[test]'"));
    let config = "[options.extras_require]\ntesting =\n  mock\n[other]\ntest = 1";
    assert_installs(&[("setup.py", "setup()"), ("setup.cfg", config)], &pip(" -e '.[testing]'"));
}

#[test]
fn a_python_application_gets_its_requirements() {
    let files =
        ["requirements.txt", "requirements-docs.txt", "requirements/test.txt", "requirements $(x).txt"];
    assert_installs(
        &files.map(|name| (name, "")),
        "uv pip install pytest -r requirements.txt -r requirements/test.txt",
    );
    assert_installs(
        &[("pyproject.toml", "[project]\nname = 'a'")],
        "uv pip install pytest -r pyproject.toml",
    );
    assert_installs(&[("tests/test_a.py", "")], "uv pip install pytest");
}

#[test]
fn a_lock_file_chooses_the_installer() {
    let groups = format!("{PACKAGE}[dependency-groups]\ntests = []");
    assert_installs(
        &[("pyproject.toml", &groups), ("uv.lock", "")],
        "uv sync --frozen --inexact --group tests",
    );
    assert_installs(
        &[("pyproject.toml", "[tool.poetry.group.test]"), ("poetry.lock", "")],
        "uv tool run poetry install --no-interaction --with test",
    );
    for (lock, content, installer) in [
        ("package-lock.json", "", "npm install"),
        ("yarn.lock", "# yarn lockfile v1", "yarn install --pure-lockfile"),
        ("pnpm-lock.yaml", "lockfileVersion: '9.0'", "pnpm install"),
    ] {
        let update = detect(&[("package.json", "{}"), (lock, content)]).recipe.build.update;
        assert!(update[0].contains(installer), "{update:?}");
    }
}

#[test]
fn a_newer_python_gets_a_newer_debian() {
    for (requirement, suite) in [(">=3.9,<3.14", "bookworm"), (">= 3.12.1", "trixie"), ("!=3.13", "bookworm")]
    {
        let pyproject = format!("{PACKAGE}requires-python = '{requirement}'");
        let system = detect(&[("pyproject.toml", &pyproject)]).recipe.base.system;
        assert!(matches!(&system, System::Debian(spec) if spec.suite == suite), "{system:?}");
    }
}

#[test]
fn the_origin_names_the_languages() {
    let python = ("requirements.txt", "");
    assert_eq!(detect(&[python, ("package.json", "{}")]).origin, "detected Python project");
    let both = detect(&[python, ("package.json", r#"{"scripts": {"test": "x"}}"#)]);
    assert_eq!(
        (both.origin.as_str(), both.recipe.machine.memory),
        ("detected Python and Node project", 2 << 30)
    );
    assert_eq!(detect(&[("README", "")]).recipe, Recipe::parse("", "").unwrap());
}

#[test]
fn the_text_ignores_versions_and_uncommitted_files() {
    let fixture = Fixture::with(&[("api/requirements.txt", "six==1.15"), ("package.json", "{}")]);
    let detect = || fixture.open(&Source::Path(fixture.dir.join("api"))).recipe(None).unwrap();
    let before = detect();
    assert_eq!(before.origin, "detected Python project");
    fixture.write("api/requirements.txt", "six==1.16");
    fixture.commit();
    fixture.write("api/uv.lock", "");
    assert_eq!(detect(), before);
}

#[test]
fn a_devcontainer_comes_before_openinspects_scripts_unless_it_names_no_base() {
    let scripts =
        [(".openinspect/setup.sh", "true"), (".openinspect/start.sh", "true"), ("requirements.txt", "")];
    let with = |file| detect(&[&scripts[..], &[file]].concat());
    let built = with((
        ".devcontainer/api/devcontainer.json",
        r#"{"dockerFile": "../Dockerfile", "context": "../.."}"#,
    ));
    let System::Dockerfile(file) = built.recipe.base.system else { panic!("{built:?}") };
    assert_eq!([file.path, file.context], [".devcontainer/Dockerfile", "."]);

    let RecipeText { recipe, origin, warnings, .. } =
        with((".devcontainer.json", r#"{"dockerComposeFile": "a.yml"}"#));
    assert_eq!(
        (&*origin, &recipe.build.update[..]),
        (".openinspect", &["bash .openinspect/setup.sh".to_owned()][..])
    );
    assert!(recipe.services[0].run.contains("start.sh") && recipe.env.contains_key("VIRTUAL_ENV"));
    assert!(warnings[0].contains(".devcontainer.json is ignored"), "{warnings:?}");
}

#[test]
fn a_mistake_in_a_devcontainer_is_named() {
    for (text, part) in [
        ("{\n\"image\": \"a\" \"b\"}", "line 2"),
        (r#"{"image": 3}"#, "`image` takes text"),
        (r#"{"image": "a", "postCreateCommand": 3}"#, "`postCreateCommand` must be"),
        (r#"{"image": "a", "remoteEnv": []}"#, "`remoteEnv` must be an object"),
        (r#"{"dockerFile": "../x"}"#, "outside the project"),
    ] {
        let fixture = Fixture::with(&[(".devcontainer.json", text)]);
        let message = fixture.open(&fixture.path()).recipe(None).unwrap_err().to_string();
        assert!(message.starts_with(".devcontainer.json") && message.contains(part), "{message}");
    }
}
