//! What a host can claim.

use std::fmt;
use std::str::FromStr;

use rewarm_types::{Name, SessionId, User, VmId};

/// A piece of work that one host at a time has, or a lock between hosts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// A session with its children and their VMs.
    Session(SessionId),
    /// A VM that belongs to no session.
    Vm(VmId),
    /// The right to change what a name stands for.
    Name(Name),
    /// The right to make an image's scheduled check.
    Schedule(Name),
    /// The right to renew a user's token for a forge.
    Login(User),
    /// A request in progress, by its caller and its idempotency key.
    Key(String),
    /// The work that one host does for the whole fleet, such as handling webhooks.
    Chores,
}

impl fmt::Display for Unit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Session(id) => id.fmt(formatter),
            Self::Vm(id) => id.fmt(formatter),
            Self::Name(name) => write!(formatter, "name {name}"),
            Self::Schedule(name) => write!(formatter, "schedule {name}"),
            Self::Login(user) => write!(formatter, "login {user}"),
            Self::Key(key) => write!(formatter, "key {key}"),
            Self::Chores => formatter.write_str("chores"),
        }
    }
}

impl FromStr for Unit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unit = match text.split_once(' ') {
            Some(("name", name)) => name.parse().map(Self::Name).ok(),
            Some(("schedule", name)) => name.parse().map(Self::Schedule).ok(),
            Some(("login", user)) => user.parse().map(Self::Login).ok(),
            Some(("key", key)) => Some(Self::Key(key.to_owned())),
            _ if text == "chores" => Some(Self::Chores),
            _ => text.parse().map(Self::Session).or_else(|_| text.parse().map(Self::Vm)).ok(),
        };
        unit.ok_or_else(|| format!("`{text}` is nothing that a host can claim"))
    }
}
