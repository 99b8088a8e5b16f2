//! What a Python project's manifests say.

use toml::Value;

use crate::detect::folder::{Edition, Folder, at, names_in};
use crate::detect::needs::{leading_name, quoted_names};
use crate::error::Result;

/// What projects call the dependencies of their tests. The second set is used when nothing has a name from the
/// first, because it tends to bring linters and documentation tools too.
const TEST_NAMES: [&[&str]; 2] = [&["test", "tests", "testing"], &["dev", "develop", "development"]];

/// What they call the dependencies of the program itself, when that is not plain `requirements.txt`.
const MAIN_NAMES: [&str; 4] = ["", "base", "common", "main"];

pub(super) struct Project {
    pyproject: Value,
    /// The `pyproject.toml` of each member of a uv workspace.
    pub(super) members: Vec<Value>,
    setup_py: String,
    setup_cfg: String,
    tox_ini: String,
    /// Each requirements file's path, with its name's words other than "requirements".
    requirements: Vec<(String, String)>,
    /// The paths within `test` and `tests`.
    test_files: Vec<String>,
}

/// The optional dependencies to install.
#[derive(Default)]
pub(super) struct Selection {
    pub(super) extras: Vec<&'static str>,
    pub(super) groups: Vec<&'static str>,
    pub(super) files: Vec<String>,
    /// Those that only a task runner's settings list.
    pub(super) requirements: Vec<String>,
}

impl Project {
    pub(super) fn read(folder: &mut Folder, edition: Edition) -> Result<Self> {
        let test_files = [folder.matching("test/*")?, folder.matching("tests/*")?].concat();
        let paths =
            [folder.names().to_vec(), folder.matching("requirements/*")?, test_files.clone()].concat();
        let pyproject = folder.toml("pyproject.toml", edition)?;
        let mut members = Vec::new();
        for pattern in names_in(at(&pyproject, &["tool", "uv", "workspace", "members"])) {
            for path in folder.matching(&pattern)? {
                members.push(folder.toml(&format!("{path}/pyproject.toml"), edition)?);
            }
        }
        let mut read = |name| folder.text(name, edition).map(Option::unwrap_or_default);
        Ok(Self {
            pyproject,
            members,
            setup_py: read("setup.py")?,
            setup_cfg: read("setup.cfg")?,
            tox_ini: read("tox.ini")?,
            requirements: paths
                .iter()
                .filter_map(|path| Some((path.clone(), requirements_purpose(path)?)))
                .collect(),
            test_files,
        })
    }

    pub(super) fn get(&self, keys: &[&str]) -> Option<&Value> {
        at(&self.pyproject, keys)
    }

    /// The values at `keys` in the project and in its members.
    fn everywhere<'a>(&'a self, keys: &'a [&str]) -> impl Iterator<Item = &'a Value> {
        [&self.pyproject].into_iter().chain(&self.members).filter_map(|each| at(each, keys))
    }

    /// Projects in other languages often have a `pyproject.toml` only for a linter's settings.
    pub(super) fn is_python(&self, folder: &Folder) -> bool {
        let has_scripts = folder.names().iter().chain(&self.test_files).any(|name| name.ends_with(".py"));
        let is_described = ["project", "build-system"].iter().any(|key| self.get(&[key]).is_some());
        has_scripts
            || is_described
            || self.is_poetrys()
            || !self.members.is_empty()
            || !self.requirements.is_empty()
            || folder.has("Pipfile")
    }

    pub(super) fn is_poetrys(&self) -> bool {
        ["dependencies", "group"].iter().any(|key| self.get(&["tool", "poetry", key]).is_some())
    }

    pub(super) fn required_python(&self) -> Option<&str> {
        let poetry = || self.get(&["tool", "poetry", "dependencies", "python"]);
        self.everywhere(&["project", "requires-python"]).next().or_else(poetry)?.as_str()
    }

    pub(super) fn configures_pytest(&self, folder: &Folder) -> bool {
        folder.has_any(&["pytest.ini", "conftest.py"])
            || self.get(&["tool", "pytest"]).is_some()
            || self.setup_cfg.contains("[tool:pytest]")
            || self.tox_ini.contains("[pytest]")
    }

    /// Tests may lie anywhere within a package, so only a folder of requirements alone is taken to have none.
    pub(super) fn has_tests(&self, folder: &Folder) -> bool {
        let has_scripts = folder.names().iter().chain(&self.test_files).any(|name| name.ends_with(".py"));
        has_scripts || folder.has("pyproject.toml")
    }

    fn has_extra(&self, name: &str) -> bool {
        // setup.py is a program, so this can only look for the name as a key. uv ignores an extra that is not there.
        let in_setup_py = self.setup_py.contains("extras_require")
            && [format!("\"{name}\":"), format!("'{name}':")].iter().any(|key| self.setup_py.contains(key));
        in_setup_py
            || ini_lines(&self.setup_cfg, "options.extras_require", name).is_some()
            || self.everywhere(&["project", "optional-dependencies", name]).next().is_some()
            || self.get(&["tool", "poetry", "extras", name]).is_some()
            || self.get(&["tool", "setuptools", "dynamic", "optional-dependencies", name]).is_some()
    }

    fn has_group(&self, name: &str) -> bool {
        self.everywhere(&["dependency-groups", name])
            .next()
            .or(self.get(&["tool", "poetry", "group", name]))
            .is_some()
    }

    fn files_named(&self, names: &[&str]) -> Vec<String> {
        let named = self.requirements.iter().filter(|(_, purpose)| names.contains(&purpose.as_str()));
        named.map(|(path, _)| path.clone()).collect()
    }

    pub(super) fn main_files(&self) -> Vec<String> {
        self.files_named(&MAIN_NAMES)
    }

    pub(super) fn select(&self) -> Selection {
        let named = TEST_NAMES.map(|names| Selection {
            extras: names.iter().copied().filter(|name| self.has_extra(name)).collect(),
            groups: names.iter().copied().filter(|name| self.has_group(name)).collect(),
            files: self.files_named(names),
            requirements: Vec::new(),
        });
        let found =
            named.into_iter().find(|each| each.extras.len() + each.groups.len() + each.files.len() > 0);
        found.unwrap_or_else(|| Selection { requirements: self.of_task_runners(), ..Selection::default() })
    }

    /// What tox, Hatch and PDM would install for the tests, less what depends on their variables.
    fn of_task_runners(&self) -> Vec<String> {
        let mut requirements = ini_lines(&self.tox_ini, "testenv", "deps").unwrap_or_default();
        for name in ["default", "test", "hatch-test"] {
            requirements.extend(names_in(self.get(&["tool", "hatch", "envs", name, "dependencies"])));
        }
        for name in ["test", "dev"] {
            requirements.extend(names_in(self.get(&["tool", "pdm", "dev-dependencies", name])));
        }
        requirements.retain(|line| line.starts_with(char::is_alphanumeric) && !line.contains([':', '{']));
        requirements
    }

    /// The names of what the project and its tests depend on directly.
    pub(super) fn dependencies(&self, folder: &mut Folder) -> Result<Vec<String>> {
        let Selection { extras, groups, files, requirements } = self.select();
        let mut lists = vec![
            vec!["project", "dependencies"],
            vec!["dependency-groups", "dev"],
            vec!["tool", "uv", "dev-dependencies"],
            vec!["tool", "poetry", "dependencies"],
            vec!["tool", "poetry", "dev-dependencies"],
        ];
        lists.extend(extras.iter().map(|name| vec!["project", "optional-dependencies", name]));
        lists.extend(groups.iter().map(|name| vec!["dependency-groups", name]));
        lists.extend(groups.iter().map(|name| vec!["tool", "poetry", "group", name, "dependencies"]));
        let mut lines = requirements;
        lines.extend(
            lists.iter().flat_map(|keys| self.everywhere(keys)).flat_map(|list| names_in(Some(list))),
        );
        lines.extend(ini_lines(&self.setup_cfg, "options", "install_requires").unwrap_or_default());
        if let Some((_, rest)) = self.setup_py.split_once("install_requires") {
            lines.extend(quoted_names(rest.split("],").next().unwrap_or(rest)).map(str::to_owned));
        }
        for file in self.main_files().into_iter().chain(files).chain(["Pipfile".to_owned()]) {
            lines.extend(folder.text(&file, Edition::Edited)?.unwrap_or_default().lines().map(str::to_owned));
        }
        Ok(lines.iter().map(|line| leading_name(line).to_lowercase()).collect())
    }
}

/// The lines of `key`'s value in one section of an INI file.
fn ini_lines(text: &str, section: &str, key: &str) -> Option<Vec<String>> {
    let (_, rest) = text.split_once(&format!("[{section}]"))?;
    let mut lines = rest.lines().take_while(|line| !line.starts_with('['));
    let first = lines.find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('='))?;
    let continued = lines.take_while(|line| line.is_empty() || line.starts_with(char::is_whitespace));
    let without_comment = |line: &str| line.split('#').next().unwrap_or_default().trim().to_owned();
    Some([first].into_iter().chain(continued).map(without_comment).filter(|line| !line.is_empty()).collect())
}

/// What a requirements file is for: "dev" for `requirements-dev.txt`, and "" for `requirements.txt`.
pub(super) fn requirements_purpose(path: &str) -> Option<String> {
    let words: Vec<_> = path.strip_suffix(".txt")?.split(['-', '_', '.', '/']).collect();
    let others: Vec<_> = words.iter().copied().filter(|word| *word != "requirements").collect();
    (others.len() < words.len()).then(|| others.join("-"))
}
