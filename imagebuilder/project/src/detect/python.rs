//! Python projects, installed by uv into an environment outside the checkout.

use toml::{Table, Value};

use super::{CERTIFICATES, DEFAULT_PATH, Draft, read_manifest};
use crate::error::Result;
use crate::repository::Tree;

const ENVIRONMENT: &str = "/opt/venv";
const BOOKWORM_MINOR_VERSION: u32 = 11;

/// What projects call the dependencies of their tests. The second set is used when nothing has a name from the
/// first, because it tends to bring linters and documentation tools too.
const TEST_NAMES: [&[&str]; 2] = [&["test", "tests", "testing"], &["dev", "develop", "development"]];

/// What they call the dependencies of the program itself, when that is not plain `requirements.txt`.
const MAIN_NAMES: [&str; 4] = ["", "base", "common", "main"];

pub(super) fn detect(tree: &mut Tree, draft: &mut Draft) -> Result<()> {
    let Some(project) = Project::read(tree)? else {
        return Ok(());
    };
    draft.languages.push("Python");
    draft.needs_trixie |= project.minimum_minor_version().is_some_and(|minor| minor > BOOKWORM_MINOR_VERSION);
    // pip runs from its wheel, once, to fetch uv. Installing python3-pip would take far longer.
    draft.packages.extend(["python3", "python3-pip-whl"]);
    if ["ext_modules", "cffi_modules"].iter().any(|word| project.setup_py.contains(word)) {
        draft.packages.extend(["g++", "python3-dev"]);
    }
    draft.set_env([
        ("PATH", format!("{ENVIRONMENT}/bin:{DEFAULT_PATH}")),
        ("VIRTUAL_ENV", ENVIRONMENT.to_owned()),
        ("UV_PROJECT_ENVIRONMENT", ENVIRONMENT.to_owned()),
        // This overrides a `.python-version` file, for which uv would download an interpreter.
        ("UV_PYTHON", format!("{ENVIRONMENT}/bin/python3")),
        ("SSL_CERT_FILE", CERTIFICATES.to_owned()),
        ("REQUESTS_CA_BUNDLE", CERTIFICATES.to_owned()),
    ]);
    draft.setup.extend([
        format!("/usr/bin/python3 -m venv --without-pip {ENVIRONMENT}"),
        "PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl) python3 -m pip install --no-compile --no-cache-dir \
         --disable-pip-version-check uv"
            .to_owned(),
        "uv pip install --no-config pip".to_owned(),
    ]);
    draft.update.extend(project.install_commands(tree));
    draft.warm.push("timeout 300 python3 -m pytest --collect-only -q >/dev/null 2>&1 || true".to_owned());
    Ok(())
}

struct Project {
    pyproject: Value,
    setup_py: String,
    setup_cfg: String,
    /// Each requirements file's path, with its name's words other than "requirements".
    requirements: Vec<(String, String)>,
}

/// The optional dependencies to install.
struct Selection<'a> {
    extras: Vec<&'static str>,
    groups: Vec<&'static str>,
    files: Vec<&'a str>,
}

impl Project {
    fn read(tree: &mut Tree) -> Result<Option<Self>> {
        let mut paths = tree.top().to_vec();
        for folder in ["requirements", "test", "tests"] {
            if tree.has(folder) {
                paths.extend(tree.list(folder)?.iter().map(|name| format!("{folder}/{name}")));
            }
        }
        let requirements: Vec<_> =
            paths.iter().filter_map(|path| Some((path.clone(), requirements_purpose(path)?))).collect();
        let has_scripts = !tree.has("package.json") && paths.iter().any(|path| path.ends_with(".py"));
        if !has_scripts && requirements.is_empty() && !tree.has("pyproject.toml") && !tree.has("setup.py") {
            return Ok(None);
        }
        let mut read = |name| read_manifest(tree, name).map(Option::unwrap_or_default);
        Ok(Some(Self {
            pyproject: read("pyproject.toml")?.parse::<Table>().unwrap_or_default().into(),
            setup_py: read("setup.py")?,
            setup_cfg: read("setup.cfg")?,
            requirements,
        }))
    }

    fn get(&self, keys: &[&str]) -> Option<&Value> {
        keys.iter().try_fold(&self.pyproject, |table, key| table.get(key))
    }

    /// The N of the oldest Python 3.N that the project accepts.
    fn minimum_minor_version(&self) -> Option<u32> {
        let poetry = || self.get(&["tool", "poetry", "dependencies", "python"]);
        let clauses = self.get(&["project", "requires-python"]).or_else(poetry)?.as_str()?.split(',');
        let lower_bounds = clauses.filter(|clause| !clause.trim_start().starts_with(['<', '!']));
        lower_bounds.filter_map(|clause| clause.split('.').nth(1)?.trim().parse().ok()).max()
    }

    fn has_extra(&self, name: &str) -> bool {
        // setup.py is a program, so this can only look for the name as a key. uv ignores an extra that is not there.
        let in_setup_py = self.setup_py.contains("extras_require")
            && [format!("\"{name}\":"), format!("'{name}':")].iter().any(|key| self.setup_py.contains(key));
        let in_setup_cfg = self.setup_cfg.split_once("[options.extras_require]").is_some_and(|(_, rest)| {
            let section = rest.split("\n[").next().unwrap_or_default();
            section.lines().any(|line| line.split('=').next().map(str::trim_end) == Some(name))
        });
        in_setup_py
            || in_setup_cfg
            || self.get(&["project", "optional-dependencies", name]).is_some()
            || self.get(&["tool", "poetry", "extras", name]).is_some()
            || self.get(&["tool", "setuptools", "dynamic", "optional-dependencies", name]).is_some()
    }

    fn has_group(&self, name: &str) -> bool {
        self.get(&["dependency-groups", name]).or(self.get(&["tool", "poetry", "group", name])).is_some()
    }

    fn files_named(&self, names: &[&str]) -> Vec<&str> {
        let named = self.requirements.iter().filter(|(_, purpose)| names.contains(&purpose.as_str()));
        named.map(|(path, _)| path.as_str()).collect()
    }

    fn select(&self) -> Selection<'_> {
        let [test, development] = TEST_NAMES.map(|names| Selection {
            extras: names.iter().copied().filter(|name| self.has_extra(name)).collect(),
            groups: names.iter().copied().filter(|name| self.has_group(name)).collect(),
            files: self.files_named(names),
        });
        if test.extras.len() + test.groups.len() + test.files.len() > 0 { test } else { development }
    }

    fn install_commands(&self, tree: &Tree) -> Vec<String> {
        let Selection { extras, groups, files } = self.select();
        let from_lock = if tree.has("uv.lock") {
            let choices = options("--extra", &extras) + &options("--group", &groups);
            Some(format!("uv sync --frozen --inexact{choices}"))
        } else if tree.has("poetry.lock")
            || ["dependencies", "group"].iter().any(|key| self.get(&["tool", "poetry", key]).is_some())
        {
            let choices = options("--extras", &extras) + &options("--with", &groups);
            Some(format!("uv tool run poetry install --no-interaction{choices}"))
        } else {
            None
        };
        if let Some(command) = from_lock {
            return vec![command, format!("uv pip install pytest{}", options("-r", &files))];
        }

        let mut command = String::from("uv pip install pytest");
        let has_metadata = self.get(&["project"]).is_some();
        let is_package = tree.has("setup.py")
            || (self.get(&["build-system"]).is_some() && (has_metadata || tree.has("setup.cfg")))
            || (has_metadata && tree.has("src"));
        if is_package && extras.is_empty() {
            command += " -e .";
        } else if is_package {
            command += &format!(" -e '.[{}]'", extras.join(","));
        } else if has_metadata {
            // An application, whose flat layout setuptools may refuse to package.
            command += &format!(" -r pyproject.toml{}", options("--extra", &extras));
        }
        command += &options("--group", &groups);
        command += &options("-r", &[self.files_named(&MAIN_NAMES), files].concat());
        vec![command]
    }
}

fn options(option: &str, values: &[&str]) -> String {
    values.iter().map(|value| format!(" {option} {value}")).collect()
}

/// What a requirements file is for: "dev" for `requirements-dev.txt`, and "" for `requirements.txt`.
///
/// Only known purposes are ever selected, so a selected path needs no quoting.
fn requirements_purpose(path: &str) -> Option<String> {
    let words: Vec<_> = path.strip_suffix(".txt")?.split(['-', '_', '.', '/']).collect();
    let others: Vec<_> = words.iter().copied().filter(|word| *word != "requirements").collect();
    (others.len() < words.len()).then(|| others.join("-"))
}
