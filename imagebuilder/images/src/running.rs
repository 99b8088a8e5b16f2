//! Builds that are under way: showing them to every host, cancelling them, and recording how each one ended.
//!
//! A build holds its name's lock, and marks itself as `running` in the name's upkeep. One write replaces that mark with
//! the build's outcome, after its log is in place. So whoever gets the lock and finds a mark has found a build that was
//! cut short, and [settles](Images::settle_abandoned) it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use rewarm_fleet::{Catalog, Holder, NameLock};
use rewarm_machine::lock;
use rewarm_records::{Change, Unit, Upkeep};
use rewarm_types::image::{Attempt, BuildPhase, BuildRequest, Outcome, Running};
use rewarm_types::{Name, User};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::logs::{LiveLog, LogFollower};
use crate::{Error, Images, Reporter, Result, Settings};

/// This process's builds. One that was dropped stays until it is settled, or its name is built again.
#[derive(Default)]
pub(crate) struct LocalBuilds(Mutex<HashMap<Name, LocalBuild>>);

#[derive(Clone)]
struct LocalBuild {
    started: SystemTime,
    log: LiveLog,
    cancel: CancellationToken,
    ended: CancellationToken,
}

/// A build that has begun. Dropping it cancels the build.
pub struct Tracked {
    /// Its image.
    pub name: Name,
    /// What everyone is shown of it.
    pub running: Running,
    pub(crate) lock: Arc<NameLock>,
    /// Reports to its caller and to its log.
    pub(crate) report: Reporter,
    local: LocalBuild,
    catalog: Arc<Catalog>,
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.local.ended.cancel();
        self.catalog.fleet().records().announce(Change::Names);
    }
}

impl Tracked {
    /// Gives `work` up if the build is cancelled.
    pub(crate) async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.local.cancel.run_until_cancelled(work).await.unwrap_or(Err(Error::Cancelled))
    }

    /// Says that the check has found something to build.
    pub(crate) async fn begin_building(&self) -> Result<()> {
        let running = Running { phase: BuildPhase::Building, ..self.running.clone() };
        Ok(self.catalog.change_upkeep(&self.name, |record| record.running = Some(running)).await?)
    }
}

/// How a build ended.
#[derive(Clone, Copy)]
pub(crate) enum End<'a> {
    /// With this generation.
    Built(u32),
    Unchanged,
    Unfinished(&'a Error),
}

impl Images {
    /// The build of `name` that is under way, on any host.
    pub fn running(&self, name: &Name) -> Option<Running> {
        let marked = self.catalog.upkeep(name).ok()?.running;
        marked.filter(|running| running.host != self.fleet().host() || self.is_building_here(name))
    }

    /// Every build that is under way.
    pub fn all_running(&self) -> Vec<(Name, Running)> {
        self.marked_as_running()
            .filter_map(|(name, _)| self.running(&name).map(|running| (name, running)))
            .collect()
    }

    fn marked_as_running(&self) -> impl Iterator<Item = (Name, Running)> + use<> {
        self.catalog.upkeeps().into_iter().filter_map(|(name, record)| Some((name, record.ok()?.running?)))
    }

    pub(crate) fn is_building_here(&self, name: &Name) -> bool {
        self.local_build(name).is_some()
    }

    fn local_build(&self, name: &Name) -> Option<LocalBuild> {
        lock(&self.local_builds.0).get(name).filter(|build| !build.ended.is_cancelled()).cloned()
    }

    /// Follows the log of the build of `name` that this host is making.
    pub fn follow(&self, name: &Name) -> Option<LogFollower> {
        self.local_build(name).map(|build| build.log.follow(build.ended))
    }

    /// Ends the build of `name` that this host is making, unless it is publishing its generation already.
    pub fn cancel(&self, name: &Name) -> Result<()> {
        self.local_build(name).ok_or_else(|| Error::NotBuilding(name.clone()))?.cancel.cancel();
        Ok(())
    }

    /// Waits until the end of `build` is recorded. Returns the name's latest attempt then.
    pub async fn wait_for_end(&self, name: &Name, build: &Running) -> Result<Option<Attempt>> {
        let mut changes = self.records().subscribe();
        loop {
            let Upkeep { running, last, .. } = self.upkeep(name)?;
            if running.is_none_or(|running| running.started != build.started) {
                return Ok(last);
            }
            changes.wait_for(|change| *change == Change::Names).await;
        }
    }

    /// Begins a build of `request`, for [`Self::carry_out`]. It fails if the image has a build under way.
    pub async fn begin(&self, request: &BuildRequest, settings: &Settings) -> Result<Tracked> {
        let report = Reporter::new(drop);
        let wanted = self.name_as_built_by(&settings.builder, request)?;
        let mut changes = self.records().subscribe();
        let another_begins = async {
            while self.running(&wanted).is_none() {
                changes.wait_for(|change| *change == Change::Names).await;
            }
        };
        let (name, lock) = tokio::select! {
            biased;
            () = another_begins => return Err(Error::Building(wanted.clone())),
            claimed = self.claim(request, settings, &report) => claimed?,
        };
        self.track(&name, lock, request, settings.builder.member(), &report).await
    }

    /// Opens the log of a build that has its name's lock, and marks the build as running.
    pub(crate) async fn track(
        &self,
        name: &Name,
        name_lock: Arc<NameLock>,
        request: &BuildRequest,
        user: Option<User>,
        report: &Reporter,
    ) -> Result<Tracked> {
        self.settle(name).await?;
        self.drop_running_log(name).await;
        let started = SystemTime::now();
        let local = LocalBuild {
            started,
            log: self.open_running_log(name).await?,
            cancel: CancellationToken::new(),
            ended: CancellationToken::new(),
        };
        lock(&self.local_builds.0).insert(name.clone(), local.clone());
        let running = Running { started, phase: BuildPhase::Checking, user, host: self.fleet().host() };
        let tracked = Tracked {
            name: name.clone(),
            running: running.clone(),
            lock: name_lock,
            report: report.logging_to(local.log.clone()),
            local,
            catalog: Arc::clone(&self.catalog),
        };
        let first = matches!(self.catalog.find(name), Ok(None)).then(|| request.clone());
        let mark = move |record: &mut Upkeep| {
            record.running = Some(running);
            if let Some(first) = first {
                record.source = Some(first.source.without_credentials());
                record.reference = first.reference;
                record.recipe = first.recipe;
            }
        };
        self.catalog.change_upkeep(name, mark).await?;
        Ok(tracked)
    }

    /// Records how a build ended. `settings` are kept for later builds, if they worked or there are no others.
    pub(crate) async fn finish(
        &self,
        tracked: Tracked,
        end: End<'_>,
        settings: Option<&Settings>,
    ) -> Result<()> {
        self.close_log(&tracked.name, &tracked.local.log, end).await;
        self.record(&tracked.name, end, settings).await?;
        lock(&self.local_builds.0).remove(&tracked.name);
        Ok(())
    }

    /// Ends a build as if it had never begun.
    pub(crate) async fn discard(&self, tracked: Tracked) -> Result<()> {
        self.drop_running_log(&tracked.name).await;
        self.catalog.change_upkeep(&tracked.name, |record| record.running = None).await?;
        lock(&self.local_builds.0).remove(&tracked.name);
        Ok(())
    }

    async fn close_log(&self, name: &Name, log: &LiveLog, end: End<'_>) {
        match end {
            End::Built(generation) => self.keep_running_log(name, Some(generation)).await,
            End::Unchanged => {
                log.append(b"==> Nothing has changed\n");
                self.drop_running_log(name).await;
            }
            End::Unfinished(error) => {
                log.append(format!("error: {error}\n").as_bytes());
                self.keep_running_log(name, None).await;
            }
        }
    }

    async fn record(&self, name: &Name, end: End<'_>, settings: Option<&Settings>) -> Result<()> {
        let time = SystemTime::now();
        let outcome = match end {
            End::Built(_) => Outcome::Built,
            End::Unchanged => Outcome::Unchanged,
            End::Unfinished(Error::Cancelled) => Outcome::Cancelled,
            End::Unfinished(Error::Interrupted) => Outcome::Interrupted,
            End::Unfinished(_) => Outcome::Failed,
        };
        let error = if let End::Unfinished(error) = end { Some(error.to_string()) } else { None };
        let context = settings.map(|settings| settings.context.clone());
        let change = move |record: &mut Upkeep| {
            let mut failures = record.last.as_ref().map_or(0, |last| last.failures);
            let mut fresh = record.last.as_ref().and_then(|last| last.fresh);
            if outcome == Outcome::Failed {
                failures = failures.saturating_add(1);
            } else if !outcome.is_unfinished() {
                failures = 0;
                fresh = Some(time);
            }
            record.running = None;
            record.last = Some(Attempt { time, outcome, error, failures, fresh });
            if let Some(context) = context.filter(|_| !outcome.is_unfinished() || record.context.is_null()) {
                record.context = context;
            }
        };
        Ok(self.catalog.change_upkeep(name, change).await?)
    }

    /// Records the end of each build that was dropped, or whose daemon or host has gone. Returns false if a name's lock
    /// was taken, so that it is to be called again.
    pub async fn settle_abandoned(&self) -> Result<bool> {
        let mut is_done = true;
        for (name, _) in self.marked_as_running() {
            let unit = Unit::Name(name.clone());
            if self.is_building_here(&name) || matches!(self.fleet().holder(&unit).await?, Holder::Live(_)) {
                continue;
            }
            let is_taken = Notify::new();
            let name_lock = tokio::select! {
                name_lock = self.catalog.lock(&name, || is_taken.notify_one()) => Some(name_lock?),
                () = is_taken.notified() => None,
            };
            match name_lock {
                Some(_held) => self.settle(&name).await?,
                None => is_done = false,
            }
        }
        Ok(is_done)
    }

    /// Records the end of a build that has left its mark behind. The caller has the name's lock.
    async fn settle(&self, name: &Name) -> Result<()> {
        let Some(running) = self.upkeep(name)?.running else { return Ok(()) };
        let was_dropped =
            lock(&self.local_builds.0).remove(name).is_some_and(|build| build.started == running.started);
        let cause = if was_dropped { Error::Cancelled } else { Error::Interrupted };
        // It may have got as far as publishing.
        let latest =
            self.catalog.find_image(name).ok().flatten().and_then(|mut image| image.generations.pop());
        let published = latest.filter(|latest| latest.created >= running.started).map(|latest| latest.number);
        let end = published.map_or(End::Unfinished(&cause), End::Built);
        let has_log = match published {
            Some(generation) => self.records().build_log(name, Some(generation)).await?.is_some(),
            None => false,
        };
        if !has_log {
            if running.host != self.fleet().host() {
                self.drop_running_log(name).await;
            }
            self.close_log(name, &self.open_running_log(name).await?, end).await;
        }
        self.record(name, end, None).await
    }
}
