//! Keeping images fresh: the schedules, one pass over all images, and collecting what that drops.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rewarm_api::{
    Asker, AttemptOutcome, Code, Context, EngineChoice, HostState, Refresh, Refreshed, ScheduleInfo,
};
use rewarm_images::{Reporter, Settings, next_check};
use rewarm_records::{Change, Schedule, Unit};
use rewarm_types::Name;
use rewarm_types::image::BuildRequest;

use crate::settings::config::Config;
use crate::state::State;
use crate::{Error, Result};

/// How soon a check is looked at again that was left to another host.
const LEFT_INTERVAL: Duration = Duration::from_secs(1);
/// No timer is longer, since the date may jump.
const MAX_WAIT: Duration = Duration::from_mins(1);

/// How many images are fetched and compared at once. `[images] max_builds` bounds those that go on to build.
const CHECKS_AT_ONCE: usize = 16;

/// How soon an image is checked again if even its failure could not be recorded, which leaves it due.
const UNRECORDED_RETRY_INTERVAL: Duration = Duration::from_mins(1);

/// How long the other hosts leave a check to the one that built the last generation.
const HEAD_START: Duration = Duration::from_secs(3);

/// How long the command that found an image behind has the host to itself.
const FOLLOW_DELAY: Duration = Duration::from_secs(20);

enum Check {
    /// With why it failed, if it did.
    Made(Option<String>),
    /// To another host.
    Left,
}

impl State {
    /// All schedules. One in the settings file wins over one that a command made.
    pub(crate) fn schedules(&self, config: &Config) -> Result<BTreeMap<Name, Schedule>> {
        let images = self.runtime.images();
        let mut schedules = BTreeMap::from_iter(images.schedules());
        for (name, schedule) in config.schedules.clone() {
            let Schedule { source, reference, recipe, .. } = schedule.clone();
            let request = BuildRequest { source, name: name.clone(), reference, recipe };
            // If its name is taken, its refresh says so.
            let name = match name.map_or_else(|| images.name_for(&request), Ok) {
                // Its refresh fails for the same reason, and the others go on.
                Err(rewarm_images::Error::Records(rewarm_records::Error::Record { .. })) => {
                    request.source.default_name().parse()?
                }
                name => name?,
            };
            schedules.insert(name, schedule);
        }
        Ok(schedules)
    }

    pub(crate) fn describe_schedule(&self, name: Name, schedule: &Schedule) -> Result<ScheduleInfo> {
        let upkeep = self.runtime.images().upkeep(&name)?;
        let is_configured = upkeep.schedule.as_ref() != Some(schedule);
        let last = upkeep.last;
        let every = schedule.every;
        let next = next_check(&name, every, last.as_ref()).max(SystemTime::now());
        Ok(ScheduleInfo { name, source: schedule.source.to_string(), every, next, last, is_configured })
    }

    /// One pass, and then a collection. It goes on past a failure.
    pub(crate) async fn refresh(&self, request: Refresh, report: &Reporter) -> Result<Vec<Refreshed>> {
        let results = self.refresh_each(request, report).await?;
        if let Err(error) = self.collect_dropped().await {
            report.note(format!("cannot collect the dropped generations: {error}"));
        }
        Ok(results)
    }

    /// Brings each of these images up to date, or all if none is named.
    pub async fn refresh_each(
        &self,
        Refresh { context, mut names }: Refresh,
        report: &Reporter,
    ) -> Result<Vec<Refreshed>> {
        let images = self.runtime.images();
        let schedules = self.schedules(&*self.config_for(context.config.as_deref()).await?)?;
        for name in names.iter().filter(|name| !schedules.contains_key(name)) {
            images.get(name)?;
        }
        if names.is_empty() {
            names = images.names().into_iter().chain(schedules.keys().cloned()).collect();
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
        let images = self.runtime.images();
        let settings = self.settings_of(&name, caller).await;
        let (outcome, error) =
            match images.refresh(&name, schedule, settings.as_ref().map_err(for_the_record), &report).await {
                Ok(attempt) => (attempt.outcome, attempt.error),
                Err(error) => (AttemptOutcome::Failed, Some(error.to_string())),
            };
        let generation = images.get(&name).ok().and_then(|image| Some(image.generation(None).ok()?.number));
        Refreshed { name, generation, outcome, error }
    }

    /// Checks an image if it is due. In a fleet every host finds it due, and only one checks it.
    async fn check_if_due(&self, name: &Name, schedule: Schedule, caller: &Context) -> Result<Check> {
        let images = self.runtime.images();
        if let Some(latest) = images.get(name).ok().and_then(|mut image| image.generations.pop())
            && self.peering.is_some()
        {
            if self.defers(&latest.snapshot).await? {
                return Ok(Check::Left);
            } else if !images.has_built(name, latest.number).await {
                // Its last builder has its stages and its packs, and so sends the least.
                tokio::time::sleep(HEAD_START).await;
            }
        }
        let _claim = match self.runtime.fleet().claim(&Unit::Schedule(name.clone())).await {
            Err(rewarm_fleet::Error::Elsewhere { .. }) => return Ok(Check::Left),
            claim => claim?,
        };
        self.runtime.catalog().catch_up_on_upkeep(name).await?;
        // One whose upkeep cannot be read is due, and its check says so.
        let last = images.upkeep(name).ok().and_then(|upkeep| upkeep.last);
        if next_check(name, schedule.every, last.as_ref()) > SystemTime::now()
            || self.host_state() != HostState::Ready
        {
            return Ok(Check::Left);
        }
        Ok(Check::Made(
            self.refresh_one(Some(schedule), Reporter::new(drop), name.clone(), caller).await.error,
        ))
    }

    /// The settings of whoever last built or scheduled the image, since cron has no environment to speak of.
    pub(crate) async fn settings_of(&self, name: &Name, caller: &Context) -> Result<Settings> {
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
            context = self.keeping_engine(context, latest.snapshot.engine()).await;
        }
        self.settings(context, &Reporter::new(drop)).await
    }
}

/// Members can read an image's record, and a mistake in the settings is quoted with its line.
fn for_the_record(failure: &Error) -> String {
    if failure.code != Code::BadConfig {
        return failure.to_string();
    }
    tracing::warn!("{failure}");
    "its settings have a mistake, which the daemon's log shows".to_owned()
}

/// Rebuilds images as they fall due, for ever. A build that is under way ends with the daemon, and is due again in the
/// next.
pub(crate) async fn follow_schedules(state: &State) {
    let caller = Context { engine: EngineChoice::Auto, config: None, ..state.options.context.clone() };
    // A name with no time is being refreshed.
    let (mut running, mut barred) = (FuturesUnordered::new(), HashMap::<Name, Option<Instant>>::new());
    let mut changes = state.records.subscribe();
    let mut wait = Duration::ZERO;
    loop {
        tokio::select! {
            () = tokio::time::sleep(wait) => {}
            () = changes.wait_for(|change| matches!(change, Change::Names | Change::Settings | Change::Hosts)) => {}
            Some((began, name, check)) = running.next() => {
                let pause = match check {
                    Ok(Check::Made(error)) => {
                        error.inspect(|error| tracing::warn!("cannot refresh {name}: {error}"));
                        let last = state.runtime.images().upkeep(&name).ok().and_then(|record| record.last);
                        if last.is_some_and(|last| last.time >= began) { Duration::ZERO } else { UNRECORDED_RETRY_INTERVAL }
                    }
                    // The heartbeat reports an outage.
                    Ok(Check::Left) | Err(_) => LEFT_INTERVAL,
                };
                barred.insert(name, Some(Instant::now() + pause));
            }
        }
        barred.retain(|_, until| until.is_none_or(|until| until > Instant::now()));
        // With no good settings at all, that is recorded with each image that a command scheduled.
        let schedules = state.config().and_then(|config| state.schedules(&config));
        let schedules = schedules.unwrap_or_else(|_| BTreeMap::from_iter(state.runtime.images().schedules()));
        state.life.has_schedules.store(!schedules.is_empty(), Ordering::SeqCst);
        let mut due = Vec::new();
        let images = state.runtime.images();
        for (name, schedule) in schedules.into_iter().filter(|(name, _)| !barred.contains_key(name)) {
            // A release and the end of a build each wake this loop.
            if images.get(&name).is_ok_and(|image| image.held.is_some()) || images.running(&name).is_some() {
                continue;
            }
            let last = images.upkeep(&name).ok().and_then(|record| record.last);
            due.push((next_check(&name, schedule.every, last.as_ref()), name, schedule));
        }
        let now = SystemTime::now();
        let to_checks = due.iter().filter_map(|(time, ..)| time.duration_since(now).ok());
        let to_retries =
            barred.values().flatten().map(|until| until.saturating_duration_since(Instant::now()));
        wait = to_checks.chain(to_retries).fold(MAX_WAIT, Duration::min);
        due.retain(|(time, ..)| *time <= now && state.host_state() == HostState::Ready);
        due.sort_by_key(|(time, ..)| *time);
        for (_, name, schedule) in due.into_iter().take(CHECKS_AT_ONCE - running.len()) {
            barred.insert(name.clone(), None);
            let caller = &caller;
            running
                .push(async move { (now, name.clone(), state.check_if_due(&name, schedule, caller).await) });
        }
    }
}

/// Records the end of each build that was cut short, for ever: by its caller's leaving, a crash, or the loss of a host.
pub(crate) async fn settle_builds(state: &State) {
    let mut changes = state.records.subscribe();
    // The builds that this daemon's stop ends are for the next daemon, which records them as interrupted.
    while !state.stopping.is_cancelled() {
        if state.runtime.images().settle_abandoned().await.unwrap_or(false) {
            let may_end_one = |change: &Change| {
                matches!(change, Change::Names | Change::HostLost | Change::Claim(Unit::Name(_)))
            };
            changes.wait_for(may_end_one).await;
        } else {
            tokio::time::sleep(LEFT_INTERVAL).await;
        }
    }
}

/// Rebuilds the images of paths that restores have found behind their commits, for ever.
pub(crate) async fn follow_paths(state: &State) {
    let caller = Context { engine: EngineChoice::Auto, config: None, ..state.options.context.clone() };
    let images = state.runtime.images();
    loop {
        images.wait_for_behind().await;
        state.life.follows_path.store(true, Ordering::SeqCst);
        tokio::time::sleep(FOLLOW_DELAY).await;
        for name in images.take_behind() {
            if let Some(error) =
                state.refresh_one(None, Reporter::new(drop), name.clone(), &caller).await.error
            {
                tracing::warn!("cannot refresh {name}: {error}");
            }
        }
        state.life.follows_path.store(false, Ordering::SeqCst);
    }
}
