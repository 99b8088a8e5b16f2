//! Tokens, the audit log, logins to forges, and secrets.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{TokenId, User, schema};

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

/// A token in a list, with what it is used for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListedToken {
    /// The token.
    #[serde(flatten)]
    pub info: TokenInfo,
    /// How many browsers are signed in with it.
    #[serde(default)]
    pub browsers: usize,
    /// Whether it was made when a browser signed in through a forge, and so ends with that browser.
    #[serde(default)]
    pub from_sign_in: bool,
    /// Whether this request came with it.
    #[serde(default)]
    pub current: bool,
}

/// Someone who has a token, a login to a forge, a VM or an open session.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UserInfo {
    /// Their name.
    pub user: User,
    /// Whether any of their tokens is an admin's.
    pub admin: bool,
    /// How many tokens they have.
    pub tokens: usize,
    /// How many browsers are signed in with those.
    pub browsers: usize,
    /// The addresses of the forges that they are signed in to.
    pub forges: Vec<String>,
    /// How many VMs they have leased. Their sessions' VMs do not count.
    pub vms: usize,
    /// How many open sessions they own.
    pub sessions: usize,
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

/// Signs a user in to a forge.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Login {
    /// Who.
    pub user: User,
    /// A name under `[forges]`, `github`, or an address.
    pub forge: String,
    /// Their token. Without one they are given a code to type into the forge, if that has a `client_id`.
    #[serde(default)]
    pub token: Option<String>,
}

/// A user's account on a forge.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LoginInfo {
    /// The user.
    pub user: User,
    /// The forge's address.
    pub forge: String,
    /// The account.
    #[serde(flatten)]
    pub profile: Profile,
}

/// Who a token belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    /// Their account's number, which outlasts a change of its name.
    #[serde(default)]
    pub id: u64,
    /// Their account's name.
    pub login: String,
    /// Their name for commits.
    pub name: String,
    /// An address by which the forge credits them with a commit.
    pub email: String,
}

/// A secret, without its value.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretInfo {
    /// Its repository.
    pub repository: String,
    /// What gets it.
    #[serde(default)]
    pub scope: SecretScope,
    /// The name of its variable. A token for git has none.
    pub name: String,
    /// Whether it cannot be decrypted, and must be set again.
    #[serde(default)]
    pub is_unreadable: bool,
    /// When it was set.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub updated: SystemTime,
}

/// What a repository's secret is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SecretScope {
    /// A variable for the commands and services of its sessions.
    #[default]
    Sessions,
    /// A variable for `setup` and `update` in its builds.
    Builds,
    /// The token, or `USER:TOKEN`, with which the host fetches it and pushes sessions' branches. No VM gets it.
    Git,
}

impl SecretScope {
    /// As it is in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sessions => "sessions",
            Self::Builds => "builds",
            Self::Git => "git",
        }
    }
}

/// A secret's value, which `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Hidden(pub String);

impl std::fmt::Debug for Hidden {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Hidden")
    }
}
