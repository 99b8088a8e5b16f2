//! The routes that make, follow and cancel builds.
//!
//! `build` and `refresh` end with their caller's connection. What `start` and `rebuild` begin belongs to the daemon.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rewarm_api::{
    Attempt, Build, BuildRequest, BuildTerms, Built, Code, Context, Event, Name, Nothing, Page, Paging,
    Progress, Rebuild, Refresh, Refreshed, RunningBuild, Source, StartBuild, Target, routes,
};
use rewarm_images::{Builder, Kept, Reporter, Settings};
use rewarm_machine::to_the_end;
use rewarm_records::Terms;
use rewarm_sessions::Right;

use crate::access::Call;
use crate::http::stream::Peer;
use crate::http::{Api, Paged};
use crate::state::State;
use crate::{Error, Result};

/// A finished build's log is sent in pieces of this size.
const LOG_PIECE_BYTES: usize = 64 << 10;

pub(super) fn add(api: &mut Api) {
    api.long(routes::BUILD, build);
    api.long(routes::REFRESH, refresh);
    api.get(routes::LIST_RUNNING_BUILDS, list);
    api.post(routes::START_BUILD, start);
    api.post(routes::REBUILD, rebuild);
    api.stream(routes::FOLLOW_BUILD, follow);
    api.post(routes::CANCEL_BUILD, cancel);
}

async fn build(call: Call, Build { context, mut request, terms }: Build, peer: Peer) -> Result<Built> {
    if terms.clean || terms.keep_failed || context.allow.is_some() {
        call.who.require_admin("force a build, narrow its network or keep a failed one")?;
    }
    call.require_repository(&mut request, Right::Read).await?;
    let settings =
        call.settings_for(&Target::Repository(request.clone()), call.context(context)?, &peer.report).await?;
    match call.runtime.images().build(request, terms, &settings, &peer.report).await {
        Ok(done) => {
            Ok(Built { image: call.describe_image(&done.image, Some(done.number))?, built: done.is_built })
        }
        Err(rewarm_images::Error::Kept(kept)) => Err(lease_kept(&call, *kept, &settings, &peer.report).await),
        Err(error) => Err(error.into()),
    }
}

async fn lease_kept(state: &State, kept: Kept, settings: &Settings, report: &Reporter) -> Error {
    let Kept { cause, found, pins: _pins } = kept;
    let ending = match state.runtime.lease_found(found, Terms::default(), settings, report).await {
        Ok(vm) => format!(
            "The VM is kept as it was: `rewarm vm shell {0}` enters it, and `rewarm vm rm {0}` ends it.",
            vm.id
        ),
        Err(error) => format!("The VM could not be kept: {error}"),
    };
    Error::new(Code::BuildFailed, format!("{cause}\n{ending}"))
}

async fn refresh(call: Call, Refresh { context, names }: Refresh, peer: Peer) -> Result<Vec<Refreshed>> {
    call.refresh(Refresh { context: call.context(context)?, names }, &peer.report).await
}

async fn list(call: Call, paging: Paging) -> Result<Page<RunningBuild>> {
    let images = call.runtime.images();
    let mut builds = Vec::new();
    for (name, running) in images.all_running() {
        if let Ok(request) = images.request_of(&name, None)
            && call.has_right(&request.source, Right::Read).await
        {
            builds.push(RunningBuild { name, source: request.source.to_string(), running });
        }
    }
    paging.page(builds, |build| build.name.to_string())
}

async fn start(
    call: Call,
    StartBuild { context, mut request, clean, every }: StartBuild,
) -> Result<RunningBuild> {
    if clean || every.is_some() || context.allow.is_some() {
        call.who.require_admin("force a build, schedule it or narrow its network")?;
    }
    every.map(rewarm_images::check_interval).transpose()?;
    call.require_repository(&mut request, Right::Read).await?;
    request.source = checked(request.source).await?;
    let target = Target::Repository(request.clone());
    let settings = call.settings_for(&target, call.context(context)?, &Reporter::new(drop)).await?;
    to_the_end(detach(call, request, BuildTerms { clean, keep_failed: false }, every, settings)).await
}

/// Refuses at once what cannot be a repository, since a failed first build would keep it on the list.
async fn checked(source: Source) -> Result<Source> {
    let text = match source {
        Source::Url(url) => url,
        Source::Path(path) => path.display().to_string(),
    };
    let parsed = rewarm_machine::blocking(move || Source::parse(&text, Path::new("/"))).await;
    parsed.map_err(|error| Error::new(Code::BadRepository, error))?.ok_or_else(|| {
        let example = "https://git.example.com/team/app.git";
        Error::new(Code::BadRepository, format!("that is not a repository's address, such as {example}"))
    })
}

/// A plain rebuild has a refresh's rights, so that it approves nothing new in the recipe.
async fn rebuild(call: Call, Rebuild { clean }: Rebuild) -> Result<RunningBuild> {
    let name: Name = call.path_part("image").parse()?;
    let images = call.runtime.images();
    let context = call.context(Context::default())?;
    let request = images.request_of(&name, call.schedules(&*call.config()?)?.remove(&name))?;
    let mut settings = call.settings_of(&name, &context).await?;
    if clean || images.built_for(&request)?.is_none() {
        settings.builder = Builder::Operator;
    }
    to_the_end(detach(call, request, BuildTerms { clean, keep_failed: false }, None, settings)).await
}

/// Returns once the build is listed. It then ends only by itself, by being cancelled, or with the daemon.
async fn detach(
    call: Call,
    request: BuildRequest,
    terms: BuildTerms,
    every: Option<Duration>,
    settings: Settings,
) -> Result<RunningBuild> {
    let images = call.runtime.images();
    let tracked = images.begin(&request, &settings).await?;
    let name = tracked.name.clone();
    if let Some(every) = every {
        images.keep_schedule(&name, request.clone(), every, Some(&settings)).await?;
    }
    call.objects.add(name.to_string());
    let started = RunningBuild { name, source: request.source.to_string(), running: tracked.running.clone() };
    let state = Arc::clone(&call.state);
    let work = async move {
        let name = tracked.name.clone();
        if let Err(error) = state.runtime.images().carry_out(tracked, &request, terms, &settings).await {
            tracing::warn!("cannot build {name}: {error}");
        }
    };
    call.streams.spawn(call.stopping.clone().run_until_cancelled_owned(Box::pin(work)));
    Ok(started)
}

/// With no build under way, it sends the latest log.
async fn follow(call: Call, _: Nothing, peer: Peer) -> Result<Option<Attempt>> {
    let name: Name = call.path_part("image").parse()?;
    let images = call.runtime.images();
    let send = async |text: String| peer.sender.event(Event::Progress(Progress::Output(text))).await;
    let running = images.running(&name);
    let mut follower = images.follow(&name).filter(|_| running.is_some());
    if let Some(follower) = &mut follower {
        while let Some(text) = follower.next().await {
            send(text).await;
        }
    }
    let last = match running {
        Some(running) => images.wait_for_end(&name, &running).await?,
        None => images.upkeep(&name)?.last,
    };
    if follower.is_none() {
        let log = images.log(&name.into()).await?;
        let mut rest = log.as_str();
        while !rest.is_empty() {
            let (piece, later) = rest.split_at(rest.floor_char_boundary(LOG_PIECE_BYTES));
            send(piece.to_owned()).await;
            rest = later;
        }
    }
    Ok(last)
}

/// Returns how the build ended, which may be well if it was publishing already.
async fn cancel(call: Call, _: Nothing) -> Result<Option<Attempt>> {
    let name: Name = call.path_part("image").parse()?;
    let images = call.runtime.images();
    let running = images.running(&name).ok_or_else(|| rewarm_images::Error::NotBuilding(name.clone()))?;
    if call.who.member() != running.user.as_ref() {
        call.who.require_admin("cancel a build that someone else started")?;
    }
    images.cancel(&name)?;
    call.attend(async { Ok(images.wait_for_end(&name, &running).await?) }).await
}
