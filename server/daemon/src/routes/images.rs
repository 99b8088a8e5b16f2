//! The routes for images and their schedules.

use rewarm_api::{
    BuildLog, FailedBuild, ImageInfo, ImageUses, Interval, Name, NewSchedule, Nothing, Page, Paging,
    ScheduleInfo, routes,
};
use rewarm_images::Reporter;
use rewarm_records::{Listing, Unit};
use rewarm_sessions::Right;
use rewarm_types::Reference;

use crate::Result;
use crate::access::Call;
use crate::http::{Api, Paged};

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
    api.post(routes::SCHEDULE_IMAGE, schedule_image);
    api.get(routes::GET_IMAGE_USES, uses);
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
    for (name, request, last) in call.runtime.images().failed_first_builds() {
        if call.has_right(&request.source, Right::Read).await {
            let source = request.source.to_string();
            failed.push(FailedBuild { name, source, reference: request.reference, last });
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

async fn schedule_image(call: Call, Interval { every }: Interval) -> Result<ScheduleInfo> {
    let name: Name = call.path_part("image").parse()?;
    let images = call.runtime.images();
    let request = images.request_of(&name, images.upkeep(&name)?.schedule)?;
    let schedule = images.keep_schedule(&name, request, every, None).await?;
    call.describe_schedule(name, &schedule)
}

async fn uses(call: Call, _: Nothing) -> Result<ImageUses> {
    let name = call.runtime.images().get(&call.path_part("image").parse()?)?.name;
    let config = call.config()?;
    let mut vms = call.records.vms(&Listing::default()).await?;
    vms.retain(|row| row.record.as_ref().is_ok_and(|record| record.lineage.image.name == name));
    let mut snapshots = call.records.snapshots(&Listing::default()).await?;
    snapshots.retain(|row| row.record.as_ref().is_ok_and(|record| record.lineage.image.name == name));
    let sessions = vms.iter().filter(|row| matches!(row.unit, Unit::Session(_))).count();
    let automations = config.automations.iter().filter(|(_, rule)| rule.image == name);
    Ok(ImageUses {
        sessions,
        vms: vms.len() - sessions,
        snapshots: snapshots.len(),
        automations: automations.map(|(name, _)| name.clone()).collect(),
        pool: config.pool.get(&name).copied().unwrap_or(0),
    })
}
