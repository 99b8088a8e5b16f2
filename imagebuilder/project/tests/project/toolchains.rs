use crate::fixture::{Fixture, detect, refusal, system};

const NODE: (&str, &str) = ("package.json", "{}");
const PYTHON: (&str, &str) = ("requirements.txt", "");
const RUST: (&str, &str) = ("Cargo.toml", "");
const JAVA: (&str, &str) = ("pom.xml", "<project/>");

#[test]
fn a_pinned_version_is_debians_if_debian_has_it_and_otherwise_conda_forges() {
    for (files, expected) in [
        (&[NODE][..], "trixie"),
        (&[NODE, (".nvmrc", "22")], "trixie node=22"),
        (&[NODE, (".nvmrc", "\u{feff}# pinned\r\nv20.11.0\r\n")], "trixie node=20.11.0"),
        (&[NODE, (".nvmrc", "lts/hydrogen")], "bookworm"),
        (&[NODE, (".node-version", "20")], "trixie"),
        (&[NODE, (".tool-versions", "python 3.9\nnodejs 24.1.0 22")], "trixie node=24.1.0"),
        (&[NODE, ("mise.toml", "tools.node = { version = '24' }")], "trixie node=24"),
        (&[("package.json", r#"{"engines": {"node": ">=21"}}"#)], "trixie node=22"),
        (&[("package.json", r#"{"engines": {"node": "^18 || ^20"}}"#)], "trixie"),
        (&[PYTHON], "bookworm"),
        (&[PYTHON, (".python-version", "3.12")], "bookworm python=3.12"),
        (&[PYTHON, (".python-version", "3.11.9")], "bookworm python=3.11.9"),
        (&[PYTHON, (".python-version", "system")], "bookworm"),
        (&[("pyproject.toml", "project.requires-python = '>= 3.12.1'")], "trixie"),
        (&[("pyproject.toml", "project.requires-python = '>=3.8,<3.11'")], "bookworm python=3.10"),
        (&[("pyproject.toml", "tool.poetry.dependencies.python = '~3.12'")], "bookworm python=3.12"),
        (&[RUST, ("rust-toolchain", "1.78.0\n")], "trixie rust=1.78.0"),
        (&[RUST, ("rust-toolchain.toml", "toolchain.channel = '1.85'")], "trixie"),
        (&[("Cargo.toml", "package.rust-version = '1.88'")], "trixie rust=>=1.88"),
        (&[("go.mod", "go 1.21")], "trixie"),
        (&[("go.mod", "go 1.25.3")], "trixie go=>=1.25.3,<1.26"),
        (&[("go.mod", "go 1.21\ntoolchain go1.23.4")], "trixie go=>=1.23.4,<1.24"),
        (&[("Gemfile", ""), (".ruby-version", "ruby-3.4.2")], "trixie ruby=3.4.2"),
        (&[("Gemfile", "ruby '~> 3.1.0'")], "bookworm"),
        (&[JAVA, (".java-version", "temurin-11.0.2+9")], "trixie java=11 maven=3"),
        (&[JAVA, (".java-version", "17.0")], "bookworm"),
        (&[("composer.json", r#"{"require": {"php": "^8.5"}}"#)], "trixie php=>=8.5,<9"),
    ] {
        assert_eq!(system(&detect(files).recipe), expected, "{files:?}");
    }
}

#[test]
fn a_pin_counts_before_it_is_committed() {
    let fixture = Fixture::with(&[NODE, PYTHON]);
    fixture.write(".python-version", "3.12");
    assert_eq!(system(&fixture.open(&fixture.path()).recipe(None).unwrap().recipe), "bookworm python=3.12");
}

#[test]
fn a_pin_that_names_no_version_is_refused_until_the_recipe_chooses_one() {
    let pinned = [PYTHON, (".python-version", "pypy3.10")];
    let message = refusal(&pinned);
    assert!(message.starts_with(".python-version: it pins python \"pypy3.10\""), "{message}");
    let chosen = ("rewarm.toml", "extends = 'auto'\ntools.python = '3.10'");
    assert_eq!(system(&detect(&[pinned[0], pinned[1], chosen]).recipe), "bookworm python=3.10");
}
