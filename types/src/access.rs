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
    /// The name of its variable.
    pub name: String,
    /// When it was set.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub updated: SystemTime,
}
