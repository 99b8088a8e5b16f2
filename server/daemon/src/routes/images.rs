//! The routes for images, builds and schedules.

use rewarm_images::{Error, Kept, Reporter, Settings};
use rewarm_leases::Terms;
use rewarm_records::Reference;
use rewarm_sessions::Right;

use crate::access::Call;
use crate::api::{
    Build, BuildLog, Built, ImageInfo, NewSchedule, Page, Refresh, Refreshed, ScheduleInfo, Target,
};
use crate::http::{Api, Nothing, Paging, admin, member};
use crate::state::State;
use crate::stream::Peer;
use crate::{Code, Failure, unreadable};

pub(super) fn add(api: &mut Api) {
    api.get(member("/v1/images", "listImages", "List images"), list);
    api.get(member("/v1/images/{image}", "getImage", "Show an image, or NAME@N for one generation"), show);
    api.delete(admin("/v1/images/{image}", "removeImage", "Remove an image"), remove);
    api.get(member("/v1/images/{image}/logs", "getBuildLog", "Read a build's log"), logs);
    api.post(
        admin("/v1/images/{image}/rollback", "rollBackImage", "Hold an image at an earlier generation"),
        roll_back,
    );
    api.post(admin("/v1/images/{image}/release", "releaseImage", "End a rollback's hold"), release);
    api.get(admin("/v1/schedules", "listSchedules", "List schedules"), list_schedules);
    api.post(admin("/v1/schedules", "schedule", "Rebuild an image by the clock").creating(), schedule);
    api.delete(admin("/v1/schedules/{image}", "unschedule", "Remove a schedule"), unschedule);
    api.long(member("/v1/builds", "build", "Bring a repository's image up to date").creating(), build);
    api.long(admin("/v1/refreshes", "refresh", "Bring images up to date once"), refresh);
}

async fn list(call: Call, paging: Paging) -> Result<Page<ImageInfo>, Failure> {
    let mut images = Vec::new();
    for image in call.runtime.images().list()? {
        if call.has_right(&image.source, Right::Read).await {
            images.push(call.describe_image(&image, None)?);
        }
    }
    call.naming_unreadable(unreadable::names, paging.page(images, |image| image.name.to_string())?)
}

async fn show(call: Call, _: Nothing) -> Result<ImageInfo, Failure> {
    let Reference { name, generation } = call.part("image").parse()?;
    call.describe_image(&call.runtime.images().get(&name)?, generation)
}

async fn remove(call: Call, _: Nothing) -> Result<ImageInfo, Failure> {
    call.describe_image(&call.runtime.images().remove(&call.part("image").parse()?).await?, None)
}

async fn logs(call: Call, _: Nothing) -> Result<BuildLog, Failure> {
    Ok(BuildLog { log: call.runtime.images().log(&call.part("image").parse()?)? })
}

async fn roll_back(call: Call, _: Nothing) -> Result<ImageInfo, Failure> {
    let image = call.runtime.images().roll_back(&call.part("image").parse()?, &Reporter::new(drop)).await?;
    call.describe_image(&image, None)
}

async fn release(call: Call, _: Nothing) -> Result<ImageInfo, Failure> {
    let image = call.runtime.images().release(&call.part("image").parse()?, &Reporter::new(drop)).await?;
    call.describe_image(&image, None)
}

async fn list_schedules(call: Call, paging: Paging) -> Result<Page<ScheduleInfo>, Failure> {
    let schedules =
        call.schedules(None)?.into_iter().map(|(name, schedule)| call.describe_schedule(name, &schedule));
    paging.page(schedules.collect::<Result<Vec<_>, _>>()?, |schedule| schedule.name.to_string())
}

async fn schedule(
    call: Call,
    NewSchedule { context, request, every }: NewSchedule,
) -> Result<ScheduleInfo, Failure> {
    let report = Reporter::new(drop);
    let settings = call.settings(call.context(context)?, &report).await?;
    let (name, schedule) = call.runtime.images().schedule(request, every, &settings, &report).await?;
    call.describe_schedule(name, &schedule)
}

async fn unschedule(call: Call, _: Nothing) -> Result<(), Failure> {
    Ok(call.runtime.images().unschedule(&call.part("image").parse()?).await?)
}

async fn build(
    call: Call,
    Build { context, mut request, terms }: Build,
    peer: Peer,
) -> Result<Built, Failure> {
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
        Err(Error::Kept(kept)) => Err(lease_kept(&call, *kept, &settings, &peer.report).await),
        Err(error) => Err(error.into()),
    }
}

async fn lease_kept(state: &State, kept: Kept, settings: &Settings, report: &Reporter) -> Failure {
    let Kept { cause, found, pins: _pins } = kept;
    let ending = match state.runtime.lease_found(found, Terms::default(), settings, report).await {
        Ok(vm) => format!(
            "The VM is kept as it was: `rewarm vm shell {0}` enters it, and `rewarm vm rm {0}` ends it.",
            vm.id
        ),
        Err(error) => format!("The VM could not be kept: {error}"),
    };
    Failure::new(Code::BuildFailed, format!("{cause}\n{ending}"))
}

async fn refresh(
    call: Call,
    Refresh { context, names }: Refresh,
    peer: Peer,
) -> Result<Vec<Refreshed>, Failure> {
    call.refresh(Refresh { context: call.context(context)?, names }, &peer.report).await
}
