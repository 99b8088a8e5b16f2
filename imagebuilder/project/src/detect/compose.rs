//! Compose files.

use std::collections::BTreeMap;

use rewarm_types::variables::{parse_env_file, substitute};
use yaml_serde::Value;

use super::Draft;
use super::folder::{Edition, Folder};
use super::servers::{Container, Server};
use crate::error::Result;
use crate::recipe::{RecipeError, normal_text};

const FILES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];

/// One service of a Compose project.
#[derive(Default)]
pub(crate) struct Service {
    pub(crate) container: Container,
    /// Its `build`, which is a folder or a table.
    pub(crate) build: Value,
    pub(crate) user: Option<String>,
    pub(crate) depends_on: Vec<String>,
    /// Whether it has `profiles`, and so runs only when it is asked for.
    pub(crate) is_optional: bool,
    /// Each as `SOURCE:TARGET`, perhaps with options after it.
    pub(crate) volumes: Vec<String>,
}

/// The services of one or more files.
pub(crate) struct Project {
    pub(crate) services: Vec<Service>,
    /// Those of the `.env` file beside the first file.
    variables: BTreeMap<String, String>,
}

/// Adds the servers of the project's Compose file. A recipe that someone will read runs a file that has more.
pub(super) fn detect(root: &mut Folder, draft: &mut Draft) -> Result<()> {
    let Some(file) = FILES.into_iter().find(|file| root.has(file)) else { return Ok(()) };
    let mut services = Project::read(root, &[file.to_owned()])?.services;
    services.retain(|service| !service.is_optional);
    let servers: Vec<_> =
        services.iter().filter_map(|service| Server::like(&service.container, file)).collect();
    let images = services.iter().filter(|service| service.build.is_null()).count();
    if draft.may_run_compose && (draft.languages.is_empty() || images > servers.len()) {
        draft.languages.push("Compose");
        draft.needs_trixie = true;
        draft.drivers.clear();
        draft.servers.clear();
        draft.base.insert("docker".to_owned(), true.into());
        draft.machine.insert("memory".to_owned(), "4GiB".into());
        draft.starters.push(("compose", "docker compose up --build --detach --wait".to_owned()));
    } else {
        servers.into_iter().for_each(|server| _ = draft.add_server(server));
    }
    Ok(())
}

impl Project {
    /// Later `files` change earlier ones. Their paths are from the top of the project.
    pub(crate) fn read(root: &mut Folder, files: &[String]) -> Result<Self> {
        let beside_first = |name: &str| match files.first().and_then(|file| file.rsplit_once('/')) {
            Some((folder, _)) => format!("{folder}/{}", name.trim_start_matches("./")),
            None => name.trim_start_matches("./").to_owned(),
        };
        let mut project = Self { services: Vec::new(), variables: env_file(root, &beside_first(".env"))? };
        for file in files {
            let document = root.yaml(file, Edition::Committed)?;
            for (name, keys) in document["services"].as_mapping().into_iter().flatten() {
                let mut env = BTreeMap::new();
                for name in project.texts(&keys["env_file"]) {
                    env.extend(env_file(root, &beside_first(&name))?);
                }
                env.extend(project.variables_in(&keys["environment"]));
                project.add(scalar(name).unwrap_or_default(), keys, env);
            }
        }
        Ok(project)
    }

    fn add(&mut self, name: String, keys: &Value, env: BTreeMap<String, String>) {
        let index = self.services.iter().position(|service| service.container.name == name);
        let mut service = index.map(|index| self.services.remove(index)).unwrap_or_default();
        let container = &mut service.container;
        container.name = name;
        container.image = self.text(&keys["image"]).unwrap_or(std::mem::take(&mut container.image));
        container.env.extend(env);
        container.ports.extend(self.texts(&keys["ports"]));
        if !keys["command"].is_null() {
            let words = self.text(&keys["command"]).and_then(|line| shlex::split(&line));
            container.command = words.unwrap_or_else(|| self.texts(&keys["command"]));
        }
        if !keys["build"].is_null() {
            service.build = keys["build"].clone();
        }
        service.user = self.text(&keys["user"]).or(service.user);
        service.depends_on.extend(self.texts(&keys["depends_on"]));
        service.depends_on.extend(
            keys["depends_on"].as_mapping().into_iter().flat_map(|names| names.keys()).filter_map(scalar),
        );
        service.is_optional |= !self.texts(&keys["profiles"]).is_empty();
        let long_form = |volume: &Value| {
            Some(format!("{}:{}", self.text(&volume["source"])?, self.text(&volume["target"])?))
        };
        let volumes = keys["volumes"].as_sequence().into_iter().flatten();
        service.volumes.extend(volumes.filter_map(|volume| self.text(volume).or_else(|| long_form(volume))));
        self.services.insert(index.unwrap_or(self.services.len()), service);
    }

    /// A value with its `${NAME}` and `${NAME:-DEFAULT}` replaced. Nothing of the host's gets in.
    pub(crate) fn text(&self, value: &Value) -> Option<String> {
        let variable = |inside: &str| {
            let (name, rest) = inside.split_at(inside.find([':', '-', '?']).unwrap_or(inside.len()));
            let default = rest.trim_start_matches(':').strip_prefix('-').unwrap_or_default();
            Some(self.variables.get(name).map_or(default, String::as_str).to_owned())
        };
        let pieces: Vec<_> = scalar(value)?.split("$$").map(|piece| substitute(piece, variable)).collect();
        Some(pieces.join("$"))
    }

    /// One text, or a list of them.
    fn texts(&self, value: &Value) -> Vec<String> {
        let items = value.as_sequence().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().filter_map(|item| self.text(item)).collect()
    }

    /// A table of variables, or a list of `NAME=VALUE`.
    pub(crate) fn variables_in(&self, value: &Value) -> BTreeMap<String, String> {
        let of_table = value
            .as_mapping()
            .into_iter()
            .flatten()
            .filter_map(|(name, value)| Some((scalar(name)?, self.text(value)?)));
        let lines = self.texts(value);
        let of_list = lines
            .iter()
            .filter_map(|line| line.split_once('='))
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
        of_table.chain(of_list).collect()
    }
}

/// The variables of a committed file. One that is not committed holds its owner's secrets.
fn env_file(root: &mut Folder, path: &str) -> Result<BTreeMap<String, String>> {
    let bytes = if path.contains("..") { None } else { root.bytes(path, Edition::Committed)? };
    let text = normal_text(&bytes.filter(|_| root.is_committed()).unwrap_or_default(), path)?;
    let variables = parse_env_file(&text).map_err(|mistake| RecipeError::Foreign {
        file: format!("{path}:{}", mistake.line),
        problem: mistake.to_string(),
    })?;
    Ok(variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}

/// People write numbers and `true` without quotes.
pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}
