use rewarm_project::{Recipe, RecipeText, System};
use rewarm_types::Source;

use crate::fixture::{Fixture, detect, packages, refusal};

const PACKAGE: &str = "[build-system]\n[project]\nname = 'a'\n";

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
    let locked = detect(&[("pyproject.toml", &groups), ("uv.lock", "")]).recipe.build.update;
    assert!(locked[0].contains("uv sync --inexact --all-packages --group tests"), "{locked:?}");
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
fn the_origin_names_the_languages() {
    let python = ("requirements.txt", "");
    assert_eq!(detect(&[python, ("package.json", "{}")]).origin, "detected Python project");
    let both = detect(&[python, ("package.json", r#"{"scripts": {"test": "x"}}"#)]);
    assert_eq!(
        (both.origin.as_str(), both.recipe.machine.memory),
        ("detected Python and Node project", 2 << 30)
    );
    let unknown = detect(&[("README", "")]);
    assert_eq!(unknown.recipe, Recipe::parse("", "").unwrap());
    assert!(unknown.warnings[0].contains("knows none of this project's files"), "{unknown:?}");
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

    let RecipeText { recipe, origin, warnings, .. } = with((".devcontainer.json", r#"{"name": "a"}"#));
    assert_eq!(
        (&*origin, &recipe.build.update[..]),
        (".openinspect", &["bash .openinspect/setup.sh".to_owned()][..])
    );
    assert!(recipe.services[0].run.contains("start.sh") && recipe.env.contains_key("VIRTUAL_ENV"));
    assert!(warnings[0].contains(".devcontainer.json is ignored"), "{warnings:?}");
}

#[test]
fn each_language_gets_its_tools_its_dependencies_and_its_test_command() {
    let phpunit = r#"{"require-dev": {"phpunit/phpunit": "*", "ext-intl": "*"}}"#;
    let cmake =
        "OPTION (APP_BUILD_TESTS \"\" OFF)\noption(APP_FUZZ_TESTS \"\" OFF)\nfind_package(ZLIB REQUIRED)";
    for (files, package, update, test) in [
        (&[("pom.xml", "<project/>")][..], "maven", "mvn --batch-mode validate", "mvn --batch-mode test"),
        (
            &[("build.gradle", ""), ("gradlew", "")],
            "default-jdk-headless",
            "sh gradlew",
            "sh gradlew --console=plain test",
        ),
        (
            &[("Gemfile", "gem 'rspec'"), ("spec/a_spec.rb", "")],
            "ruby-dev",
            "bundle install",
            "bundle exec rspec",
        ),
        (&[("composer.json", phpunit)], "php-intl", "composer install", "php vendor/bin/phpunit"),
        (
            &[("CMakeLists.txt", cmake)],
            "zlib1g-dev",
            "cmake -S . -B /var/tmp/build -DAPP_BUILD_TESTS=ON",
            "--no-tests=error",
        ),
        (&[("Makefile", "check: all"), ("a.c", "")], "g++", "true", "make check"),
        (
            &[("manage.py", ""), ("requirements.txt", "django")],
            "python3-dev",
            "uv pip install",
            "python3 manage.py test",
        ),
    ] {
        let recipe = detect(files).recipe;
        assert!(packages(&recipe).iter().any(|name| name == package), "{recipe:?}");
        assert!(recipe.build.update[0].starts_with(update) && recipe.test[0].ends_with(test), "{recipe:?}");
        assert!(!recipe.build.update[0].contains("FUZZ") && recipe.machine.user.as_deref() == Some("dev"));
    }
}

#[test]
fn projects_in_folders_are_each_installed_and_tested_there() {
    let node = r#"{"scripts": {"test": "x"}}"#;
    let files = [("back end/setup.py", ""), ("apps/web/package.json", node), ("examples/Cargo.toml", "")];
    assert_eq!(
        detect(&files).recipe.test,
        ["cd ./apps/web && npm test --", "cd './back end' && python3 -m pytest"]
    );
    let beside = detect(&[("go.mod", ""), ("frontend/package.json", node), ("tools/package.json", node)]);
    assert_eq!(beside.recipe.test, ["go test ./...", "cd ./frontend && npm test --"]);
}

#[test]
fn a_manifest_that_does_not_parse_is_named_with_its_line() {
    for (file, text) in [
        ("pyproject.toml", "[project]\nname = a"),
        ("Cargo.toml", "[package]\nname"),
        ("package.json", "{\n\"name\" \"a\"}"),
        ("composer.json", "{\n,}"),
        ("pom.xml", "<project>\n</other>"),
        ("compose.yaml", "services:\n\tweb: {}"),
        (".devcontainer.json", "{\n\"image\": \"a\" \"b\"}"),
    ] {
        let message = refusal(&[(file, text)]);
        assert!(message.starts_with(&format!("{file}:2: ")), "{message}");
    }
}
