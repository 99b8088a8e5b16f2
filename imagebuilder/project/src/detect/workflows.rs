//! The services of a project's CI, on GitHub and on GitLab, with the variables that lead its tests to them.

use std::collections::BTreeMap;

use yaml_serde::Value;

use super::Draft;
use super::compose::scalar;
use super::folder::{Edition, Folder};
use super::servers::{Container, Server};
use crate::error::Result;

const GITLAB_FILE: &str = ".gitlab-ci.yml";

/// Parts of the names of variables that concern a server.
const SERVER_WORDS: [&str; 10] =
    ["AMQP", "BROKER", "DATABASE", "DB", "DSN", "MYSQL", "PG", "POSTGRES", "RABBIT", "REDIS"];

pub(super) fn detect(root: &mut Folder, draft: &mut Draft) -> Result<()> {
    let mut files = root.matching(".github/workflows/*")?;
    files.retain(|file| file.ends_with(".yml") || file.ends_with(".yaml"));
    for file in files.iter().map(String::as_str).chain([GITLAB_FILE]) {
        if !root.text_or_empty(file)?.contains("services") {
            continue;
        }
        // A workflow that does not parse runs nowhere, and must not keep the project from running here.
        match root.yaml(file, Edition::Committed) {
            Ok(document) => add_jobs(&document, file, draft),
            Err(error) => draft.warnings.push(format!("no service is taken from {error}")),
        }
    }
    Ok(())
}

fn add_jobs(document: &Value, file: &str, draft: &mut Draft) {
    let (jobs, env_key) =
        if file == GITLAB_FILE { (document, "variables") } else { (&document["jobs"], "env") };
    for job in [document].into_iter().chain(jobs.as_mapping().into_iter().flat_map(|jobs| jobs.values())) {
        let steps = job["steps"].as_sequence().into_iter().flatten();
        let mut env = BTreeMap::new();
        for level in [document, job].into_iter().chain(steps) {
            env.extend(variables(&level[env_key]));
        }
        let mut has_added = false;
        for server in
            containers(&job["services"], &env).iter().filter_map(|container| Server::like(container, file))
        {
            has_added |= draft.add_server(server);
        }
        let is_about_a_server =
            |name: &str| name.split('_').any(|word| SERVER_WORDS.iter().any(|start| word.starts_with(start)));
        for (name, value) in env.into_iter().filter(|(name, _)| has_added && is_about_a_server(name)) {
            draft.env.entry(name).or_insert(value);
        }
    }
}

/// GitHub has a table of services. GitLab has a list, whose containers get the variables of their job, `job_env`.
fn containers(services: &Value, job_env: &BTreeMap<String, String>) -> Vec<Container> {
    let of_github = services.as_mapping().into_iter().flatten().map(|(name, keys)| Container {
        name: scalar(name).unwrap_or_default(),
        image: scalar(&keys["image"]).unwrap_or_default(),
        env: variables(&keys["env"]),
        ports: keys["ports"].as_sequence().into_iter().flatten().filter_map(scalar).collect(),
        command: Vec::new(),
    });
    let of_gitlab = services.as_sequence().into_iter().flatten().map(|service| Container {
        name: scalar(&service["alias"]).unwrap_or_default(),
        image: scalar(service).or_else(|| scalar(&service["name"])).unwrap_or_default(),
        env: job_env.clone(),
        ..Container::default()
    });
    of_github.chain(of_gitlab).collect()
}

/// Those whose values only the CI's own service can work out are left out.
fn variables(table: &Value) -> BTreeMap<String, String> {
    let all = table
        .as_mapping()
        .into_iter()
        .flatten()
        .filter_map(|(name, value)| Some((scalar(name)?, scalar(value)?)));
    all.filter(|(_, value)| !value.contains('$')).collect()
}
