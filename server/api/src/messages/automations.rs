//! Automations, and the queries for their runs and for webhooks.

use std::time::SystemTime;

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DeliveryState, MAX_PAGE_ITEMS, Name, Paging, RunInfo, RunState, User};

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
    /// What keeps it from working. With any, it is broken.
    pub problems: Vec<String>,
    /// False if one of those would fail even a run that is started by hand.
    pub can_run: bool,
    /// Its newest run.
    pub latest_run: Option<RunInfo>,
}

/// Posted to `/v1/automations/{name}/runs`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NewRun {
    /// Stands for what its trigger would bring.
    pub event: serde_json::Value,
}

/// The query of `/v1/automation-runs`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunListing {
    /// The most items to return; by default 100.
    #[schemars(range(min = 1, max = MAX_PAGE_ITEMS))]
    pub limit: Option<u16>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Only this automation's.
    pub automation: Option<Name>,
    /// Only those in this state.
    pub state: Option<RunState>,
}

impl From<Paging> for RunListing {
    fn from(Paging { limit, cursor }: Paging) -> Self {
        Self { limit, cursor, ..Self::default() }
    }
}

/// The query of `/v1/deliveries`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryListing {
    /// The most items to return; by default 100.
    #[schemars(range(min = 1, max = MAX_PAGE_ITEMS))]
    pub limit: Option<u16>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Only those sent to `slack`, `forges/NAME` or `automations/NAME`.
    pub source: Option<String>,
    /// Only those in this state.
    pub state: Option<DeliveryState>,
}

impl From<Paging> for DeliveryListing {
    fn from(Paging { limit, cursor }: Paging) -> Self {
        Self { limit, cursor, ..Self::default() }
    }
}
