//! What the web app shows beside sessions and images: who is signed in, the overview, automations and terminals.

use std::time::SystemTime;

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ModelName, Name, User};

/// The caller, and what they can choose from.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    /// Their name, if their token has one.
    pub user: Option<User>,
    /// Whether they may do everything.
    pub admin: bool,
    /// For a prompt that names none.
    pub model: Option<ModelName>,
    /// Those under `[models]`.
    pub models: Vec<ModelName>,
    /// Those under `[agents]`.
    pub agents: Vec<String>,
    /// The forges that a browser can sign in to, and that they have no token for.
    pub unconnected: Vec<String>,
}

/// The host's figures.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    /// The latest restores, oldest first.
    pub restores_ms: Vec<f64>,
    /// Leases that found a warm VM, since the daemon started.
    pub pool_hits: u64,
    /// Those that did not.
    pub pool_misses: u64,
    /// The sum of the distinct blocks of each disk, image, snapshot and VM, up to five minutes ago.
    pub unshared_bytes: u64,
    /// Its distinct blocks, before compression.
    pub unique_bytes: u64,
    /// What it takes.
    pub stored_bytes: u64,
    /// The last two weeks, oldest first.
    pub days: Vec<Day>,
}

/// The sessions that began on one day, without their children.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Day {
    /// In UTC.
    pub date: String,
    /// How many.
    pub sessions: usize,
    /// Those whose pull request was merged.
    pub merged: usize,
    /// What they have cost.
    pub cost: f64,
}

/// An automation.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AutomationInfo {
    /// Its name.
    pub name: Name,
    /// The kind of its trigger.
    pub trigger: String,
    /// Where its own webhook is posted, if it has one.
    pub path: Option<String>,
    /// When its schedule is next due.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<schema::Time>")]
    pub next: Option<SystemTime>,
    /// What its sessions start from.
    pub image: Name,
    /// Who they run as.
    pub user: User,
}

/// Posted to `/v1/automations/{name}/runs`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NewRun {
    /// Stands for what its trigger would bring.
    pub event: serde_json::Value,
}

/// What a terminal shows.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Screen {
    /// The rows that have left its top since the last message, up to a thousand.
    pub scrolled: Vec<Vec<StyledText>>,
    /// All its rows.
    pub rows: Vec<Vec<StyledText>>,
    /// Whether arrow keys are to send `ESC O`.
    pub application_cursor: bool,
    /// Whether pasted text is to be bracketed.
    pub bracketed_paste: bool,
}

/// Part of a terminal's row. Colours are `#rrggbb`, or null for the default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "each field is the attribute of its name")]
pub struct StyledText {
    pub text: String,
    pub color: Option<String>,
    pub background: Option<String>,
    pub bold: bool,
    pub italic: bool,
    pub underline: bool,
    pub inverse: bool,
    pub cursor: bool,
}
