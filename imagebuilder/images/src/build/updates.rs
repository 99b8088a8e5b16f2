//! Taking Debian's updates to the cached kernel and bases, which a clean build does.

use std::time::{Duration, SystemTime};

use rewarm_debian::BaseSpec;
use rewarm_machine::blocking;

use super::Build;
use crate::Result;

/// The clean builds of many images that fall due together ask Debian once.
const SHARED_FOR: Duration = Duration::from_hours(1);

/// Whether a build from the base is a clean one, which uses no stored stage and takes Debian's updates.
#[derive(Clone, Copy)]
pub(crate) enum Cleaning {
    /// Someone has asked for it.
    Asked,
    /// Its time has come, or a build secret has changed.
    Due,
    /// It is not. `last` is when the image was last clean, if it exists.
    No { last: Option<SystemTime> },
}

impl Cleaning {
    pub(super) fn is_clean(self) -> bool {
        !matches!(self, Self::No { .. })
    }
}

impl Build<'_> {
    /// How old an answer from Debian may be, if this build wants one.
    pub(super) fn max_age(&self) -> Option<Duration> {
        let rules = &self.settings.rules;
        match self.cleaning {
            Cleaning::Asked if rules.debian_updates => Some(Duration::ZERO),
            Cleaning::Due if rules.debian_updates => Some(SHARED_FOR.min(rules.clean_every)),
            _ => None,
        }
    }

    pub(super) async fn update_kernel(&self) {
        let Some(max_age) = self.max_age() else { return };
        self.report.step("Looking for a newer kernel");
        let archive = self.settings.archive.clone();
        let report = self.report.clone();
        let refresh =
            move || archive.refresh_kernel(max_age, &|line| report.output(format!("{line}\n").as_bytes()));
        if let Err(error) = blocking(refresh).await {
            self.report.note(format!("going on with the cached kernel, which may lack updates: {error}"));
        }
    }

    pub(super) async fn update_base(&mut self, spec: &BaseSpec) {
        let Some(max_age) = self.max_age() else { return };
        if let Err(error) = self.try_update_base(spec.clone(), max_age).await {
            self.report.note(format!("going on with the cached base, which may lack updates: {error}"));
        }
    }

    async fn try_update_base(&mut self, spec: BaseSpec, max_age: Duration) -> Result<()> {
        let archive = self.settings.archive.clone();
        let report = self.report.clone();
        let refresh = move || {
            archive.refresh_base(&spec, max_age, &|line| report.output(format!("{line}\n").as_bytes()))
        };
        if let Some(unfinished) = blocking(refresh).await? {
            self.install(unfinished).await?;
        }
        Ok(())
    }
}
