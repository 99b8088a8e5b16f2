//! What an operator sets for sessions, and what each request brings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use rewarm_model::Traits;
use rewarm_network::Credential;
use rewarm_types::Source;
use rewarm_types::access::Hidden;
use rewarm_types::model::ModelName;
use rewarm_types::session::Budget;
use serde::Deserialize;

use crate::{Error, Hook, Result};

/// The parts of `config.toml` that are about sessions, and what admins have stored for them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// `[sessions]`
    pub sessions: SessionOptions,
    /// `[models."PROVIDER/NAME"]`
    pub models: BTreeMap<ModelName, Traits>,
    /// `[forges.NAME]`
    pub forges: BTreeMap<String, ForgeOptions>,
    /// `[mcp.NAME]`
    pub mcp: BTreeMap<String, McpServer>,
    /// `[agents.NAME]`
    pub agents: BTreeMap<String, AgentOptions>,
    /// `[[hooks]]`
    pub hooks: Vec<Hook>,
    /// The tokens that admins have stored for single repositories, by [`Source::identity`].
    pub git_tokens: BTreeMap<String, Hidden>,
}

impl Options {
    /// The token that an admin has stored for this repository.
    pub(crate) fn git_token(&self, source: &Source) -> Option<String> {
        self.git_tokens.get(&source.identity()).map(|token| token.0.clone())
    }

    pub(crate) fn agent(&self, name: &str) -> Result<&AgentOptions> {
        let unknown = || {
            Error::Invalid(format!(
                "`{name}` is not under [agents] in config.toml, or its `users` and `repositories` there leave this out"
            ))
        };
        self.agents.get(name).ok_or_else(unknown)
    }
}

/// `[agents.NAME]`: a program in the guest that speaks the Agent Client Protocol.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentOptions {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Added to its environment, which the whole guest can read.
    pub env: BTreeMap<String, String>,
    /// Its model's key, for the host to add to requests from its sessions' VMs.
    pub credentials: Vec<Credential>,
    /// The members who may use it, or `*`. Admins always may.
    pub users: Option<Vec<String>>,
    /// The repositories whose sessions may use it. With no `users`, that holds for every member.
    pub repositories: Option<Vec<String>>,
}

/// `[sessions]`
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SessionOptions {
    /// For a prompt that names none.
    pub model: Option<ModelName>,
    /// For a prompt that has none.
    pub budget: Budget,
    /// The unit of the models' prices, and so of every cost and budget.
    pub currency: rewarm_types::Currency,
    /// How long a session's VM runs on after a turn.
    #[serde(with = "humantime_serde")]
    pub pause_after: Duration,
    /// How long a session may be idle before it is closed, until its next prompt.
    #[serde(with = "humantime_serde")]
    pub close_after: Duration,
    /// How long a closed session is kept.
    #[serde(with = "humantime_serde")]
    pub keep_closed: Duration,
    /// How many runs of automations work at once.
    pub max_automations: usize,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            model: None,
            budget: Budget::default(),
            currency: rewarm_types::Currency::default(),
            pause_after: Duration::from_mins(10),
            close_after: Duration::from_hours(7 * 24),
            keep_closed: Duration::from_hours(30 * 24),
            max_automations: 2,
        }
    }
}

/// `[forges.NAME]`
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForgeOptions {
    /// Which API it speaks.
    pub kind: rewarm_forge::Kind,
    /// Where its pages are.
    pub url: String,
    /// Where its API is, if not in the usual place.
    pub api_url: Option<String>,
    /// Of the app that people sign in to.
    pub client_id: Option<String>,
    /// Holds that app's secret, with which they can sign in to the web app.
    pub client_secret_file: Option<PathBuf>,
    /// The accounts, `@organizations` and `@organization/teams` that may do so, or `*`.
    #[serde(default)]
    pub members: Vec<String>,
    /// Those that are then admins.
    #[serde(default)]
    pub admins: Vec<String>,
    /// Holds the secret that its webhooks are signed with.
    pub webhook_secret_file: Option<PathBuf>,
    /// What follows `@` in a comment that is a prompt.
    #[serde(default = "default_mention")]
    pub mention: String,
    /// How often a session is sent back to work by failed CI.
    #[serde(default = "default_ci_fixes")]
    pub max_ci_fixes: usize,
    /// Holds a token that fetches, pushes and answers comments for every user. It never opens a pull request.
    pub token_file: Option<PathBuf>,
    /// The number of a GitHub App that does the same wherever it is installed.
    pub app_id: Option<u64>,
    /// Holds that app's private key.
    pub private_key_file: Option<PathBuf>,
    /// That app's recent tokens. They are forgotten when the settings change.
    #[serde(skip)]
    pub(crate) issued_tokens: rewarm_forge::IssuedTokens,
}

fn default_mention() -> String {
    "rewarm".to_owned()
}

fn default_ci_fixes() -> usize {
    3
}

impl ForgeOptions {
    /// The forge.
    pub fn forge(&self) -> rewarm_forge::Result<rewarm_forge::Forge> {
        rewarm_forge::Forge::new(self.kind, &self.url, self.api_url.as_deref())
    }

    /// The organizations and teams among `members` and `admins`, as they are written.
    pub fn groups(&self) -> impl Iterator<Item = &String> {
        self.members.iter().chain(&self.admins).filter(|entry| entry.contains(['@', '/']))
    }

    /// Checks what the types do not. The message goes on from the entry's name.
    pub fn validate(&self) -> Result<(), String> {
        let mistake = |error: rewarm_forge::Error| format!("has a mistake: {error}");
        self.forge().map_err(mistake)?;
        self.groups()
            .try_for_each(|group| group.parse::<rewarm_forge::Group>().map(drop))
            .map_err(mistake)?;
        let admits_nobody = self.members.is_empty() && self.admins.is_empty();
        if self.client_secret_file.is_some() && (self.client_id.is_none() || admits_nobody) {
            Err("needs `client_id` and `members` beside `client_secret_file`".to_owned())
        } else if self.app_id.is_some() != self.private_key_file.is_some() {
            Err("needs both `app_id` and `private_key_file`, or neither".to_owned())
        } else if self.app_id.is_some() && self.kind != rewarm_forge::Kind::GitHub {
            Err("has an `app_id`, and only GitHub has apps; use `token_file`".to_owned())
        } else {
            Ok(())
        }
    }
}

/// `[mcp.NAME]`: a `command` to run on the host, or a `url`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    /// What the model is told that it is for.
    pub description: String,
    /// A program and its arguments.
    pub command: Vec<String>,
    /// The program's environment, beside `PATH` and `HOME`.
    pub env: BTreeMap<String, String>,
    /// More of its environment: each value is a file that holds a secret.
    pub secret_files: BTreeMap<String, PathBuf>,
    /// A server that speaks Streamable HTTP.
    pub url: Option<String>,
    /// Holds its bearer token.
    pub token_file: Option<PathBuf>,
    /// The members who may use it, or `*`. Admins always may.
    pub users: Option<Vec<String>>,
    /// The repositories whose sessions may use it. With no `users`, that holds for every member.
    pub repositories: Option<Vec<String>>,
}
