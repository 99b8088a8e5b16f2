//! Who is signed in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Currency, ModelName, User};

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
    /// The unit of the models' prices.
    #[serde(default)]
    pub currency: Currency,
    /// Those under `[agents]`.
    pub agents: Vec<String>,
    /// The forges that a browser can sign in to, and that they have no token for.
    pub unconnected: Vec<String>,
}
