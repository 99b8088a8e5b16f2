//! What the model is told beside the prompt: the repository's instructions and skills, servers, and memories.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rewarm_project::{Repository, Tree};
use rewarm_types::session::{MemoryInfo, plain_markdown};
use serde::Deserialize;

use crate::front_matter::split;
use crate::memories::Fields;
use crate::redact::abridged;
use crate::{Options, Result, digest};

pub(crate) const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
pub(crate) const SERVERS_FILE: &str = ".mcp.json";
const SKILL_FOLDERS: [&str; 2] = [".agents/skills", ".claude/skills"];
/// Where forges look for a pull request's template, beside the top of the repository.
const TEMPLATE_FOLDERS: [&str; 3] = [".github", ".gitea", "docs"];

/// The subject of the lesson that names the operator's MCP servers. The repository's have [`SERVERS_FILE`].
pub(crate) const OPERATORS_SERVERS: &str = "servers";

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_INSTRUCTION_BYTES: usize = 32 << 10;
const MAX_SKILLS: usize = 100;
/// How much all the memories may take that one prompt brings in.
const MEMORY_BUDGET_BYTES: usize = 8 << 10;
const MAX_NAMED_MEMORIES: usize = 50;

/// Something to tell the model once. Its topic changes with its text.
#[derive(Clone)]
pub(crate) struct Lesson {
    pub(crate) topic: String,
    pub(crate) text: String,
}

impl Lesson {
    pub(crate) fn new(subject: &str, text: String) -> Self {
        Self { topic: format!("{subject}#{:.8}", digest(text.as_bytes())), text }
    }

    /// Takes the paths and the contents of one folder's files. One is often a copy of another, or only points to it.
    pub(crate) fn instructions(files: Vec<(String, Vec<u8>)>) -> Vec<Self> {
        let mut seen = BTreeSet::new();
        let lesson = |(path, bytes): (String, Vec<u8>)| {
            let text = abridged(plain_markdown(&bytes).trim(), MAX_INSTRUCTION_BYTES);
            let is_pointer = INSTRUCTION_FILES.contains(&text.trim_start_matches(['@', '.', '/']));
            (!text.is_empty() && !is_pointer && seen.insert(text.clone())).then(|| {
                Self::new(&path, format!("The repository's instructions for agents, from {path}:\n\n{text}"))
            })
        };
        files.into_iter().filter_map(lesson).collect()
    }
}

/// `.mcp.json`
#[derive(Default, Deserialize)]
pub(crate) struct Servers {
    #[serde(rename = "mcpServers", default)]
    pub(crate) servers: BTreeMap<String, Server>,
}

#[derive(Deserialize)]
pub(crate) struct Server {
    /// One without is remote, which only an operator can add.
    pub(crate) command: Option<String>,
    #[serde(default)]
    pub(crate) args: Vec<String>,
    #[serde(default)]
    pub(crate) env: BTreeMap<String, String>,
}

impl Servers {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, String> {
        serde_json::from_str(&plain_markdown(bytes))
            .map_err(|error| format!("{SERVERS_FILE} is not valid: {error}"))
    }
}

#[derive(Default, Deserialize)]
struct Skill {
    description: Option<String>,
}

/// A skill's own text and the instructions of a subfolder are left until the model reads there.
pub(crate) fn of_repository(repository: &Repository) -> Result<Vec<Lesson>> {
    let mut tree = repository.tree()?;
    let mut files = Vec::new();
    for path in INSTRUCTION_FILES.into_iter().chain([".claude/CLAUDE.md"]) {
        files.extend(tree.read(path, MAX_FILE_BYTES)?.map(|bytes| (path.to_owned(), bytes)));
    }
    let mut lessons = Lesson::instructions(files);
    lessons.extend(template(&mut tree)?);
    let skills = skills(&mut tree)?;
    if !skills.is_empty() {
        let text = format!(
            "The repository has skills. Read a skill's file before work that it fits.\n\n{}",
            skills.join("\n")
        );
        lessons.push(Lesson::new("skills", text));
    }
    if let Some(bytes) = tree.read(SERVERS_FILE, MAX_FILE_BYTES)? {
        lessons.extend(servers(&bytes));
    }
    Ok(lessons)
}

fn servers(file: &[u8]) -> Option<Lesson> {
    let servers = match Servers::parse(file) {
        Ok(file) => file.servers,
        Err(problem) => {
            return Some(Lesson::new("broken servers", abridged(&problem, MAX_INSTRUCTION_BYTES)));
        }
    };
    let local = servers.iter().filter(|(_, server)| server.command.is_some());
    let names: Vec<_> = local.map(|(name, _)| &**name).collect();
    let text = format!("The repository's servers for the mcp tool: {}", names.join(", "));
    (!names.is_empty()).then(|| Lesson::new(SERVERS_FILE, abridged(&text, MAX_INSTRUCTION_BYTES)))
}

fn template(tree: &mut Tree) -> Result<Option<Lesson>> {
    let mut paths = Vec::new();
    for folder in TEMPLATE_FOLDERS {
        if tree.top().iter().any(|name| name == folder) {
            paths.extend(tree.list(folder)?.into_iter().map(|name| format!("{folder}/{name}")));
        }
    }
    paths.extend_from_slice(tree.top());
    let is_template = |path: &&String| {
        let name = path.rsplit('/').next().unwrap_or_default().to_lowercase();
        matches!(name.strip_prefix("pull_request_template"), Some(".md" | ".txt" | ""))
    };
    for path in paths.iter().filter(is_template) {
        // A folder of templates has no default one.
        let Some(bytes) = tree.read(path, MAX_FILE_BYTES)? else { continue };
        let template = abridged(plain_markdown(&bytes).trim(), MAX_INSTRUCTION_BYTES);
        let text = format!(
            "The `body` that you give `describe` follows this template, from {path}. Fill it in, leave out its HTML \
             comments, and tick only what is true.\n\n{template}"
        );
        return Ok(Some(Lesson::new("template", text)));
    }
    Ok(None)
}

fn skills(tree: &mut Tree) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for folder in SKILL_FOLDERS {
        for name in tree.list(folder)?.into_iter().take(MAX_SKILLS) {
            let path = format!("{folder}/{name}/SKILL.md");
            let Some(bytes) = tree.read(&path, MAX_FILE_BYTES)? else { continue };
            let text = plain_markdown(&bytes);
            // People write descriptions with colons, which YAML refuses.
            let as_written =
                || text.lines().find_map(|line| line.strip_prefix("description:")).map(str::to_owned);
            let description =
                split::<Skill>(&text).map_or_else(|_| as_written(), |(skill, _)| skill.description);
            lines.push(format!("- {path}: {:.1024}", description.unwrap_or_default().trim()));
        }
    }
    Ok(lines)
}

pub(crate) fn of_operator(options: &Options) -> Option<Lesson> {
    let lines: Vec<_> =
        options.mcp.iter().map(|(name, server)| format!("- {name}: {}", server.description)).collect();
    (!lines.is_empty()).then(|| {
        Lesson::new(
            OPERATORS_SERVERS,
            format!("The operator's servers for the mcp tool:\n\n{}", lines.join("\n")),
        )
    })
}

pub(crate) fn of_secrets(names: Vec<&str>) -> Option<Lesson> {
    let text = format!(
        "Commands and services have these secrets as variables: {}. You see each value as ${{NAME}}.",
        names.join(", ")
    );
    (!names.is_empty()).then(|| Lesson::new("secrets", text))
}

/// The memories that fit `prompt`, the best first, and then the names of the others.
pub(crate) fn of_memories(memories: &[MemoryInfo], prompt: &str) -> Vec<Lesson> {
    let words = |text: &str| {
        let lower = text.to_lowercase();
        lower
            .split(|each: char| !each.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .fold(String::new(), |all, word| all + " " + word)
    };
    let prompt = words(prompt);
    let mut ranked: Vec<_> = (memories.iter())
        .map(|memory| {
            let whole = memory.text.as_deref().unwrap_or_default();
            // One whose front matter is broken applies always, where its author will notice it.
            let (fields, body) = split::<Fields>(whole).unwrap_or((Fields::default(), whole));
            let matches = fields
                .when
                .iter()
                .map(|phrase| words(phrase))
                .filter(|phrase| !phrase.is_empty() && prompt.contains(phrase))
                .count();
            let name =
                format!("{}/{}", memory.scope.name(), memory.file.file_stem().unwrap_or_default().display());
            ((matches > 0 || fields.when.is_empty()).then_some(matches), name, body)
        })
        .collect();
    ranked.sort_by_key(|(score, ..)| Reverse(*score));

    let mut lessons = Vec::new();
    let mut others = Vec::new();
    let mut room = MEMORY_BUDGET_BYTES;
    for (score, name, body) in ranked {
        let text = format!("Remembered as {name}:\n\n{body}");
        match room.checked_sub(text.len()).filter(|_| score.is_some()) {
            Some(left) => {
                room = left;
                lessons.push(Lesson::new(&format!("memory {name}"), text));
            }
            None => others.push(name),
        }
    }
    others.truncate(MAX_NAMED_MEMORIES);
    if !others.is_empty() {
        lessons
            .push(Lesson::new("memories", format!("The memory tool can also read: {}", others.join(", "))));
    }
    lessons
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(files: &[(&str, &str)], prompt: &str) -> Vec<String> {
        let memory = |(name, text): &(&str, &str)| MemoryInfo {
            id: None,
            scope: rewarm_types::session::Scope::Everyone,
            file: format!("everyone/{name}").into(),
            text: Some(plain_markdown(text.as_bytes())),
            reason: None,
            session: None,
            decision: None,
        };
        let lessons = of_memories(&files.iter().map(memory).collect::<Vec<_>>(), prompt);
        lessons
            .into_iter()
            .map(|lesson| lesson.text.replace("Remembered as everyone/", "").replace(":\n\n", "="))
            .collect()
    }

    #[test]
    fn a_memory_enters_if_a_word_of_the_prompt_starts_with_its_phrase_or_it_has_none() {
        let files = [
            ("always.md", "A"),
            ("db.md", "---\nwhen: [migration, data base]\n---\nB"),
            ("ui.md", "---\nwhen: css, button\n---\nC"),
        ];
        let rest = "The memory tool can also read: everyone/";
        assert_eq!(chosen(&files, "Add two Migrations"), ["db=B", "always=A", &format!("{rest}ui")]);
        assert_eq!(chosen(&files, "immigration, button"), ["ui=C", "always=A", &format!("{rest}db")]);
    }

    #[test]
    fn a_file_as_windows_saves_it_is_the_same_memory() {
        let saved = "\u{feff}--- \r\nwhen: css\r\n---\r\nOne\r\nTwo\r\n\r\n";
        assert_eq!(
            chosen(&[("a.md", saved)], "css"),
            chosen(&[("a.md", "---\nwhen: css\n---\nOne\nTwo")], "css")
        );
    }

    #[test]
    fn what_would_pass_the_cap_is_only_named() {
        let long = "x".repeat(4000);
        let lessons = chosen(&[("a.md", &long), ("b.md", &long), ("c.md", &long)], "any");
        assert_eq!((lessons.len(), &*lessons[2]), (3, "The memory tool can also read: everyone/c"));
    }
}
