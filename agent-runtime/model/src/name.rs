//! Which model, and how to reach it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Provider {
    Anthropic,
    OpenAi,
}

/// What differs between providers in reaching them.
pub(crate) struct Address {
    prefix: &'static str,
    pub(crate) key_variable: &'static str,
    pub(crate) url_variable: &'static str,
    pub(crate) default_url: &'static str,
    pub(crate) route: &'static str,
}

impl Provider {
    const ALL: [Self; 2] = [Self::Anthropic, Self::OpenAi];

    pub(crate) fn address(self) -> Address {
        match self {
            Self::Anthropic => Address {
                prefix: "anthropic/",
                key_variable: "ANTHROPIC_API_KEY",
                url_variable: "ANTHROPIC_BASE_URL",
                default_url: "https://api.anthropic.com",
                route: "/v1/messages",
            },
            Self::OpenAi => Address {
                prefix: "openai/",
                key_variable: "OPENAI_API_KEY",
                url_variable: "OPENAI_BASE_URL",
                default_url: "https://api.openai.com/v1",
                route: "/chat/completions",
            },
        }
    }
}

/// `anthropic/NAME` or `openai/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct ModelName {
    pub(crate) provider: Provider,
    pub(crate) name: String,
}

impl FromStr for ModelName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let split = |provider: Provider| {
            let name = text.strip_prefix(provider.address().prefix).filter(|name| !name.is_empty())?;
            Some(Self { provider, name: name.to_owned() })
        };
        Provider::ALL.into_iter().find_map(split).ok_or_else(|| Error::BadName(text.to_owned()))
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.provider.address().prefix, self.name)
    }
}

impl From<ModelName> for String {
    fn from(name: ModelName) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for ModelName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

/// The providers' variables: keys and base URLs. They can be sent to another process, and are never written to
/// disk or to a log.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Keys(BTreeMap<String, String>);

impl Keys {
    /// Those of this process.
    pub fn from_env() -> Self {
        let addresses = Provider::ALL.map(Provider::address);
        let names = addresses.iter().flat_map(|address| [address.key_variable, address.url_variable]);
        Self(names.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))).collect())
    }

    /// Whether there is a key for `model`.
    pub fn unlock(&self, model: &ModelName) -> bool {
        self.get(model.provider.address().key_variable).is_some()
    }

    /// Each key, after the name of its variable.
    pub fn secrets(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let names = Provider::ALL.map(|provider| provider.address().key_variable);
        names.into_iter().filter_map(|name| Some((name, self.get(name)?)))
    }

    pub(crate) fn get(&self, variable: &str) -> Option<&str> {
        self.0.get(variable).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}
