//! Which model, and how to reach it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that is not a [`ModelName`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{BAD_NAME_START}{0}` needs its provider before its name: write anthropic/NAME, or openai/NAME for OpenAI and compatible servers"
)]
pub struct BadModelName(String);

const BAD_NAME_START: &str = "the model `";

impl BadModelName {
    /// This error's own sentence, if it is why some JSON could not be read. A parser keeps only the text of a cause, and
    /// adds its place in the input.
    pub fn sentence_in(error: &serde_json::Error) -> Option<String> {
        let text = error.to_string();
        let place = format!(" at line {} column {}", error.line(), error.column());
        text.starts_with(BAD_NAME_START).then(|| text.trim_end_matches(&place).to_owned())
    }
}

/// Whose protocol a model speaks.
#[expect(missing_docs, reason = "the names say it")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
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

    fn variables(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.secret_variables().chain([self.headers_variable, self.url_variable])
    }

    /// In [`Keys`], this entry marks a key that an admin stored in the daemon.
    fn stored_marker(&self) -> String {
        format!("{}_IS_STORED", self.key_variable)
    }
}

impl Provider {
    /// Every provider.
    pub const ALL: [Self; 2] = [Self::Anthropic, Self::OpenAi];

    /// The part of its models' names before the slash.
    pub fn name(self) -> &'static str {
        self.address().prefix.trim_end_matches('/')
    }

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
        let names = addresses.iter().flat_map(Address::variables);
        Self(names.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))).collect())
    }

    /// Whether there is a key for `provider`.
    pub fn has(&self, provider: Provider) -> bool {
        provider.address().secret_variables().any(|name| self.get(name).is_some())
    }

    /// Replaces all of a provider's variables with what an admin stored. So neither key goes to the other's server.
    pub fn use_stored(&mut self, provider: Provider, key: Option<&str>, url: Option<&str>) {
        let address = provider.address();
        address.variables().for_each(|name| _ = self.0.remove(name));
        self.0.insert(address.key_variable.to_owned(), key.unwrap_or_default().to_owned());
        self.0.insert(address.url_variable.to_owned(), url.unwrap_or_default().to_owned());
        self.0.insert(address.stored_marker(), "yes".to_owned());
    }

    /// Whether the key for `provider` came from [`Self::use_stored`].
    pub fn is_stored(&self, provider: Provider) -> bool {
        self.0.contains_key(&provider.address().stored_marker())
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
