//! What an operator says of a model.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use rewarm_types::model::{Effort, ModelName, Protocol, Provider, Usage};
use serde::Deserialize;

/// One `[models."PROVIDER/NAME"]` of `config.toml`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Traits {
    /// How many tokens it takes in, if not what its provider says.
    pub context_tokens: Option<u64>,
    /// The longest reply to ask for, if not what its provider allows.
    pub output_tokens: Option<u32>,
    /// For a prompt that names none.
    pub effort: Option<Effort>,
    /// How long it may send nothing before the attempt is given up.
    #[serde(with = "humantime_serde")]
    pub stall_timeout: Duration,
    /// How long to keep asking a provider that is overloaded.
    #[serde(with = "humantime_serde")]
    pub overload_timeout: Duration,
    /// Its own server's base URL.
    pub url: Option<String>,
    /// What that server speaks, if it is not to be found out.
    pub protocol: Option<Protocol>,
    /// Holds a bearer token.
    pub token_file: Option<PathBuf>,
    /// More headers.
    pub headers: BTreeMap<String, String>,
    /// More headers: each value is a file that holds a secret.
    pub secret_headers: BTreeMap<String, PathBuf>,
    prices: Option<Prices>,
}

/// For a million tokens.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Prices {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
}

impl Default for Traits {
    fn default() -> Self {
        Self {
            context_tokens: None,
            output_tokens: None,
            effort: None,
            stall_timeout: Duration::from_mins(5),
            overload_timeout: Duration::from_mins(10),
            url: None,
            protocol: None,
            token_file: None,
            headers: BTreeMap::new(),
            secret_headers: BTreeMap::new(),
            prices: None,
        }
    }
}

impl Traits {
    /// Says what makes no sense for `model`.
    pub fn check(&self, model: &ModelName) -> Result<(), &'static str> {
        let is_anthropics = model.provider == Provider::Anthropic;
        if self.protocol.is_some_and(|protocol| (protocol == Protocol::Messages) != is_anthropics) {
            return Err(
                "the `protocol` of anthropic/NAME is messages, and that of openai/NAME is responses or chat",
            );
        } else if self.context_tokens == Some(0) || self.output_tokens == Some(0) {
            return Err("a number of tokens is more than zero");
        }
        Ok(())
    }

    /// The files that hold its secrets.
    pub fn secret_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.token_file.iter().chain(self.secret_headers.values())
    }

    /// Whether it has an address or credentials of its own. The environment's variables are then not used, so no key
    /// goes to a server that it was not meant for.
    pub fn is_self_contained(&self) -> bool {
        self.url.is_some() || self.secret_files().next().is_some()
    }

    /// `None` if the model has no prices.
    #[expect(clippy::cast_precision_loss, reason = "counts of tokens are far below 2^52")]
    pub fn cost(&self, usage: Usage) -> Option<f64> {
        let Prices { input, output, cache_read, cache_write } = self.prices.clone()?;
        let parts = [
            (usage.input_tokens, input),
            (usage.output_tokens, output),
            (usage.cache_read_tokens, cache_read.unwrap_or(input)),
            (usage.cache_write_tokens, cache_write.unwrap_or(input)),
        ];
        Some(parts.iter().map(|&(tokens, price)| tokens as f64 * price).sum::<f64>() / 1e6)
    }
}
