//! People.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that is not a [`User`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a user's name: use up to 64 letters, digits and . _ @ + -")]
pub struct BadUser(String);

/// A person's name here. It is safe as a file's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct User(String);

impl User {
    /// Stands for an admin who gave no name.
    pub fn admin() -> Self {
        Self("admin".to_owned())
    }
}

impl FromStr for User {
    type Err = BadUser;

    fn from_str(text: &str) -> Result<Self, BadUser> {
        let is_plain = text.chars().all(|each| each.is_alphanumeric() || "._@+-".contains(each));
        if is_plain && (1..=64).contains(&text.len()) && !text.starts_with(['.', '-']) {
            return Ok(Self(text.to_owned()));
        }
        Err(BadUser(text.to_owned()))
    }
}

impl TryFrom<String> for User {
    type Error = BadUser;

    fn try_from(text: String) -> Result<Self, BadUser> {
        text.parse()
    }
}

impl From<User> for String {
    fn from(user: User) -> Self {
        user.0
    }
}

impl fmt::Display for User {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}
