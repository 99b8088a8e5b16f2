//! Keeping images fresh: the schedules, one pass over all images, and collecting what that drops.

use std::collections::{BTreeMap, HashMap};

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rewarm_images::{BuildRequest, Reporter, Settings, next_check};
use rewarm_records::{Name, Schedule};

use crate::api::{Asker, AttemptOutcome, Context, Duty, EngineChoice, Refresh, Refreshed, ScheduleInfo};
use crate::state::State;
use crate::{Code, Failure};

const TICK: Duration = Duration::from_secs(1);

/// How many images are fetched and compared at once. `[images] max_builds` bounds those that go on to build.
const CHECKS_AT_ONCE: usize = 16;

/// For an image whose failure could not even be recorded, which leaves it due.
const UNRECORDED_RETRY_INTERVAL: Duration = Duration::from_mins(1);

/// A collection reads every tree in the store, so one serves for many builds.
const COLLECTION_INTERVAL: Duration = Duration::from_mins(30);

const HEAD_START: Duration = Duration::from_secs(3);

enum Check {
    /// With why it failed, if it did.
    Made(Option<String>),
    /// To another host.
    Left,
}

impl State {
    /// Those in the settings file win over those that commands made.
    pub(crate) fn schedules(
        &self,
        config: Option<&std::path::Path>,
    ) -> Result<BTreeMap<Name, Schedule>, Failure> {
        let images = self.runtime.images();
        let mut schedules = BTreeMap::from_iter(images.schedules()?);
        for (name, schedule) in self.config(config)?.schedules {
            let Schedule { source, reference, recipe, .. } = schedule.clone();
            let request = BuildRequest { source, name: name.clone(), reference, recipe };
            // If its name is taken, its refresh says so.
            let name = match name.map_or_else(|| images.name_for(&request), Ok) {
                // Its refresh fails for the same reason, and the others go on.
                Err(rewarm_images::Error::Catalog(rewarm_records::Error::Record { .. })) => {
                    request.source.default_name().parse()?
                }
                name => name?,
            };
            schedules.insert(name, schedule);
        }
        Ok(schedules)
    }

    pub(crate) fn describe_schedule(&self, name: Name, schedule: &Schedule) -> Result<ScheduleInfo, Failure> {
        let (last, every) = (self.runtime.images().upkeep(&name)?.last, schedule.every);
        let next = next_check(&name, every, last.as_ref()).max(SystemTime::now());
        Ok(ScheduleInfo { name, source: schedule.source.to_string(), every, next, last })
    }

    /// One pass, and then a collection. It goes on past a failure.
    pub(crate) async fn refresh(
        &self,
        request: Refresh,
        report: &Reporter,
    ) -> Result<Vec<Refreshed>, Failure> {
        let results = self.refresh_each(request, report).await?;
        if let Err(error) = self.collect_dropped().await {
            report.note(format!("cannot collect the dropped generations: {error}"));
        }
        Ok(results)
    }

    pub(crate) async fn refresh_each(
        &self,
        Refresh { context, mut names }: Refresh,
        report: &Reporter,
    ) -> Result<Vec<Refreshed>, Failure> {
        let (images, schedules) = (self.runtime.images(), self.schedules(context.config.as_deref())?);
        for name in names.iter().filter(|name| !schedules.contains_key(name)) {
            images.get(name)?;
        }
        if names.is_empty() {
            names = images.names()?.into_iter().chain(schedules.keys().cloned()).collect();
        }
        names.sort();
        names.dedup();
        let work: Vec<_> = (names.into_iter())
            .map(|name| self.refresh_one(schedules.get(&name).cloned(), report.about(&name), name, &context))
            .collect();
        let mut results: Vec<_> =
            futures_util::stream::iter(work).buffer_unordered(CHECKS_AT_ONCE).collect().await;
        results.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(results)
    }

    async fn refresh_one(
        &self,
        schedule: Option<Schedule>,
        report: Reporter,
        name: Name,
        caller: &Context,
    ) -> Refreshed {
        let (images, settings) = (self.runtime.images(), self.settings_of(&name, caller).await);
        let (outcome, error) =
            match images.refresh(&name, schedule, settings.as_ref().map_err(for_the_record), &report).await {
                Ok(attempt) => (attempt.outcome, attempt.error),
                Err(error) => (AttemptOutcome::Failed, Some(error.to_string())),
            };
        let generation = images.get(&name).ok().and_then(|image| Some(image.generation(None).ok()?.number));
        Refreshed { name, generation, outcome, error }
    }

    /// In a fleet every host finds an image due, and one checks it.
    async fn check_if_due(
        &self,
        name: &Name,
        schedule: Schedule,
        caller: &Context,
    ) -> Result<Check, Failure> {
        let mut _claim = None;
        if let Some(member) = &self.member {
            let images = self.runtime.images();
            let latest = images.get(name).ok().and_then(|mut image| image.generations.pop());
            if let Some(latest) = &latest {
                if self.defers(&latest.snapshot).await? {
                    return Ok(Check::Left);
                } else if !self
                    .options
                    .data_dir
                    .join(format!("logs/images/{name}/{}.log", latest.number))
                    .exists()
                {
                    // Its last builder has its stages and its packs, and so sends the least.
                    tokio::time::sleep(HEAD_START).await;
                }
            }
            _claim = match member.fleet.claim(&format!("schedule {name}")).await {
                Err(rewarm_fleet::Error::Elsewhere { .. }) => return Ok(Check::Left),
                claim => Some(claim?),
            };
            let upkeep = self.runtime.catalog().latest_upkeep(name).await?;
            if next_check(name, schedule.every, upkeep.last.as_ref()) > SystemTime::now()
                || self.duty() != Duty::Ready
            {
                return Ok(Check::Left);
            }
        }
        Ok(Check::Made(
            self.refresh_one(Some(schedule), Reporter::new(drop), name.clone(), caller).await.error,
        ))
    }

    /// Those of whoever last built or scheduled the image, since cron has no environment to speak of.
    async fn settings_of(&self, name: &Name, caller: &Context) -> Result<Settings, Failure> {
        let images = self.runtime.images();
        let own = serde_json::from_value(images.upkeep(name)?.context)
            .map_or_else(|_| caller.clone(), |kept| self.localized(kept));
        let mut context = Context {
            engine: if caller.engine == EngineChoice::Auto { own.engine } else { caller.engine },
            config: caller.config.clone().or(own.config),
            credentials: caller.credentials.clone(),
            asker: Asker::Nobody,
            ..own
        };
        if let Some(latest) = images.get(name).ok().and_then(|mut image| image.generations.pop()) {
            context = self.keeping_engine(context, latest.snapshot.platform.engine()).await;
        }
        self.settings(context, &Reporter::new(drop)).await
    }

    /// Returns whether there was anything to do.
    async fn collect_dropped(&self) -> Result<bool, Failure> {
        if !self.runtime.images().take_garbage() {
            // One that another task has begun may be for the generations that this one dropped.
            drop(self.collecting.lock().await);
            return Ok(false);
        }
        self.collect().await.map(|()| true)
    }
}

/// Members can read an image's record, and a mistake in the settings is quoted with its line.
fn for_the_record(failure: &Failure) -> String {
    if failure.code != Code::BadConfig {
        return failure.to_string();
    }
    tracing::warn!("{failure}");
    "its settings have a mistake, which the daemon's log shows".to_owned()
}

/// It never returns. Builds that it has begun end with the daemon, and are due again in the next.
pub(crate) async fn follow_schedules(state: &State) {
    let caller = Context { engine: EngineChoice::Auto, config: None, ..state.options.context.clone() };
    // A name with no time is being refreshed.
    let (mut running, mut barred) = (FuturesUnordered::new(), HashMap::<Name, Option<Instant>>::new());
    loop {
        tokio::select! {
            () = tokio::time::sleep(TICK) => {}
            Some((began, name, check)) = running.next() => {
                let pause = match check {
                    Ok(Check::Made(error)) => {
                        error.inspect(|error| tracing::warn!("cannot refresh {name}: {error}"));
                        let last = state.runtime.images().upkeep(&name).ok().and_then(|record| record.last);
                        if last.is_some_and(|last| last.time >= began) { Duration::ZERO } else { UNRECORDED_RETRY_INTERVAL }
                    }
                    // The heartbeat reports an outage.
                    Ok(Check::Left) | Err(_) => TICK,
                };
                barred.insert(name, Some(Instant::now() + pause));
            }
        }
        barred.retain(|_, until| until.is_none_or(|until| until > Instant::now()));
        // With no good settings at all, that is recorded with each image that a command scheduled.
        let schedules =
            state.schedules(None).or_else(|_| state.runtime.images().schedules().map(BTreeMap::from_iter));
        let schedules = schedules.unwrap_or_default();
        state.has_schedules.store(!schedules.is_empty(), Ordering::SeqCst);
        let mut due = Vec::new();
        for (name, schedule) in schedules.into_iter().filter(|(name, _)| !barred.contains_key(name)) {
            let last = state.runtime.images().upkeep(&name).ok().and_then(|record| record.last);
            due.push((next_check(&name, schedule.every, last.as_ref()), name, schedule));
        }
        let now = SystemTime::now();
        due.retain(|(time, ..)| *time <= now && state.duty() == Duty::Ready);
        due.sort_by_key(|(time, ..)| *time);
        for (_, name, schedule) in due.into_iter().take(CHECKS_AT_ONCE - running.len()) {
            barred.insert(name.clone(), None);
            let caller = &caller;
            running
                .push(async move { (now, name.clone(), state.check_if_due(&name, schedule, caller).await) });
        }
    }
}

/// It never returns.
pub(crate) async fn keep_collecting(state: &State) {
    loop {
        let collected = state.collect_dropped().await;
        let collected =
            collected.inspect_err(|error| tracing::warn!("cannot collect the dropped generations: {error}"));
        tokio::time::sleep(if matches!(collected, Ok(false)) { TICK * 10 } else { COLLECTION_INTERVAL })
            .await;
    }
}
