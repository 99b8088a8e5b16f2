//! `[devcontainer]`: what a development container has beyond a base, a user and commands.

use super::document::{Result, Schema, Value};
use crate::FeatureRequest;

const SCHEMA: Schema = Schema {
    section: "devcontainer",
    keys: &["features", "feature_order", "container_user", "user_env_probe", "update_content"],
};

/// `[devcontainer]`. With it, the base's `devcontainer.metadata` label applies too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DevcontainerSection {
    /// To install on the base.
    pub features: Vec<FeatureRequest>,
    /// The features to install first, by id.
    pub feature_order: Vec<String>,
    /// Who runs commands if neither the recipe nor the label names a remote user.
    pub container_user: Option<String>,
    /// The shell whose variables every command gets.
    pub user_env_probe: Option<UserEnvProbe>,
    /// Run before the `postCreateCommand`s of the label and the features, which run before `update`.
    pub update_content: Vec<String>,
}

/// A way to start the user's shell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UserEnvProbe {
    /// It is not started.
    None,
    /// It reads its profile.
    Login,
    /// It reads its `rc` file.
    Interactive,
    /// It is started as in a new terminal.
    #[default]
    LoginInteractive,
}

impl UserEnvProbe {
    /// The one that `devcontainer.json` calls `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            "none" => Some(Self::None),
            "loginShell" => Some(Self::Login),
            "interactiveShell" => Some(Self::Interactive),
            "loginInteractiveShell" => Some(Self::LoginInteractive),
            _ => None,
        }
    }

    /// The options with which the shell runs a command.
    pub fn shell_options(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Login => Some("-lc"),
            Self::Interactive => Some("-ic"),
            Self::LoginInteractive => Some("-lic"),
        }
    }
}

pub(super) fn read(value: &Value) -> Result<DevcontainerSection> {
    let table = value.table(&SCHEMA, &[])?;
    let probe = |value: &Value| {
        let unknown =
            || value.refuse("is none of none, loginShell, interactiveShell and loginInteractiveShell");
        UserEnvProbe::named(&value.text()?).ok_or_else(unknown)
    };
    Ok(DevcontainerSection {
        features: table
            .or_default("features", |features| features.entries()?.into_iter().map(feature).collect())?,
        feature_order: table.or_default("feature_order", |ids| ids.list(Value::text))?,
        container_user: table.get("container_user", Value::text)?,
        user_env_probe: table.get("user_env_probe", probe)?,
        update_content: table.or_default("update_content", Value::commands)?,
    })
}

fn feature((id, options): (&str, Value)) -> Result<FeatureRequest> {
    if id.split('/').any(|part| part == "..") {
        return Err(options.refuse("is outside the project"));
    }
    Ok(FeatureRequest { id: id.to_owned(), options: options.environment()? })
}
