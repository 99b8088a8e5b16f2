//! `rewarm image ...`.

use std::time::Duration;

use anyhow::Result;
use rewarm_api::{
    Build, BuildLog, BuildRequest, BuildTerms, Built, FailedBuild, GenerationInfo, ImageInfo, Name, Nothing,
    RunningBuild, ScheduleInfo, WarmUp, Warmed, routes,
};

use super::{builds, refresh};
use crate::arguments::{ImageCommand, What};
use crate::context;
use crate::daemon::Connection;
use crate::output::{Printer, bytes, fields, listing, printable, relative};
use crate::progress::say;

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: ImageCommand) -> Result<u8> {
    match command {
        ImageCommand::Build { repo, what, clean, detach: true, .. } => {
            builds::start(connection, printer, request(connection, &repo, what)?, clean).await?;
        }
        ImageCommand::Builds => builds::list(connection, printer).await?,
        ImageCommand::Cancel { name } => builds::cancel(connection, printer, name).await?,
        ImageCommand::Build { repo, what, clean, keep_failed, detach: false } => {
            let built =
                build(connection, request(connection, &repo, what)?, BuildTerms { clean, keep_failed })
                    .await?;
            printer.print(&built, |built| numbered(&built.image))?;
        }
        ImageCommand::Schedule { repo: Some(repo), what, every } => {
            return refresh::schedule(connection, printer, request(connection, &repo, what)?, every).await;
        }
        ImageCommand::Schedule { repo: None, .. } => refresh::list_schedules(connection, printer).await?,
        ImageCommand::Unschedule { names } => {
            for name in &names {
                connection.delete(&routes::UNSCHEDULE.at(name.clone())).await?;
            }
            printer.print(&names, |_| String::new())?;
        }
        ImageCommand::Refresh { names, quiet } => {
            return refresh::pass(connection, printer, names, quiet).await;
        }
        ImageCommand::Rollback { image } => {
            let held: ImageInfo =
                connection.post(&routes::ROLL_BACK_IMAGE.at(image.clone()), &Nothing {}).await?;
            say(&format!(
                "it stays current, and is not refreshed, until `rewarm image release {}`",
                held.name
            ));
            printer.print(&held, numbered)?;
        }
        ImageCommand::Release { name } => {
            printer.print(
                &connection.post(&routes::RELEASE_IMAGE.at(name.clone()), &Nothing {}).await?,
                numbered,
            )?;
        }
        ImageCommand::List { max_age } => return list(connection, printer, max_age).await,
        ImageCommand::Show { image } => match connection.get(&routes::GET_IMAGE.at(image.clone())).await {
            Ok(shown) => printer.print(&shown, describe)?,
            Err(error) => {
                // There is still no such image, which scripts go by.
                let failed = failed_build(connection, &image.name).await.ok_or(error)?;
                printer.print(&failed, describe_failed)?;
                return Ok(1);
            }
        },
        ImageCommand::Logs { image, follow: true } => return builds::follow(connection, image).await,
        ImageCommand::Logs { image, follow: false } => {
            printer.print(
                &connection.get(&routes::GET_BUILD_LOG.at(image.clone())).await?,
                |log: &BuildLog| log.log.clone(),
            )?;
        }
        ImageCommand::Warm { target } => {
            let request = WarmUp {
                context: connection.context.clone(),
                target: context::target(connection.is_remote, &target, None)?,
            };
            let warmed: Warmed = connection.follow(&routes::WARM_UP, &request).await?;
            if !warmed.ready {
                say("this host has no room to spare");
            }
            printer.print(&warmed, |_| String::new())?;
        }
        ImageCommand::Rm { names } => {
            let mut removed: Vec<ImageInfo> = Vec::new();
            for name in names {
                if failed_build(connection, &name).await.is_some() {
                    connection.delete(&routes::FORGET_FAILED_BUILD.at(name)).await?;
                    continue;
                }
                removed.extend(connection.remove(&routes::REMOVE_IMAGE.at(name.clone()), &name).await?);
            }
            printer.print(&removed, |_| String::new())?;
        }
    }
    Ok(0)
}

fn request(
    connection: &Connection,
    repo: &str,
    What { name, reference, recipe }: What,
) -> Result<BuildRequest> {
    let request = context::repository(connection.is_remote, repo, recipe.as_deref())?
        .ok_or_else(|| context::not_a_repository(repo))?;
    Ok(BuildRequest { name, reference, ..request })
}

pub(super) async fn build(
    connection: &Connection,
    request: BuildRequest,
    terms: BuildTerms,
) -> Result<Built> {
    let done: Built = connection
        .follow(&routes::BUILD, &Build { context: connection.context.clone(), request, terms })
        .await?;
    let GenerationInfo { build_ms, added_bytes, .. } = done.image.generation;
    if done.built {
        let seconds = Duration::from_millis(build_ms).as_secs_f64();
        say(&format!("Built in {seconds:.1} s, adding {} to the store", bytes(added_bytes)));
    } else {
        say("Nothing has changed; --clean builds it anyway");
    }
    Ok(done)
}

fn result_of(image: &ImageInfo) -> String {
    let last = refresh::last_result(image.last.as_ref());
    match &image.running {
        Some(running) => format!("{last}; {} now", builds::phase(running)),
        None => last,
    }
}

fn numbered(image: &ImageInfo) -> String {
    format!("{}@{}", image.name, image.generation.generation)
}

async fn list(connection: &Connection, printer: Printer, max_age: Option<Duration>) -> Result<u8> {
    let images: Vec<ImageInfo> = connection.list(&routes::LIST_IMAGES).await?;
    let failed: Vec<FailedBuild> = connection.list(&routes::LIST_FAILED_BUILDS).await?;
    printer.print(&images, |images| {
        let failed_row = |FailedBuild { name, source, last, .. }: &FailedBuild| {
            let none = String::new;
            [
                name.to_string(),
                "none".to_owned(),
                none(),
                none(),
                refresh::last_result(Some(last)),
                none(),
                none(),
                source.clone(),
            ]
        };
        let row = |image: &ImageInfo| {
            let [generation, built, commit, engine, added] = summary(&image.generation);
            let generation = if image.held { format!("{generation}, held") } else { generation };
            let last = result_of(image);
            [image.name.to_string(), generation, built, commit, last, engine, added, image.source.clone()]
        };
        listing(
            ["NAME", "GENERATION", "BUILT", "COMMIT", "LAST RESULT", "ENGINE", "ADDED", "SOURCE"],
            images.iter().map(row).chain(failed.iter().map(failed_row)),
        )
    })?;
    for RunningBuild { name, .. } in connection.list(&routes::LIST_RUNNING_BUILDS).await? {
        if images.iter().all(|image| image.name != name) {
            say(&format!("{name} has no image yet, and is being built"));
        }
    }
    for FailedBuild { name, last, .. } in &failed {
        let cause = last.error.as_deref().unwrap_or_default().split([';', '\n']).next().unwrap_or_default();
        say(&format!("{name} has no image: {}. `rewarm image show {name}` has more", printable(cause)));
    }
    let is_stale =
        |image: &&ImageInfo| max_age.is_some_and(|limit| image.fresh.elapsed().is_ok_and(|age| age > limit));
    let mut stale: Vec<_> = images.iter().filter(is_stale).map(|image| image.name.to_string()).collect();
    // Listing images does not depend on the settings file, which may have a mistake.
    let schedules: Vec<ScheduleInfo> = connection.list(&routes::LIST_SCHEDULES).await.unwrap_or_default();
    for ScheduleInfo { name, last, .. } in schedules {
        if images.iter().all(|image| image.name != name) {
            say(&format!(
                "{name} is scheduled and has no image yet; last result: {}",
                refresh::last_result(last.as_ref())
            ));
            stale.extend(max_age.map(|_| name.to_string()));
        }
    }
    if !stale.is_empty() {
        say(&format!("older than --max-age: {}", stale.join(", ")));
    }
    Ok(u8::from(!stale.is_empty()))
}

async fn failed_build(connection: &Connection, name: &Name) -> Option<FailedBuild> {
    connection.list(&routes::LIST_FAILED_BUILDS).await.ok()?.into_iter().find(|failed| failed.name == *name)
}

fn describe_failed(FailedBuild { name, source, last, .. }: &FailedBuild) -> String {
    let head = fields([
        ("image", format!("{name}, which no build has finished")),
        ("source", source.clone()),
        ("last result", refresh::last_result(Some(last))),
    ]);
    let error = printable(last.error.as_deref().unwrap_or_default());
    format!("{head}\n{error}\n\n`rewarm image logs {name}` shows the whole log.")
}

fn describe(image: &ImageInfo) -> String {
    let shown = &image.generation;
    let head = fields([
        ("image", numbered(image) + if image.held { ", held by a rollback" } else { "" }),
        ("source", image.source.clone()),
        ("commit", shown.commit.clone()),
        ("built", format!("{}, in {} s", relative(shown.created), shown.build_ms / 1000)),
        ("last result", result_of(image)),
        ("engine", shown.engine.to_string()),
        ("kernel", shown.kernel.clone()),
        (
            "machine",
            format!(
                "{} vCPUs, {} of memory, {} of disk",
                shown.cpus,
                bytes(shown.memory_bytes),
                bytes(shown.disk_bytes)
            ),
        ),
    ]);
    let generations =
        listing(["GENERATION", "BUILT", "COMMIT", "ENGINE", "ADDED"], image.generations.iter().map(summary));
    let error = image.last.as_ref().and_then(|last| last.error.as_deref());
    let error = error.map(|error| format!("{}\n\n", printable(error))).unwrap_or_default();
    format!("{head}\n{error}{generations}\nRecipe ({}):\n{}", image.recipe_origin, image.recipe)
}

fn summary(generation: &GenerationInfo) -> [String; 5] {
    [
        generation.generation.to_string(),
        relative(generation.created),
        format!("{:.12}", generation.commit),
        generation.engine.to_string(),
        bytes(generation.added_bytes),
    ]
}
