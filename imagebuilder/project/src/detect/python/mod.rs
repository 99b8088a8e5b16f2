//! Python projects, installed by uv into an environment outside the checkout.

mod project;

use rewarm_conda::Tool;

use self::project::{Project, Selection};
use super::folder::{Edition, Folder, quoted};
use super::pins::Pin;
use super::ranges::Tilde;
use super::toolchains::ENVIRONMENT;
use super::{Draft, OWN_PREFIX, needs};
use crate::error::Result;

/// Puts `uv.lock` back after `$sync`, which brings it up to date if it lags behind the project.
const KEEPING_THE_LOCK: &str = r#"locked=$(mktemp) && cp uv.lock "$locked" || exit
$sync; status=$?
cmp -s uv.lock "$locked" || { echo "uv.lock is out of date, and was resolved again for this VM only" >&2; cp "$locked" uv.lock; }
exit $status"#;

/// Starts a detected test command on a machine that was set up some other way, which may keep the project's
/// environment beside it.
pub const FIND_ENVIRONMENT: &str = r#"PATH="$PWD/.venv/bin:$PWD/venv/bin:$PATH""#;

pub(super) fn is_in(folder: &Folder) -> bool {
    let has_requirements = folder.names().iter().any(|name| project::requirements_purpose(name).is_some());
    has_requirements || folder.has_any(&["pyproject.toml", "setup.py", "Pipfile", "requirements"])
}

/// Whether a folder with no manifest may have Python all the same.
pub(super) fn has_scripts(folder: &Folder) -> bool {
    folder.ending_with(".py").is_some() || folder.has_any(&["test", "tests"])
}

pub(super) fn detect(folder: &mut Folder, draft: &mut Draft) -> Result<()> {
    let project = Project::read(folder, Edition::Committed)?;
    let edited = Project::read(folder, Edition::Edited)?;
    if !project.is_python(folder) {
        return Ok(());
    }
    let range = Pin::of_range(folder, "pyproject.toml", edited.required_python(), Tilde::Patches);
    draft.want(Tool::Python, folder, range)?;
    let dependencies = edited.dependencies(folder)?;
    draft.add_needs(needs::PYTHON, &dependencies);
    for lock in ["uv.lock", "poetry.lock"] {
        draft.add_locked_needs(needs::PYTHON, &folder.text_or_empty(lock)?);
    }
    if project.get(&["tool", "maturin"]).is_some() {
        draft.want(Tool::Rust, folder, None)?;
    }

    // pip runs from its wheel, once, to fetch uv. Installing python3-pip would take far longer.
    draft.add_packages(["python3", "python3-pip-whl"]);
    draft.set_env([
        ("VIRTUAL_ENV", ENVIRONMENT),
        ("UV_PROJECT_ENVIRONMENT", ENVIRONMENT),
        // This overrides a `.python-version` file, for which uv would download an interpreter.
        ("UV_PYTHON", &format!("{ENVIRONMENT}/bin/python3")),
    ]);
    draft.add_setup(&format!(
        "PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl) /usr/bin/python3 -m pip install --no-compile --no-cache-dir \
         --disable-pip-version-check --target {OWN_PREFIX}/uv uv && ln -s {OWN_PREFIX}/uv/bin/* {OWN_PREFIX}/bin"
    ));
    draft.add_setup(&format!("python3 -m venv --without-pip {ENVIRONMENT} && uv pip install pip"));
    draft.update.extend(install_commands(&project, folder).iter().map(|command| folder.command(command)));

    let uses_pytest =
        project.configures_pytest(folder) || dependencies.iter().any(|name| name.starts_with("pytest"));
    let runner = ["runtests.py", "manage.py"].into_iter().find(|script| !uses_pytest && folder.has(script));
    let test = match runner {
        Some("manage.py") => "python3 manage.py test".to_owned(),
        Some(script) => format!("python3 {script}"),
        None => {
            draft.warm.push(
                folder.command("timeout 300 python3 -m pytest --collect-only -q >/dev/null 2>&1 || true"),
            );
            "python3 -m pytest".to_owned()
        }
    };
    if project.has_tests(folder) || runner.is_some() {
        let start = if draft.is_for_tests_only { format!("{FIND_ENVIRONMENT} ") } else { String::new() };
        draft.tests.push(folder.command(&format!("{start}{test}")));
    }
    Ok(())
}

fn install_commands(project: &Project, folder: &Folder) -> Vec<String> {
    let Selection { extras, groups, files, requirements } = project.select();
    let mut rest = format!("uv pip install pytest{}", options("", &requirements));
    let from_lock = if folder.has("uv.lock") || !project.members.is_empty() {
        let choices = options("--extra ", &extras) + &options("--group ", &groups);
        let sync = format!("uv sync --inexact --all-packages{choices}");
        if folder.has("uv.lock") {
            format!("sync='{sync}'\n{KEEPING_THE_LOCK}")
        } else {
            format!("{sync} && rm uv.lock")
        }
    } else if folder.has("poetry.lock") || project.is_poetrys() {
        let choices = options("--extras ", &extras) + &options("--with ", &groups);
        format!("uv tool run poetry install --no-interaction{choices}")
    } else if folder.has("Pipfile") && project.main_files().is_empty() {
        "uv tool run pipenv install --dev".to_owned()
    } else {
        let has_metadata = project.get(&["project"]).is_some();
        let is_package = folder.has("setup.py")
            || (project.get(&["build-system"]).is_some() && (has_metadata || folder.has("setup.cfg")))
            || (has_metadata && folder.has("src"));
        if is_package && extras.is_empty() {
            rest += " -e .";
        } else if is_package {
            rest += &format!(" -e '.[{}]'", extras.join(","));
        } else if has_metadata {
            // An application, whose flat layout setuptools may refuse to package.
            rest += &format!(" -r pyproject.toml{}", options("--extra ", &extras));
        }
        rest += &options("--group ", &groups);
        return vec![rest + &options("-r ", &[project.main_files(), files].concat())];
    };
    vec![from_lock, rest + &options("-r ", &files)]
}

fn options(option: &str, values: &[impl AsRef<str>]) -> String {
    values.iter().map(|value| format!(" {option}{}", quoted(value.as_ref()))).collect()
}
