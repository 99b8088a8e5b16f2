//! `[automations.NAME]`, and what its filter and templates make of an event.
#![expect(missing_docs, reason = "docs/configuration.md describes each key")]

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use rewarm_api::{Budget, Code, ModelName, Name, User};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub trigger: Trigger,
    pub image: Name,
    pub user: User,
    filter: Option<String>,
    prompt: Option<String>,
    prompt_file: Option<PathBuf>,
    fingerprint: Option<String>,
    #[serde(default = "six_hours", with = "humantime_serde")]
    pub group_for: Duration,
    #[serde(default = "fifty")]
    pub max_runs_per_day: u32,
    #[serde(default)]
    pub budget: Budget,
    pub model: Option<ModelName>,
    pub agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum Trigger {
    Cron {
        schedule: Box<croner::Cron>,
    },
    Webhook {
        secret_file: PathBuf,
    },
    Sentry {
        secret_file: PathBuf,
    },
    Datadog {
        secret_file: PathBuf,
    },
    Forge {
        event: String,
        /// Not only those who may push.
        #[serde(default)]
        anyone: bool,
    },
    Slack {
        channel: String,
        /// The bot ids or app ids whose messages count.
        #[serde(default)]
        apps: Vec<String>,
        /// Every other app's and person's messages too.
        #[serde(default)]
        anyone: bool,
    },
}

impl Trigger {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Cron { .. } => "cron",
            Self::Webhook { .. } => "webhook",
            Self::Sentry { .. } => "sentry",
            Self::Datadog { .. } => "datadog",
            Self::Forge { .. } => "forge",
            Self::Slack { .. } => "slack",
        }
    }

    /// Whether it has a webhook of its own.
    pub fn is_posted_to(&self) -> bool {
        matches!(self, Self::Webhook { .. } | Self::Sentry { .. } | Self::Datadog { .. })
    }

    pub(super) fn secret_file_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Webhook { secret_file } | Self::Sentry { secret_file } | Self::Datadog { secret_file } => {
                Some(secret_file)
            }
            Self::Cron { .. } | Self::Forge { .. } | Self::Slack { .. } => None,
        }
    }
}

fn six_hours() -> Duration {
    Duration::from_hours(6)
}

fn fifty() -> u32 {
    50
}

fn templates<'a>() -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.add_filter("quote", |text: String| rewarm_forge::fenced(&text));
    environment
}

fn mistake(error: impl std::fmt::Display) -> Error {
    Error::new(Code::BadRequest, format!("its filter or a template fails: {error}"))
}

impl Rule {
    /// Checks what the types do not, and reads paths as relative to `folder`.
    pub(crate) fn settle(&mut self, folder: &Path) -> Result<(), Box<dyn std::error::Error>> {
        if self.prompt.is_some() == self.prompt_file.is_some() {
            return Err("it needs either `prompt` or `prompt_file`".into());
        }
        self.prompt_file.iter_mut().for_each(|path| *path = folder.join(&*path));
        self.filter.iter().try_for_each(|filter| templates().compile_expression(filter).map(drop))?;
        self.prompt
            .iter()
            .chain(&self.fingerprint)
            .try_for_each(|text| templates().template_from_str(text).map(drop))?;
        Ok(())
    }

    fn template(&self) -> Result<String> {
        let Some(file) = &self.prompt_file else { return Ok(self.prompt.clone().unwrap_or_default()) };
        let text = std::fs::read_to_string(file)
            .map_err(|error| Error::new(Code::BadConfig, format!("{}: {error}", file.display())))?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }

    /// Blocks to read the prompt's template, and fails if it cannot be read or parsed.
    pub fn check_template(&self) -> Result<()> {
        let named = |error| {
            Error::new(
                Code::BadConfig,
                format!("{}: {error}", self.prompt_file.clone().unwrap_or_default().display()),
            )
        };
        templates().template_from_str(&self.template()?).map(drop).map_err(named)
    }

    pub fn accepts(&self, occurrence: &impl Serialize) -> Result<bool> {
        let Some(filter) = &self.filter else { return Ok(true) };
        Ok(templates()
            .compile_expression(filter)
            .and_then(|filter| filter.eval(Serde(occurrence)))
            .map_err(mistake)?
            .is_true())
    }

    /// What groups an event with others. Without a template, that is the event's `own`.
    pub fn fingerprint(&self, occurrence: &impl Serialize, own: Option<&String>) -> Result<Option<String>> {
        let Some(template) = &self.fingerprint else { return Ok(own.cloned()) };
        let text = templates().render_str(template, Serde(occurrence)).map_err(mistake)?;
        Ok(Some(text).filter(|text| !text.trim().is_empty()))
    }

    /// The prompt for an event.
    pub async fn prompt(&self, occurrence: &(impl Serialize + Sync)) -> Result<String> {
        let rule = self.clone();
        let template = rewarm_machine::blocking(move || rule.template()).await?;
        templates().render_str(&template, Serde(occurrence)).map_err(mistake)
    }

    /// When its schedule is first due after `time`.
    pub fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        let Trigger::Cron { schedule } = &self.trigger else { return None };
        let start = jiff::Timestamp::try_from(time).ok()?.to_zoned_datetime(jiff::tz::TimeZone::UTC);
        schedule.find_next_occurrence(&start, false).ok()?.timestamp().try_into().ok()
    }
}
