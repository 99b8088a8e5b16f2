//! Tokens, the audit log, previews, and the pages that lists come in.

use std::time::{Duration, SystemTime};

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{TokenInfo, User};

/// A request with no fields.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Nothing {}

impl<'de> Deserialize<'de> for Nothing {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|_| Self {})
    }
}

/// The most items on one page of a list.
pub const MAX_PAGE_ITEMS: u16 = 1000;

/// Which page of a list to return.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Paging {
    /// The most items to return; by default 100.
    #[schemars(range(min = 1, max = MAX_PAGE_ITEMS))]
    pub limit: Option<u16>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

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
    /// A page that names no unreadable record.
    pub fn new(items: Vec<T>, next: Option<String>) -> Self {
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

/// A new token.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    /// What is kept of it.
    #[serde(flatten)]
    pub info: TokenInfo,
    /// The secret, which is shown only this once.
    pub token: String,
}

/// The query of `/v1/audit`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AuditListing {
    /// The most items to return; by default 100.
    #[schemars(range(min = 1, max = MAX_PAGE_ITEMS))]
    pub limit: Option<u16>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Only this user's requests.
    pub user: Option<User>,
    /// Only those with this text, in either case, in their method and path, their objects, token or address.
    pub search: Option<String>,
    /// Only those with a status of 400 or more.
    #[serde(default)]
    pub failed: bool,
    /// Only those from before this time.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<schema::Time>")]
    pub before: Option<SystemTime>,
}

impl From<Paging> for AuditListing {
    fn from(Paging { limit, cursor }: Paging) -> Self {
        Self { limit, cursor, ..Self::default() }
    }
}

/// What can be previewed in a guest.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listening {
    /// The first 100 TCP ports on which something listens at the guest's loopback address, in order.
    pub ports: Vec<u16>,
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
