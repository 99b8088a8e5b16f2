//! The versions that a project pins, in the files of version managers.

use rewarm_conda::{Tool, Versions};

use super::Draft;
use super::folder::{Edition, Folder, at};
use super::ranges::{self, Tilde};
use crate::RecipeError;
use crate::error::Result;

/// Node's releases with long-term support, from 4 on and two apart.
const NODE_CODE_NAMES: [&str; 11] = [
    "argon", "boron", "carbon", "dubnium", "erbium", "fermium", "gallium", "hydrogen", "iron", "jod",
    "krypton",
];
const NODE_LTS: &str = "24";

/// Makers of Java whose builds are all OpenJDK.
const JAVA_MAKERS: [&str; 10] = [
    "adoptopenjdk",
    "corretto",
    "liberica",
    "microsoft",
    "openjdk",
    "openjdk64",
    "oracle",
    "oracle64",
    "temurin",
    "zulu",
];

const MISE_FILES: [&str; 3] = ["mise.toml", ".mise.toml", ".config/mise.toml"];

#[derive(Clone)]
pub(super) struct Pin {
    pub(super) file: String,
    pub(super) versions: Versions,
}

impl Draft {
    /// Notes that `folder` needs `tool`. A version manager's pin counts first, and then the `manifest`'s.
    pub(super) fn want(&mut self, tool: Tool, folder: &mut Folder, manifest: Option<Pin>) -> Result<()> {
        let is_settled = self.is_for_tests_only || self.chosen.tools.contains_key(&tool);
        let mut pin = None;
        if !is_settled {
            pin = pinned(tool, folder)?;
            if pin.is_none() && !folder.is_top() {
                pin = pinned(tool, &mut folder.top()?)?;
            }
            pin = pin.or(manifest);
        }
        let wanted = self.wanted.entry(tool).or_default();
        *wanted = match (wanted.take(), pin) {
            (Some(earlier), Some(later)) if earlier.versions != later.versions => Some(earlier.and(&later)),
            (earlier, later) => earlier.or(later),
        };
        Ok(())
    }
}

impl Pin {
    /// A range that a manifest gives. Text that is no range pins nothing, as the language's own tools take it.
    pub(super) fn of_range(folder: &Folder, file: &str, range: Option<&str>, tilde: Tilde) -> Option<Self> {
        Some(Self { file: folder.path_of(file), versions: ranges::parse(range?, tilde)? })
    }

    /// The versions that both allow, since a machine has one of each tool.
    fn and(&self, other: &Self) -> Self {
        let [left, right] = [self, other].map(|pin| pin.versions.to_string());
        let pairs =
            left.split('|').flat_map(|left| right.split('|').map(move |right| format!("{left},{right}")));
        let versions = pairs.collect::<Vec<_>>().join("|").parse().expect("it is made of ranges");
        Self { file: format!("{} and {}", self.file, other.file), versions }
    }
}

fn pinned(tool: Tool, folder: &mut Folder) -> Result<Option<Pin>> {
    let Some((file, word)) = pinned_word(tool, folder)?.filter(|(_, word)| word != "system") else {
        return Ok(None);
    };
    let path = folder.path_of(file);
    match in_recipe_syntax(tool, &word).and_then(|text| text.parse().ok()) {
        Some(versions) => Ok(Some(Pin { file: path, versions })),
        // One that is not committed is its owner's alone, and may name an environment on their machine.
        None if folder.text(file, Edition::Committed)?.is_none() => Ok(None),
        None => {
            let name = tool.name();
            let problem = format!(
                "it pins {name} {word:?}, which rewarm cannot install. To use another, write `extends = \"auto\"` and \
                 `tools.{name} = \"VERSION\"` in rewarm.toml"
            );
            Err(RecipeError::Foreign { file: path, problem }.into())
        }
    }
}

/// The first file that names a version of `tool`, and what it says.
fn pinned_word(tool: Tool, folder: &mut Folder) -> Result<Option<(&'static str, String)>> {
    let (own_files, names): (&[&str], &[&str]) = match tool {
        Tool::Python => (&[".python-version"], &["python"]),
        Tool::Node => (&[".nvmrc", ".node-version"], &["node", "nodejs"]),
        Tool::Go => (&[".go-version"], &["go", "golang"]),
        Tool::Java => (&[".java-version"], &["java"]),
        Tool::Ruby => (&[".ruby-version"], &["ruby"]),
        Tool::Php => (&[".php-version"], &["php"]),
        other => (&[], &[other.name()]),
    };
    for file in own_files {
        if let Some(words) = lines_of(folder, file)?.into_iter().next() {
            return Ok(Some((file, words[0].clone())));
        }
    }
    for file in MISE_FILES {
        let mise = folder.toml(file, Edition::Edited)?;
        if let Some(word) = names.iter().find_map(|name| mise_version(at(&mise, &["tools", name])?)) {
            return Ok(Some((file, word)));
        }
    }
    let asdf = lines_of(folder, ".tool-versions")?.into_iter().find(|words| names.contains(&&*words[0]));
    Ok(asdf.and_then(|words| Some((".tool-versions", words.get(1)?.clone()))))
}

/// The words of each line that has any, without comments.
fn lines_of(folder: &mut Folder, file: &str) -> Result<Vec<Vec<String>>> {
    let text = folder.text(file, Edition::Edited)?.unwrap_or_default();
    let words = |line: &str| {
        line.split('#').next().unwrap_or_default().split_whitespace().map(str::to_owned).collect()
    };
    Ok(text.lines().map(words).filter(|words: &Vec<String>| !words.is_empty()).collect())
}

fn mise_version(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text.clone()),
        toml::Value::Array(versions) => mise_version(versions.first()?),
        toml::Value::Table(options) => mise_version(options.get("version")?),
        number => Some(number.to_string()),
    }
}

fn in_recipe_syntax(tool: Tool, word: &str) -> Option<String> {
    let word = word.to_lowercase();
    if ["latest", "stable", "node", "current"].contains(&&*word) {
        return Some("*".to_owned());
    } else if tool == Tool::Node
        && let Some(name) = word.strip_prefix("lts")
    {
        let name = name.trim_start_matches(['/', '-']);
        let index = NODE_CODE_NAMES.iter().position(|known| *known == name);
        return index
            .map(|index| (4 + 2 * index).to_string())
            .or(["", "*"].contains(&name).then(|| NODE_LTS.to_owned()));
    } else if tool == Tool::Java {
        // Makers number their builds differently, so only the release is kept.
        let version = word
            .split_once('-')
            .filter(|(maker, _)| JAVA_MAKERS.contains(maker))
            .map_or(&*word, |(_, rest)| rest);
        let release = version.strip_prefix("1.").unwrap_or(version).split(['.', '+', '-', 'u']).next()?;
        return release.parse::<u32>().ok().map(|release| release.to_string());
    }
    let version =
        ["ruby-", "cpython-", "v"].iter().fold(&*word, |word, start| word.trim_start_matches(start));
    let version = version.split("-p").next()?.trim_end_matches(".x");
    version.split('.').all(|part| part.parse::<u32>().is_ok()).then(|| version.to_owned())
}
