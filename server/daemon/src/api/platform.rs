//! Tokens, the audit log, previews, and the pages that lists come in.

use std::time::{Duration, SystemTime};

use rewarm_records::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::User;

rewarm_machine::id!(
    /// `tok` and twelve hexadecimal digits. It names a token, and is no secret.
    TokenId, "tok", "token"
);

/// Part of a list.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    /// In order.
    pub items: Vec<T>,
    /// The `cursor` of the next page, unless this is the last.
    pub next: Option<String>,
    /// For an admin, what is wrong with each record that the list lacks because it cannot be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<String>,
}

impl<T> Page<T> {
    pub(crate) fn new(items: Vec<T>, next: Option<String>) -> Self {
        Self { items, next, unreadable: Vec::new() }
    }
}

/// Posted to `/v1/tokens`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewToken {
    /// Whose it is. A token with a user is a member's, and one with none an admin's.
    pub user: Option<User>,
    /// Makes it an admin's even with a user.
    pub admin: bool,
}

/// A token, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenInfo {
    /// Its id.
    pub id: TokenId,
    /// Whose it is.
    pub user: Option<User>,
    /// Whether it may do everything.
    pub admin: bool,
    /// When it was made.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub created: SystemTime,
}

/// A new token.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    /// What is kept of it.
    #[serde(flatten)]
    pub info: TokenInfo,
    /// The secret, which is shown only this once.
    pub token: String,
}

/// One request in the audit log.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Audited {
    /// When it arrived.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub time: SystemTime,
    /// Its token, unless it came over the daemon's own socket.
    pub token: Option<TokenId>,
    /// That token's user.
    pub user: Option<User>,
    /// The address that it came from.
    pub address: Option<String>,
    /// Its method.
    pub method: String,
    /// Its path, without the query.
    pub path: String,
    /// The VM that a header named, and the ids of what it made.
    pub objects: Vec<String>,
    /// The answer's HTTP status.
    pub status: u16,
}

/// Posted to `/v1/vms/{vm}/previews`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewPreview {
    /// The guest's port.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// How long the link works; by default a day.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<schema::Span>")]
    pub ttl: Option<Duration>,
}

/// A way in to one port of a guest.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    /// For a browser. It holds the token.
    pub url: String,
    /// For a program, which sends the token as `E2B-Traffic-Access-Token`.
    pub origin: String,
    /// The token.
    pub token: String,
}
