//! Renewing images that nobody is waiting for: one at a time, or by a schedule.

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_records::{Schedule, Upkeep};
use rewarm_types::Name;
use rewarm_types::image::{Attempt, BuildRequest, BuildTerms, Outcome};
use tokio::sync::watch;

use crate::renew::Occasion;
use crate::running::End;
use crate::{Builder, Error, Images, Reporter, Result, Settings};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_hours(365 * 24);

/// After failures the interval doubles this often at most.
const MAX_DOUBLINGS: u32 = 4;

/// How long the stages of a name that never got an image are kept, for its next try.
const ORPHAN_LIFE: Duration = Duration::from_hours(24);

/// Counts the refreshes that are building.
#[derive(Default)]
pub(crate) struct BuildSlots(watch::Sender<usize>);

pub(crate) struct BuildSlot<'a>(&'a BuildSlots);

impl BuildSlots {
    /// `waiting` is called first if all are taken.
    pub(crate) async fn take(&self, limit: NonZero<usize>, waiting: impl FnOnce()) -> BuildSlot<'_> {
        if *self.0.borrow() >= limit.get() {
            waiting();
        }
        let mut changes = self.0.subscribe();
        let enter = |count: &mut usize| {
            let has_room = *count < limit.get();
            *count += usize::from(has_room);
            has_room
        };
        while !self.0.send_if_modified(enter) {
            _ = changes.changed().await;
        }
        BuildSlot(self)
    }
}

impl Drop for BuildSlot<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}

/// Refuses an interval that is past the limits.
pub fn check_interval(every: Duration) -> Result<()> {
    let refusal = || Error::Setting("a schedule's interval is from 1 second to 365 days".to_owned());
    (MIN_INTERVAL..=MAX_INTERVAL).contains(&every).then_some(()).ok_or_else(refusal)
}

/// When a scheduled image is next checked. It follows from what is stored, so a restart changes nothing.
///
/// Up to a tenth of the interval is taken off, by chance, so that images that began together drift apart.
pub fn next_check(name: &Name, every: Duration, last: Option<&Attempt>) -> SystemTime {
    let now = SystemTime::now();
    // A record from the future means that the clock was set back. A build that its daemon did not finish is still due.
    let counts = |last: &&Attempt| last.time <= now && last.outcome != Outcome::Interrupted;
    let Some(last) = last.filter(counts) else { return SystemTime::UNIX_EPOCH };
    let chance = blake3::hash(format!("{name} {:?}", last.time).as_bytes()).as_bytes()[0];
    let interval = every.min(MAX_INTERVAL) * (1 << last.failures.saturating_sub(1).min(MAX_DOUBLINGS));
    last.time + interval - interval / 2550 * chance.into()
}

impl Images {
    /// What builds of `name` remember.
    pub fn upkeep(&self, name: &Name) -> Result<Upkeep> {
        Ok(self.catalog.upkeep(name)?)
    }

    /// The schedules that [`Self::schedule`] has made.
    pub fn schedules(&self) -> Vec<(Name, Schedule)> {
        self.catalog
            .upkeeps()
            .into_iter()
            .filter_map(|(name, record)| Some((name, record.ok()?.schedule?)))
            .collect()
    }

    /// Has an image checked `every` so often, with these settings. Its repository and recipe must be readable now.
    pub async fn schedule(
        &self,
        request: BuildRequest,
        every: Duration,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<(Name, Schedule)> {
        check_interval(every)?;
        // No credential is stored, so the check is made without those in the URL too.
        let request = BuildRequest { source: request.source.without_credentials(), ..request };
        self.open_project(&request, settings, report).await?;
        let name = self.name_for(&request)?;
        let schedule = self.keep_schedule(&name, request, every, Some(settings)).await?;
        Ok((name, schedule))
    }

    /// Stores a schedule without trying its repository. With no `settings`, its builds have those of the last.
    pub async fn keep_schedule(
        &self,
        name: &Name,
        BuildRequest { source, reference, recipe, .. }: BuildRequest,
        every: Duration,
        settings: Option<&Settings>,
    ) -> Result<Schedule> {
        check_interval(every)?;
        let schedule = Schedule { source: source.without_credentials(), reference, recipe, every };
        let kept = Some(schedule.clone());
        let context = settings.map(|settings| settings.context.clone());
        let change = move |record: &mut Upkeep| {
            // Whoever schedules it anew has seen to its failures.
            record.last.iter_mut().for_each(|last| last.failures = 0);
            record.schedule = kept;
            if let Some(context) = context {
                record.context = context;
            }
        };
        self.catalog.change_upkeep(name, change).await?;
        Ok(schedule)
    }

    /// The image stays, and so does a build that has begun.
    pub async fn unschedule(&self, name: &Name) -> Result<()> {
        self.upkeep(name)?.schedule.ok_or_else(|| Error::NotScheduled(name.clone()))?;
        Ok(self.catalog.change_upkeep(name, |record| record.schedule = None).await?)
    }

    /// Renews an image as its `schedule` says or, with none, as its latest generation was asked for. Returns how that
    /// ended, which is also recorded unless the image is on hold. `settings` may be the reason why there are none.
    pub async fn refresh(
        &self,
        name: &Name,
        schedule: Option<Schedule>,
        settings: Result<&Settings, String>,
        report: &Reporter,
    ) -> Result<Attempt> {
        let asked = SystemTime::now();
        let lock = self.lock(name, report).await?;
        let last = self.upkeep(name)?.last;
        // One that failed while this waited for it would only fail again, and one that was cancelled is not wanted.
        let settles_it = |last: &&Attempt| {
            last.time > asked && matches!(last.outcome, Outcome::Failed | Outcome::Cancelled)
        };
        if let Some(last) = last.as_ref().filter(settles_it) {
            return Ok(last.clone());
        }
        let image = self.catalog.find_image(name)?;
        // Nothing is tried, so the record goes on saying how the last build ended.
        if image.as_ref().is_some_and(|image| image.held.is_some()) {
            let fresh = last.and_then(|last| last.fresh);
            return Ok(Attempt { time: asked, outcome: Outcome::Held, error: None, failures: 0, fresh });
        } else if schedule.is_none() {
            self.get(name)?;
        }
        let request = self.request_of(name, schedule)?;
        let tracked = self.track(name, Arc::clone(&lock), &request, None, report).await?;
        let failure = match settings {
            Err(problem) => self.finish(tracked, End::Unfinished(&Error::Setting(problem)), None).await.err(),
            Ok(settings) => {
                // Only an operator can have scheduled a name that has no image yet.
                let builder = if image.is_none() { Builder::Operator } else { settings.builder.clone() };
                let settings = &Settings { builder, ..settings.clone() };
                let open = async {
                    self.name_for(&request)?;
                    self.open_for(&tracked, &request, BuildTerms::default(), settings).await
                };
                match open.await {
                    Ok(project) => self.renew(tracked, Ok(&project), Occasion::Refresh, settings).await.err(),
                    Err(error) => self.renew(tracked, Err(error), Occasion::Refresh, settings).await.err(),
                }
            }
        };
        // A full disk may have kept even the failure from being recorded.
        let recorded = self.upkeep(name)?.last.filter(|last| last.time >= asked);
        recorded.ok_or_else(|| failure.unwrap_or(Error::Moved))
    }

    /// Each name whose every build has failed or been cut short, with what its latest asked for and how that ended.
    pub fn failed_first_builds(&self) -> Vec<(Name, BuildRequest, Attempt)> {
        let without_image = self
            .catalog
            .upkeeps()
            .into_iter()
            .filter(|(name, _)| matches!(self.catalog.find(name), Ok(None)));
        let failed = |(name, record): (Name, Result<Upkeep, _>)| {
            let last = record.ok()?.last.filter(|last| last.outcome.is_unfinished())?;
            let request = self.request_of(&name, None).ok()?;
            Some((name, request, last))
        };
        without_image.filter_map(failed).collect()
    }

    /// Forgets one of [`Self::failed_first_builds`], with its schedule.
    pub async fn forget_failed(&self, name: &Name) -> Result<()> {
        let _lock = self.lock(name, &Reporter::new(drop)).await?;
        if self.failed_first_builds().iter().all(|(failed, ..)| failed != name) {
            return Err(rewarm_records::Error::UnknownImage(name.clone().into()).into());
        }
        self.forget_builds(name).await
    }

    /// Forgets what is left of first builds that ended long ago, unless their names are `wanted`. One that failed loses
    /// only its stages, and stays listed until someone has seen to it.
    pub async fn forget_orphans(&self, wanted: impl Fn(&Name) -> bool) -> Result<()> {
        for (name, record) in self.catalog.upkeeps() {
            let Ok(record) = record else { continue };
            let times =
                record.stages().map(|stage| stage.created).chain(record.last.as_ref().map(|last| last.time));
            let is_old = times.max().is_none_or(|time| time.elapsed().is_ok_and(|age| age > ORPHAN_LIFE));
            if !is_old || record.running.is_some() || wanted(&name) || self.catalog.find(&name)?.is_some() {
                continue;
            }
            let has_failed = record.last.as_ref().is_some_and(|last| last.outcome == Outcome::Failed);
            if !has_failed || record.source.is_none() {
                self.forget_builds(&name).await?;
            } else if record.stages().next().is_some() {
                let drop_stages = |record: &mut Upkeep| {
                    record.base = None;
                    record.setup = None;
                };
                self.catalog.change_upkeep(&name, drop_stages).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_come_a_little_early_by_chance_and_ever_later_after_failures() {
        let (every, time) = (Duration::from_mins(30), SystemTime::UNIX_EPOCH + Duration::from_hours(1));
        let wait = |name: &str, failures| {
            let last = Attempt { time, outcome: Outcome::Failed, error: None, failures, fresh: None };
            next_check(&name.parse().unwrap(), every, Some(&last)).duration_since(time).unwrap()
        };
        for (failures, factor) in [(0, 1), (1, 1), (2, 2), (3, 4), (5, 16), (u32::MAX, 16)] {
            assert!(
                (every * factor * 9 / 10..=every * factor).contains(&wait("app", failures)),
                "{failures}"
            );
        }
        let waits: std::collections::HashSet<_> =
            (0..30).map(|index| wait(&format!("app{index}"), 0)).collect();
        assert!(waits.len() > 20);
    }

    #[tokio::test]
    async fn no_more_slots_are_given_than_the_limit() {
        let (slots, limit) = (BuildSlots::default(), NonZero::new(2).unwrap());
        let (first, _second) = (slots.take(limit, || {}).await, slots.take(limit, || {}).await);
        let mut third = std::pin::pin!(slots.take(limit, || {}));
        assert!(futures_util::FutureExt::now_or_never(&mut third).is_none());
        drop(first);
        third.await;
    }
}
