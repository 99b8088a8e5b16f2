//! The routes for images, builds and schedules.

use std::sync::Arc;

use axum::extract::{self, Path, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use rewarm_agent_runtime::Terms;
use rewarm_catalog::{Image, Reference};
use rewarm_imagebuilder::{Error, Kept, Reporter, Settings};

use super::{Answer, Shared};
use crate::api::{Build, BuildLog, Built, ImageInfo, NewSchedule, Refresh, ScheduleInfo};
use crate::state::State;
use crate::{Code, Failure, stream};

pub(super) fn router() -> Router<Arc<State>> {
    Router::new()
        .route("/v1/images", get(list))
        .route("/v1/images/{image}", get(show).delete(remove))
        .route("/v1/images/{image}/logs", get(logs))
        .route("/v1/images/{image}/rollback", post(roll_back))
        .route("/v1/images/{image}/release", post(release))
        .route("/v1/schedules", get(list_schedules).post(schedule))
        .route("/v1/schedules/{image}", delete(unschedule))
        .route("/v1/builds", get(build))
        .route("/v1/refreshes", get(refresh))
}

/// A record of upkeep that cannot be read is for the next build to report.
fn describe(state: &State, image: &Image, number: Option<u32>) -> Result<ImageInfo, Failure> {
    ImageInfo::new(
        image,
        number,
        state.runtime.images().upkeep(&image.name).ok().and_then(|record| record.last),
    )
}

async fn list(state: Shared) -> Answer<Vec<ImageInfo>> {
    let images = state.runtime.images().list()?;
    images.iter().map(|image| describe(&state, image, None)).collect::<Result<_, _>>().map(Json)
}

async fn show(state: Shared, Path(image): Path<String>) -> Answer<ImageInfo> {
    let Reference { name, generation } = image.parse()?;
    describe(&state, &state.runtime.images().get(&name)?, generation).map(Json)
}

async fn remove(state: Shared, Path(name): Path<String>) -> Answer<ImageInfo> {
    describe(&state, &state.runtime.images().remove(&name.parse()?).await?, None).map(Json)
}

async fn logs(state: Shared, Path(image): Path<String>) -> Answer<BuildLog> {
    Ok(Json(BuildLog { log: state.runtime.images().log(&image.parse()?)? }))
}

async fn roll_back(state: Shared, Path(image): Path<String>) -> Answer<ImageInfo> {
    let image = state.runtime.images().roll_back(&image.parse()?, &Reporter::new(drop)).await?;
    describe(&state, &image, None).map(Json)
}

async fn release(state: Shared, Path(name): Path<String>) -> Answer<ImageInfo> {
    let image = state.runtime.images().release(&name.parse()?, &Reporter::new(drop)).await?;
    describe(&state, &image, None).map(Json)
}

async fn list_schedules(state: Shared) -> Answer<Vec<ScheduleInfo>> {
    let schedules = state.schedules(None)?.into_iter();
    schedules
        .map(|(name, schedule)| state.describe_schedule(name, &schedule))
        .collect::<Result<_, _>>()
        .map(Json)
}

async fn schedule(
    state: Shared,
    Json(NewSchedule { context, request, every }): Json<NewSchedule>,
) -> Answer<ScheduleInfo> {
    let report = Reporter::new(drop);
    let settings = state.settings(context, &report).await?;
    let (name, schedule) = state.runtime.images().schedule(request, every, &settings, &report).await?;
    state.describe_schedule(name, &schedule).map(Json)
}

async fn unschedule(state: Shared, Path(name): Path<String>) -> Answer<()> {
    Ok(Json(state.runtime.images().unschedule(&name.parse()?).await?))
}

async fn build(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Build { context, request, terms }, peer| async move {
        let settings = state.settings(context, &peer.report).await?;
        match state.runtime.images().build(request, terms, &settings, &peer.report).await {
            Ok(done) => {
                Ok(Built { image: describe(&state, &done.image, Some(done.number))?, built: done.is_built })
            }
            Err(Error::Kept(kept)) => Err(lease_kept(&state, *kept, &settings, &peer.report).await),
            Err(error) => Err(error.into()),
        }
    })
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

async fn refresh(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, request: Refresh, peer| async move {
        state.refresh(request, &peer.report).await
    })
}
