//! `[automations.NAME]`, and what its filter and templates make of an event.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Deserialize;

use super::{Occurrence, Trigger};
use crate::api::{Budget, ModelName, Name, User};
use crate::{Code, Failure};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    pub(crate) trigger: Trigger,
    pub(crate) image: Name,
    pub(crate) user: User,
    filter: Option<String>,
    prompt: Option<String>,
    prompt_file: Option<PathBuf>,
    fingerprint: Option<String>,
    #[serde(default = "six_hours", with = "humantime_serde")]
    pub(super) group_for: Duration,
    #[serde(default = "fifty")]
    pub(super) max_runs_per_day: u32,
    #[serde(default)]
    pub(super) budget: Budget,
    pub(super) model: Option<ModelName>,
    pub(super) agent: Option<String>,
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

fn mistake(error: impl std::fmt::Display) -> Failure {
    Failure::new(Code::BadRequest, format!("its filter or a template fails: {error}"))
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

    fn template(&self) -> Result<String, Failure> {
        let Some(file) = &self.prompt_file else { return Ok(self.prompt.clone().unwrap_or_default()) };
        let text = std::fs::read_to_string(file)
            .map_err(|error| Failure::new(Code::BadConfig, format!("{}: {error}", file.display())))?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }

    pub(crate) fn check_template(&self) -> Result<(), Failure> {
        let named = |error| {
            Failure::new(
                Code::BadConfig,
                format!("{}: {error}", self.prompt_file.clone().unwrap_or_default().display()),
            )
        };
        templates().template_from_str(&self.template()?).map(drop).map_err(named)
    }

    pub(super) fn accepts(&self, occurrence: &Occurrence) -> Result<bool, Failure> {
        let Some(filter) = &self.filter else { return Ok(true) };
        Ok(templates()
            .compile_expression(filter)
            .and_then(|filter| filter.eval(Serde(occurrence)))
            .map_err(mistake)?
            .is_true())
    }

    pub(super) fn fingerprint(&self, occurrence: &Occurrence) -> Result<Option<String>, Failure> {
        let Some(template) = &self.fingerprint else { return Ok(occurrence.fingerprint.clone()) };
        let text = templates().render_str(template, Serde(occurrence)).map_err(mistake)?;
        Ok(Some(text).filter(|text| !text.trim().is_empty()))
    }

    pub(super) fn prompt(&self, occurrence: &Occurrence) -> Result<String, Failure> {
        templates().render_str(&self.template()?, Serde(occurrence)).map_err(mistake)
    }

    /// When its schedule is first due after `time`.
    pub(super) fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        let Trigger::Cron { schedule } = &self.trigger else { return None };
        let start = jiff::Timestamp::try_from(time).ok()?.to_zoned_datetime(jiff::tz::TimeZone::UTC);
        schedule.find_next_occurrence(&start, false).ok()?.timestamp().try_into().ok()
    }
}
