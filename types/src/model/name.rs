//! Which model, and how to reach it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that is not a [`ModelName`].
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a model; write anthropic/NAME or openai/NAME")]
pub struct BadModelName(String);

/// Whose protocol a model speaks.
#[expect(missing_docs, reason = "the names say it")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Provider {
    Anthropic,
    OpenAi,
}

/// What differs between providers in reaching them.
pub struct Address {
    prefix: &'static str,
    /// The variable that holds its key.
    pub key_variable: &'static str,
    /// The variable that holds a gateway's bearer token, in place of the key.
    pub token_variable: Option<&'static str>,
    /// The variable that holds more headers, a `NAME: VALUE` on each line.
    pub headers_variable: &'static str,
    /// The variable that overrides `default_url`.
    pub url_variable: &'static str,
    /// Its own server.
    pub default_url: &'static str,
}

impl Address {
    fn secret_variables(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.key_variable].into_iter().chain(self.token_variable)
    }
}

impl Provider {
    const ALL: [Self; 2] = [Self::Anthropic, Self::OpenAi];

    /// How to reach it.
    pub fn address(self) -> Address {
        match self {
            Self::Anthropic => Address {
                prefix: "anthropic/",
                key_variable: "ANTHROPIC_API_KEY",
                token_variable: Some("ANTHROPIC_AUTH_TOKEN"),
                headers_variable: "ANTHROPIC_CUSTOM_HEADERS",
                url_variable: "ANTHROPIC_BASE_URL",
                default_url: "https://api.anthropic.com",
            },
            Self::OpenAi => Address {
                prefix: "openai/",
                key_variable: "OPENAI_API_KEY",
                token_variable: None,
                headers_variable: "OPENAI_CUSTOM_HEADERS",
                url_variable: "OPENAI_BASE_URL",
                default_url: "https://api.openai.com/v1",
            },
        }
    }
}

/// `anthropic/NAME` or `openai/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct ModelName {
    /// The part before the slash.
    pub provider: Provider,
    /// The provider's own name for the model.
    pub name: String,
}

impl FromStr for ModelName {
    type Err = BadModelName;

    fn from_str(text: &str) -> Result<Self, BadModelName> {
        let split = |provider: Provider| {
            let name = text.strip_prefix(provider.address().prefix).filter(|name| !name.is_empty())?;
            Some(Self { provider, name: name.to_owned() })
        };
        Provider::ALL.into_iter().find_map(split).ok_or_else(|| BadModelName(text.to_owned()))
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
    type Error = BadModelName;

    fn try_from(text: String) -> Result<Self, BadModelName> {
        text.parse()
    }
}

/// The providers' variables: keys, headers and base URLs. They can be sent to another process, and are never written to
/// disk or to a log.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Keys(BTreeMap<String, String>);

impl Keys {
    /// Those of this process.
    pub fn from_env() -> Self {
        let addresses = Provider::ALL.map(Provider::address);
        let names = addresses.iter().flat_map(|address| {
            address.secret_variables().chain([address.headers_variable, address.url_variable])
        });
        Self(names.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))).collect())
    }

    /// Each key, after the name of its variable.
    pub fn secrets(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let names = Provider::ALL.into_iter().flat_map(|provider| provider.address().secret_variables());
        names.filter_map(|name| Some((name, self.get(name)?)))
    }

    /// The value of a variable, unless it is blank.
    pub fn get(&self, variable: &str) -> Option<&str> {
        self.0.get(variable).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}
