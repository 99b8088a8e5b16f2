//! What users ask of a session.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Author, SessionInfo};
use crate::model::{Effort, ModelName};
use crate::{Reference, SessionId, Source, User, schema};

/// The longest prompt.
pub const MAX_PROMPT_BYTES: usize = 1 << 20;

/// The largest picture.
pub const MAX_PICTURE_BYTES: usize = 3 << 20;

/// What a new session works on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// An image's repository.
    Image(Reference),
    /// A repository, whose image is built if need be.
    Repository {
        /// Where it is.
        source: Source,
        /// A recipe to use in place of its own.
        #[serde(default)]
        recipe: Option<PathBuf>,
    },
}

/// A new session, but for its first prompt.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outline {
    /// For a client that has had to name it already. By default it is random.
    #[serde(default)]
    pub id: Option<SessionId>,
    /// What it works on.
    pub subject: Subject,
    /// The branch, tag or commit to start from; by default, where its image was built.
    #[serde(default)]
    pub reference: Option<String>,
    /// An agent under `[agents]` in `config.toml`, to work in the VM in place of a model.
    #[serde(default)]
    pub agent: Option<String>,
    /// For a session that an outsider's text will steer. It gets no secret, memory, added credential or MCP server of the
    /// operator's.
    #[serde(default)]
    pub untrusted: bool,
}

impl From<Subject> for Outline {
    fn from(subject: Subject) -> Self {
        Self { id: None, subject, reference: None, agent: None, untrusted: false }
    }
}

/// What someone asks of a session.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Prompt {
    /// Who asks. A token that names a user overrides this.
    #[serde(default = "User::admin")]
    pub user: User,
    /// Who to credit if they are not signed in to the repository's forge.
    #[serde(default)]
    pub author: Option<Author>,
    /// What they ask.
    pub text: String,
    /// By default the session's last, or else the operator's choice.
    #[serde(default)]
    pub model: Option<ModelName>,
    /// How hard the model thinks. By default as in the session's last prompt to that model, or else the operator's choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Lets it join the turn that is under way, between two steps, if that is the same user's with the same model and
    /// effort. Otherwise it waits for a turn of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub steer: bool,
    /// The number of the repository's issue that the work is for. The pull request links it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue: Option<u64>,
    /// By default the operator's.
    #[serde(default)]
    pub budget: Budget,
    /// Up to four PNGs or JPEGs, in Base64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<String>,
    /// What set it off. A session takes one prompt for each.
    #[serde(skip)]
    pub cause: Option<String>,
}

impl Prompt {
    /// With every default.
    pub fn new(user: User, text: String) -> Self {
        Self {
            user,
            author: None,
            text,
            model: None,
            effort: None,
            steer: false,
            issue: None,
            budget: Budget::default(),
            pictures: Vec::new(),
            cause: None,
        }
    }

    /// Sets its [cause](Self::cause).
    pub fn caused_by(self, cause: String) -> Self {
        Self { cause: Some(cause), ..self }
    }
}

/// A prompt that is in its session's queue.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    /// The session.
    #[serde(flatten)]
    pub session: SessionInfo,
    /// The prompt's position in the log.
    pub prompt: u64,
}

/// What one turn may spend, its child sessions included. By default that is 200 steps and an hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// Requests to the model.
    pub steps: Option<u32>,
    /// Time.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<schema::Span>")]
    pub time: Option<Duration>,
    /// In the unit of the model's prices.
    pub cost: Option<f64>,
}

impl Budget {
    /// This budget, with the parts that it leaves out taken from `other`.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            steps: self.steps.or(other.steps),
            time: self.time.or(other.time),
            cost: self.cost.or(other.cost),
        }
    }

    /// This budget, with no part above that of `limit`.
    #[must_use]
    pub fn within(self, limit: Self) -> Self {
        Self {
            steps: self.steps.map(|steps| steps.min(limit.max_steps())),
            time: self.time.map(|time| time.min(limit.max_time())),
            cost: self.cost.map(|cost| limit.cost.map_or(cost, |most| cost.min(most))),
        }
    }

    /// Its steps, or the default.
    pub fn max_steps(self) -> u32 {
        self.steps.unwrap_or(200)
    }

    /// Its time, or the default.
    pub fn max_time(self) -> Duration {
        self.time.unwrap_or(Duration::from_hours(1))
    }
}
