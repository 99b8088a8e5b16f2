//! The host's figures.

use std::time::SystemTime;

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Currency, Money};

/// The query of `/v1/overview`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct OverviewQuery {
    /// Measures the store now, even if that is slow and was done lately.
    #[serde(default)]
    pub measure: bool,
}

/// The host's figures.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    /// When they were read. Those of the store are from `measured`.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub time: SystemTime,
    /// When the daemon started, which is how far the restores and the pool's figures go back.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub started: SystemTime,
    /// The latest restores, oldest first.
    pub restores_ms: Vec<f64>,
    /// Leases that found a warm VM.
    pub pool_hits: u64,
    /// Those that did not.
    pub pool_misses: u64,
    /// The store.
    #[serde(flatten)]
    pub store: StoreFigures,
    /// The unit of the days' cost.
    pub currency: Currency,
    /// The last two weeks, oldest first.
    pub days: Vec<Day>,
    /// What each model took in those days. One has a further entry for each change of the unit, or of having prices.
    pub models: Vec<ModelSpending>,
}

/// What sharing and compressing blocks save on this host, by one measurement.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StoreFigures {
    /// When the store was measured.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub measured: SystemTime,
    /// The sum of the distinct blocks of each disk, image, snapshot and VM.
    pub unshared_bytes: u64,
    /// The distinct blocks of them all together, before compression.
    pub unique_bytes: u64,
    /// What those take in the store.
    pub used_bytes: u64,
    /// All that the store takes, with builds in progress and what waits to be collected.
    pub stored_bytes: u64,
}

/// What happened on one day. Removing a session changes none of it.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Day {
    /// In UTC.
    pub date: String,
    /// How many sessions began, without their children.
    pub sessions: u64,
    /// How many of the sessions' pull requests were merged.
    pub merged: u64,
    /// What was spent on models in the overview's `currency`.
    pub cost: f64,
}

/// What one model took.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModelSpending {
    /// Its name.
    pub model: String,
    /// Its tokens of all kinds.
    pub tokens: u64,
    /// `null` if it had no prices.
    pub cost: Option<Money>,
}
