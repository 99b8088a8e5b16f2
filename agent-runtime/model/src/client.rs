//! Asking a model until it replies, or until that is known to be of no use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rewarm_types::model::{ModelName, Protocol, Reply};

use crate::abilities::{Abilities, Feature};
use crate::error::Failure;
use crate::protocols::{self, Terms};
use crate::{Catalog, Endpoint, Error, Limits, Request, Result, Traits};

/// How often a connection or a server may break down for one reply.
const MAX_BREAKDOWNS: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// Each attempt waits this much longer at least, even if the provider asks for no wait.
const LEAST_WAIT_STEP: Duration = Duration::from_millis(100);

/// News of a reply that is on its way.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Activity<'a> {
    /// More of its text.
    Text(&'a str),
    /// More of what the provider shows of the model's thinking.
    Thinking(&'a str),
    /// The attempt failed, and its text is void. The next comes after `wait`.
    Retry { said: &'a str, wait: Duration },
}

/// A model, with all that it takes to ask it.
#[derive(Clone)]
pub struct Model {
    pub(crate) name: ModelName,
    pub(crate) traits: Traits,
    pub(crate) endpoint: Endpoint,
    pub(crate) http: reqwest::Client,
    catalog: Arc<Catalog>,
}

impl Model {
    /// `http` should follow no redirect, which would take the key along.
    pub fn new(
        name: ModelName,
        traits: Traits,
        endpoint: Endpoint,
        http: reqwest::Client,
        catalog: Arc<Catalog>,
    ) -> Self {
        Self { name, traits, endpoint, http, catalog }
    }

    /// Its name.
    pub fn name(&self) -> &ModelName {
        &self.name
    }

    /// What the operator says of it.
    pub fn traits(&self) -> &Traits {
        &self.traits
    }

    /// The scheme, host and port that requests go to.
    pub fn origin(&self) -> String {
        self.endpoint.origin()
    }

    /// Its limits, which its provider may have to be asked for.
    pub async fn limits(&self) -> Limits {
        self.abilities().await.limits(&self.traits)
    }

    async fn abilities(&self) -> Abilities {
        if let Some(known) = self.catalog.get(&self.endpoint, &self.name) {
            return known;
        }
        let found = Abilities::look_up(&self.name, &self.endpoint, &self.http).await;
        self.catalog.keep(&self.endpoint, &self.name, found.clone());
        found
    }

    /// Asks for a reply, again if the failure may pass or another form of the request may work. It is safe to cancel.
    pub async fn reply(
        &self,
        request: Request<'_>,
        mut tell: impl FnMut(Activity<'_>) + Send,
    ) -> Result<Reply> {
        let mut abilities = self.abilities().await;
        let mut retries = Retries::default();
        loop {
            let terms = Terms {
                protocol: self.traits.protocol.unwrap_or(abilities.protocol),
                model: &self.name.name,
                limits: abilities.limits(&self.traits),
                effort: request.effort.or(self.traits.effort),
                lacks: &abilities.lacks,
            };
            let protocol = terms.protocol;
            let (body, features) = protocols::encode(terms, request);
            let (said, wait) = match self.exchange(protocol, body, &mut tell).await {
                Ok(reply) => {
                    // Only a reply proves that the right thing was left out.
                    self.catalog.keep(&self.endpoint, &self.name, abilities);
                    return Ok(reply);
                }
                Err(Failure::Final { error, complaint }) => {
                    if self.adapt(&mut abilities, &features, &error, &complaint) {
                        continue;
                    }
                    return Err(error);
                }
                Err(Failure::Broken(said)) => retries.after_breakdown(said)?,
                Err(Failure::Overloaded { said, wait }) => {
                    retries.after_overload(said, wait, self.traits.overload_timeout)?
                }
            };
            tell(Activity::Retry { said: &said, wait });
            tokio::time::sleep(wait).await;
        }
    }

    /// Changes the protocol, or gives up one of the `features` that were sent, if that may be what was refused.
    fn adapt(&self, abilities: &mut Abilities, features: &[Feature], error: &Error, complaint: &str) -> bool {
        let wants_responses = match error {
            Error::WrongAddress { .. } => true,
            Error::Refused(_) | Error::UnknownModel { .. } => {
                complaint.contains("/responses") || complaint.contains("responses api")
            }
            _ => false,
        };
        if wants_responses && abilities.protocol == Protocol::Chat && self.traits.protocol.is_none() {
            abilities.protocol = Protocol::Responses;
            return true;
        }
        let refused = features.iter().find(|feature| feature.is_named_in(complaint));
        matches!(error, Error::Refused(_)) && refused.is_some_and(|feature| abilities.lacks.insert(*feature))
    }
}

/// The failed attempts at one reply.
#[derive(Default)]
struct Retries {
    attempts: u32,
    breakdowns: u32,
    overloaded_since: Option<Instant>,
}

impl Retries {
    /// Returns what was said, and how long to wait.
    fn after_breakdown(&mut self, said: String) -> Result<(String, Duration)> {
        self.attempts += 1;
        self.breakdowns += 1;
        if self.breakdowns == MAX_BREAKDOWNS {
            return Err(Error::Exhausted { attempts: self.attempts, last: said });
        }
        Ok((said, backoff(self.breakdowns)))
    }

    /// The same, for a provider that may have `asked` for a wait.
    fn after_overload(
        &mut self,
        said: String,
        asked: Option<Duration>,
        patience: Duration,
    ) -> Result<(String, Duration)> {
        self.attempts += 1;
        let left = patience.saturating_sub(self.overloaded_since.get_or_insert_with(Instant::now).elapsed());
        match asked {
            _ if left.is_zero() => Err(Error::Exhausted { attempts: self.attempts, last: said }),
            Some(wait) if wait > patience => Err(Error::LongWait { wait, said }),
            Some(wait) => Ok((said, wait.max(LEAST_WAIT_STEP * self.attempts))),
            None => Ok((said, backoff(self.attempts).min(left))),
        }
    }
}

/// The wait after this many failures. It is a little random, so that sessions do not all come back at once.
fn backoff(failures: u32) -> Duration {
    let doubled = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(failures - 1));
    doubled.min(LONGEST_BACKOFF).mul_f64(rand::random_range(0.75..1.0))
}
