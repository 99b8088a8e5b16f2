//! What an operator says of a model.

use std::time::Duration;

use rewarm_types::model::Usage;
use serde::Deserialize;

/// One `[models."PROVIDER/NAME"]` of `config.toml`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Traits {
    /// How many tokens it takes in.
    pub context_tokens: u64,
    /// The longest reply to ask for.
    pub output_tokens: u32,
    /// How long it may send nothing before the attempt is given up.
    #[serde(with = "humantime_serde")]
    pub stall_timeout: Duration,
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
        let stall_timeout = Duration::from_mins(5);
        Self { context_tokens: 128_000, output_tokens: 16_000, stall_timeout, prices: None }
    }
}

impl Traits {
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
