//! What a model's server can do. It says some of that when asked, and the rest by refusing it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use reqwest::{StatusCode, Url};
use rewarm_types::model::{ModelName, Protocol, Provider};
use serde_json::Value;

use crate::exchange::read_start;
use crate::{Endpoint, Traits};

const DEFAULT_CONTEXT_TOKENS: u64 = 128_000;
const DEFAULT_OUTPUT_TOKENS: u32 = 16_000;

/// How long a server's answer about a model is believed.
const KEPT_FOR: Duration = Duration::from_hours(1);
/// How soon a server that gave no answer is asked again.
const ASKED_AGAIN_AFTER: Duration = Duration::from_mins(1);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// A gateway's list of all its models takes megabytes.
const MAX_LISTING_BYTES: usize = 8 << 20;

/// Something in a request that helps, and that a server may refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feature {
    /// A high effort, when nobody has chosen one.
    DefaultEffort,
    /// One `cache_control` for the whole request, in place of marks that move from message to message.
    AutomaticCaching,
    AdaptiveThinking,
    /// Thinking with a fixed budget, for a model that has no adaptive thinking.
    BudgetedThinking,
    EncryptedReasoning,
    ReasoningSummary,
    /// The fields of earlier replies that Chat Completions does not define.
    ReturnedFields,
}

impl Feature {
    /// Whether a server's `complaint`, in lower case, may be about this.
    pub(crate) fn is_named_in(self, complaint: &str) -> bool {
        let words: &[&str] = match self {
            Self::DefaultEffort => &["effort", "output_config"],
            Self::AutomaticCaching => &["cache_control"],
            Self::AdaptiveThinking | Self::BudgetedThinking => &["thinking"],
            Self::EncryptedReasoning => &["encrypted"],
            Self::ReasoningSummary => &["summar"],
            Self::ReturnedFields => &["reasoning", "unsupported", "not permitted", "unknown", "unrecognized"],
        };
        words.iter().any(|word| complaint.contains(word))
    }
}

/// What is known of one model at one server.
#[derive(Clone, Debug)]
pub(crate) struct Abilities {
    pub(crate) protocol: Protocol,
    pub(crate) lacks: BTreeSet<Feature>,
    context_tokens: Option<u64>,
    output_tokens: Option<u32>,
    expires: Instant,
}

/// The sizes that a model works within.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How many tokens it takes in.
    pub context_tokens: u64,
    /// The longest reply.
    pub output_tokens: u32,
    /// False if neither the operator nor the provider has given the size of the context.
    pub is_context_known: bool,
    /// The same for the longest reply.
    pub is_output_known: bool,
}

impl Abilities {
    /// Asks the server about the model. One that does not say is taken to be able to do everything.
    pub(crate) async fn look_up(model: &ModelName, endpoint: &Endpoint, http: &reqwest::Client) -> Self {
        let (protocol, route) = match model.provider {
            Provider::Anthropic => (Protocol::Messages, vec!["v1", "models", &model.name]),
            // Its list of models has no limits.
            Provider::OpenAi if endpoint.is_openai() => return Self::unknown(Protocol::Responses, KEPT_FOR),
            Provider::OpenAi => (Protocol::Chat, vec!["models"]),
        };
        let request = http.get(endpoint.url(&route)).headers(endpoint.headers.clone());
        match request.timeout(LOOKUP_TIMEOUT).send().await {
            Ok(response) if response.status().is_success() => {
                let body = read_start(response, MAX_LISTING_BYTES, LOOKUP_TIMEOUT).await;
                let answer = serde_json::from_str(&body).unwrap_or_default();
                match model.provider {
                    Provider::Anthropic => Self::of_anthropic_model(&answer),
                    Provider::OpenAi => Self::of_listing(&answer, &model.name),
                }
            }
            Ok(response) if response.status() == StatusCode::NOT_FOUND => Self::unknown(protocol, KEPT_FOR),
            _ => Self::unknown(protocol, ASKED_AGAIN_AFTER),
        }
    }

    fn unknown(protocol: Protocol, kept_for: Duration) -> Self {
        Self {
            protocol,
            lacks: BTreeSet::new(),
            context_tokens: None,
            output_tokens: None,
            expires: Instant::now() + kept_for,
        }
    }

    fn of_anthropic_model(info: &Value) -> Self {
        let features = [
            (Feature::AdaptiveThinking, "/capabilities/thinking/types/adaptive/supported"),
            (Feature::BudgetedThinking, "/capabilities/thinking/types/enabled/supported"),
            (Feature::DefaultEffort, "/capabilities/effort/high/supported"),
        ];
        let lacking =
            features.into_iter().filter(|(_, pointer)| info.pointer(pointer) == Some(&false.into()));
        Self {
            lacks: lacking.map(|(feature, _)| feature).collect(),
            context_tokens: first_count(info, &["/max_input_tokens"]),
            output_tokens: first_count(info, &["/max_tokens"]),
            ..Self::unknown(Protocol::Messages, KEPT_FOR)
        }
    }

    /// Each kind of compatible server has its own names for the limits. One with a single model takes any name for it.
    fn of_listing(listing: &Value, name: &str) -> Self {
        let models = listing["data"].as_array().map_or(&[][..], Vec::as_slice);
        let only = models.first().filter(|_| models.len() == 1);
        let info = models.iter().find(|info| info["id"] == name).or(only).unwrap_or(&Value::Null);
        Self {
            context_tokens: first_count(
                info,
                &["/max_model_len", "/context_length", "/context_window", "/meta/n_ctx"],
            ),
            output_tokens: first_count(
                info,
                &["/max_completion_tokens", "/top_provider/max_completion_tokens"],
            ),
            ..Self::unknown(Protocol::Chat, KEPT_FOR)
        }
    }

    /// The operator's word comes first.
    pub(crate) fn limits(&self, traits: &Traits) -> Limits {
        let context = traits.context_tokens.or(self.context_tokens);
        let context_tokens = context.unwrap_or(DEFAULT_CONTEXT_TOKENS);
        // Some servers refuse a request whose input and longest reply together would not fit.
        let third = u32::try_from(context_tokens / 3).unwrap_or(u32::MAX);
        let allowed = self.output_tokens.unwrap_or(DEFAULT_OUTPUT_TOKENS).min(third);
        Limits {
            context_tokens,
            output_tokens: traits.output_tokens.unwrap_or(allowed),
            is_context_known: context.is_some(),
            is_output_known: traits.output_tokens.or(self.output_tokens).is_some(),
        }
    }
}

/// The first of these fields that is a number above zero.
fn first_count<T: TryFrom<u64>>(info: &Value, pointers: &[&str]) -> Option<T> {
    let counts = pointers.iter().filter_map(|pointer| info.pointer(pointer)?.as_u64());
    counts.filter(|count| *count > 0).find_map(|count| count.try_into().ok())
}

/// What one process has found out about models, so that it need not ask for each turn.
#[derive(Default)]
pub struct Catalog(Mutex<HashMap<(Url, ModelName), Abilities>>);

impl Catalog {
    pub(crate) fn get(&self, endpoint: &Endpoint, model: &ModelName) -> Option<Abilities> {
        self.current().get(&(endpoint.base.clone(), model.clone())).cloned()
    }

    pub(crate) fn keep(&self, endpoint: &Endpoint, model: &ModelName, abilities: Abilities) {
        self.current().insert((endpoint.base.clone(), model.clone()), abilities);
    }

    fn current(&self) -> MutexGuard<'_, HashMap<(Url, ModelName), Abilities>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|_, abilities| abilities.expires > Instant::now());
        entries
    }
}
