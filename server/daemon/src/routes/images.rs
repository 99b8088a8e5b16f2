//! The routes for images, builds and schedules.

use rewarm_api::{
    Build, BuildLog, Built, Code, FailedBuild, ImageInfo, NewSchedule, Nothing, Page, Paging, Refresh,
    Refreshed, ScheduleInfo, Target, routes,
};
use rewarm_images::{Kept, Reporter, Settings};
use rewarm_records::Terms;
use rewarm_sessions::Right;
use rewarm_types::Reference;

use crate::access::Call;
use crate::http::stream::Peer;
use crate::http::{Api, Paged};
use crate::state::State;
use crate::{Error, Result};

pub(super) fn add(api: &mut Api) {
    api.get(routes::LIST_IMAGES, list);
    api.get(routes::GET_IMAGE, show);
    api.delete(routes::REMOVE_IMAGE, remove);
    api.get(routes::GET_BUILD_LOG, logs);
    api.post(routes::ROLL_BACK_IMAGE, roll_back);
    api.post(routes::RELEASE_IMAGE, release);
    api.get(routes::LIST_FAILED_BUILDS, list_failed);
    api.delete(routes::FORGET_FAILED_BUILD, forget_failed);
    api.get(routes::LIST_SCHEDULES, list_schedules);
    api.post(routes::SCHEDULE, schedule);
    api.delete(routes::UNSCHEDULE, unschedule);
    api.long(routes::BUILD, build);
    api.long(routes::REFRESH, refresh);
}

async fn list(call: Call, paging: Paging) -> Result<Page<ImageInfo>> {
    let mut images = Vec::new();
    for image in call.runtime.images().list() {
        if call.has_right(&image.source, Right::Read).await {
            images.push(call.describe_image(&image, None)?);
        }
    }
    Ok(call.with_unreadable_names(paging.page(images, |image| image.name.to_string())?))
}

async fn show(call: Call, _: Nothing) -> Result<ImageInfo> {
    let Reference { name, generation } = call.path_part("image").parse()?;
    call.describe_image(&call.runtime.images().get(&name)?, generation)
}

async fn remove(call: Call, _: Nothing) -> Result<ImageInfo> {
    call.describe_image(&call.runtime.images().remove(&call.path_part("image").parse()?).await?, None)
}

async fn logs(call: Call, _: Nothing) -> Result<BuildLog> {
    Ok(BuildLog { log: call.runtime.images().log(&call.path_part("image").parse()?).await? })
}

async fn roll_back(call: Call, _: Nothing) -> Result<ImageInfo> {
    let image =
        call.runtime.images().roll_back(&call.path_part("image").parse()?, &Reporter::new(drop)).await?;
    call.describe_image(&image, None)
}

async fn release(call: Call, _: Nothing) -> Result<ImageInfo> {
    let image =
        call.runtime.images().release(&call.path_part("image").parse()?, &Reporter::new(drop)).await?;
    call.describe_image(&image, None)
}

async fn list_failed(call: Call, paging: Paging) -> Result<Page<FailedBuild>> {
    let mut failed = Vec::new();
    for (name, source, last) in call.runtime.images().failed_first_builds() {
        if call.has_right(&source, Right::Read).await {
            failed.push(FailedBuild { name, source: source.to_string(), last });
        }
    }
    paging.page(failed, |failed| failed.name.to_string())
}

async fn forget_failed(call: Call, _: Nothing) -> Result<()> {
    Ok(call.runtime.images().forget_failed(&call.path_part("image").parse()?).await?)
}

async fn list_schedules(call: Call, paging: Paging) -> Result<Page<ScheduleInfo>> {
    let schedules = call
        .schedules(&*call.config()?)?
        .into_iter()
        .map(|(name, schedule)| call.describe_schedule(name, &schedule));
    paging.page(schedules.collect::<Result<Vec<_>, _>>()?, |schedule| schedule.name.to_string())
}

async fn schedule(call: Call, NewSchedule { context, request, every }: NewSchedule) -> Result<ScheduleInfo> {
    let report = Reporter::new(drop);
    let settings = call.settings(call.context(context)?, &report).await?;
    let (name, schedule) = call.runtime.images().schedule(request, every, &settings, &report).await?;
    call.describe_schedule(name, &schedule)
}

async fn unschedule(call: Call, _: Nothing) -> Result<()> {
    Ok(call.runtime.images().unschedule(&call.path_part("image").parse()?).await?)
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
