//! What was denied, and how to allow it.

use std::fmt;
use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex, PoisonError};

use crate::name::HostName;

const MAX_DENIALS: usize = 128;

/// A connection or a lookup that the policy refused. It displays as one line that says how to allow it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial(Denied);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Denied {
    Lookup(HostName),
    Connection { destination: SocketAddrV4, name: Option<HostName>, reason: Reason },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Private,
    Metadata,
    Host,
    LinkLocal,
    Group,
    NotInRecipe,
}

impl Denial {
    pub(super) fn lookup(name: &HostName) -> Self {
        Self(Denied::Lookup(name.clone()))
    }

    pub(super) fn connection(destination: SocketAddrV4, name: Option<&HostName>, reason: Reason) -> Self {
        Self(Denied::Connection { destination, name: name.cloned(), reason })
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const OPERATOR_KEY: &str = "`allow_private` under [network] in config.toml";
        const RECIPE_KEY: &str = "`allow` under [network] in rewarm.toml";
        const NOT_IN_RECIPE: &str = "the recipe does not list it";

        let (why, remedy) = match &self.0 {
            Denied::Lookup(name) => {
                write!(formatter, "denied a lookup of {name}")?;
                (NOT_IN_RECIPE, Some((name.to_string(), RECIPE_KEY)))
            }
            Denied::Connection { destination, name, reason } => {
                let literal = destination.to_string();
                let named = name.as_ref().map(|name| format!("{name}:{}", destination.port()));
                match &named {
                    Some(named) => {
                        write!(formatter, "denied a connection to {named} ({})", destination.ip())?
                    }
                    None => write!(formatter, "denied a connection to {literal}")?,
                }
                match reason {
                    Reason::Private => {
                        ("the address is private", Some((named.unwrap_or(literal), OPERATOR_KEY)))
                    }
                    Reason::Metadata => ("it is a cloud's metadata service", Some((literal, OPERATOR_KEY))),
                    Reason::Host => ("the address is the host's own", Some((literal, OPERATOR_KEY))),
                    Reason::LinkLocal => ("the address is link-local", None),
                    Reason::Group => ("it is a multicast or broadcast address", None),
                    Reason::NotInRecipe => (NOT_IN_RECIPE, Some((named.unwrap_or(literal), RECIPE_KEY))),
                }
            }
        };
        match remedy {
            Some((entry, key)) => write!(formatter, ": {why}; to allow it, add \"{entry}\" to {key}"),
            None => write!(formatter, ": {why}; no setting allows it"),
        }
    }
}

/// A VM's first distinct denials. It only grows, so a reader can keep its place by counting.
#[derive(Clone, Debug, Default)]
pub(crate) struct DenialLog(Arc<Mutex<Vec<Denial>>>);

impl DenialLog {
    pub(crate) fn record(&self, denial: Denial) {
        let mut denials = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if denials.len() < MAX_DENIALS && !denials.contains(&denial) {
            tracing::info!("{denial}");
            denials.push(denial);
        }
    }

    pub(crate) fn all(&self) -> Vec<Denial> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
