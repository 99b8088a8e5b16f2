//! What a base image's `devcontainer.metadata` label and the features add to a recipe.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};

use super::keys::{Keys, start_script};
use crate::recipe::run_once;
use crate::{Recipe, RecipeError, Service, UserEnvProbe};

const ORIGIN: &str = "the devcontainer.metadata of the base or a feature";

/// The entries' values, merged: commands are collected, and of anything else the last wins.
#[derive(Default)]
struct Inherited {
    env: BTreeMap<String, String>,
    remote_user: Option<String>,
    container_user: Option<String>,
    probe: Option<UserEnvProbe>,
    entrypoints: Vec<String>,
    on_create: Vec<String>,
    update_content: Vec<String>,
    post_create: Vec<String>,
    post_start: Vec<String>,
}

impl Recipe {
    /// Merges in `entries`, those of the label and then those of the features. The recipe's own values count as the last.
    pub fn with_metadata(mut self, entries: &[Map<String, Value>]) -> Result<Self, RecipeError> {
        let Some(section) = &mut self.devcontainer else { return Ok(self) };
        let mut inherited = Inherited::default();
        for entry in entries {
            inherited.add(Keys::new(
                entry.clone(),
                ORIGIN,
                self.machine.workspace.as_deref().unwrap_or("/workspace"),
            ))?;
        }
        section.container_user = section.container_user.take().or(inherited.container_user);
        section.user_env_probe = section.user_env_probe.or(inherited.probe);
        self.machine.user = self.machine.user.or(inherited.remote_user).or(section.container_user.clone());
        self.env = inherited.env.into_iter().chain(self.env).collect();
        self.build.setup = [inherited.on_create, self.build.setup].concat();
        self.build.update = [
            inherited.update_content,
            section.update_content.clone(),
            inherited.post_create,
            self.build.update,
        ]
        .concat();

        let first_own = self
            .services
            .iter()
            .take_while(|service| service.is_ready_made || service.name == "docker")
            .count();
        let entrypoints = start_script(&inherited.entrypoints).map(|run| Service {
            user: Some("root".to_owned()),
            restart_on_sync: false,
            ..starter("entrypoints", run)
        });
        let start = start_script(&inherited.post_start).map(|run| starter("inherited-start", run));
        self.services.splice(first_own..first_own, entrypoints.into_iter().chain(start));
        Ok(self)
    }
}

impl Inherited {
    fn add(&mut self, mut keys: Keys) -> Result<(), RecipeError> {
        keys.add_environment(&mut self.env)?;
        self.remote_user = keys.text(&["remoteUser"])?.or(self.remote_user.take());
        self.container_user = keys.text(&["containerUser"])?.or(self.container_user.take());
        self.probe = keys.text(&["userEnvProbe"])?.and_then(|name| UserEnvProbe::named(&name)).or(self.probe);
        self.entrypoints.extend(keys.command("entrypoint")?);
        self.on_create.extend(keys.command("onCreateCommand")?);
        self.update_content.extend(keys.command("updateContentCommand")?);
        self.post_create.extend(keys.command("postCreateCommand")?);
        self.post_start.extend(keys.command("postStartCommand")?);
        Ok(())
    }
}

fn starter(name: &str, run: String) -> Service {
    run_once(Service {
        name: name.to_owned(),
        run,
        ready: None,
        ready_timeout: Duration::from_mins(20),
        restart_on_sync: true,
        after: Vec::new(),
        user: None,
        env: BTreeMap::new(),
        is_ready_made: false,
    })
}
