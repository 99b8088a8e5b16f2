//! `rewarm image ...`.

use std::time::Duration;

use anyhow::Result;
use rewarm_server::api::{Build, BuildLog, BuildRequest, GenerationInfo, ImageInfo, WarmUp, Warmed};

use crate::arguments::ImageCommand;
use crate::context;
use crate::daemon::Connection;
use crate::output::{Printer, bytes, fields, listing, relative};
use crate::progress::say;

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: ImageCommand) -> Result<u8> {
    match command {
        ImageCommand::Build { repo, name, reference, recipe, clean: _ } => {
            let request = context::repository(&repo, recipe.as_deref())?
                .ok_or_else(|| context::not_a_repository(&repo))?;
            let build = Build {
                context: connection.context.clone(),
                request: BuildRequest { name, reference, ..request },
            };
            let image: ImageInfo = connection.follow("/v1/builds", &build).await?;
            let GenerationInfo { generation, build_ms, added_bytes, .. } = image.generation;
            say(&format!("Built in {} s, adding {} to the store", build_ms / 1000, bytes(added_bytes)));
            printer.print(&image, |image| format!("{}@{generation}", image.name))?;
        }
        ImageCommand::List { max_age } => return list(connection, printer, max_age).await,
        ImageCommand::Show { image } => {
            printer.print(&connection.get(&format!("/v1/images/{image}")).await?, describe)?
        }
        ImageCommand::Logs { image } => {
            printer
                .print(&connection.get(&format!("/v1/images/{image}/logs")).await?, |log: &BuildLog| {
                    log.log.clone()
                })?;
        }
        ImageCommand::Warm { target } => {
            let request =
                WarmUp { context: connection.context.clone(), target: context::target(&target, None)? };
            let warmed: Warmed = connection.follow("/v1/warm-ups", &request).await?;
            if !warmed.ready {
                say("this host has no room to spare");
            }
            printer.print(&warmed, |_| String::new())?;
        }
        ImageCommand::Rm { names } => {
            let mut removed: Vec<ImageInfo> = Vec::new();
            for name in names {
                removed.push(
                    connection
                        .call(async |client| client.delete(&format!("/v1/images/{name}")).await)
                        .await?,
                );
            }
            printer.print(&removed, |_| String::new())?;
        }
    }
    Ok(0)
}

async fn list(connection: &Connection, printer: Printer, max_age: Option<Duration>) -> Result<u8> {
    let images: Vec<ImageInfo> = connection.get("/v1/images").await?;
    printer.print(&images, |images| {
        let row = |image: &ImageInfo| {
            let [generation, built, commit, engine, added] = summary(&image.generation);
            [image.name.to_string(), generation, built, commit, engine, added, image.source.clone()]
        };
        listing(
            ["NAME", "GENERATION", "BUILT", "COMMIT", "ENGINE", "ADDED", "SOURCE"],
            images.iter().map(row),
        )
    })?;
    let is_stale = |image: &&ImageInfo| {
        max_age.is_some_and(|limit| image.generation.created.elapsed().is_ok_and(|age| age > limit))
    };
    let stale: Vec<_> = images.iter().filter(is_stale).map(|image| image.name.to_string()).collect();
    if !stale.is_empty() {
        say(&format!("older than --max-age: {}", stale.join(", ")));
    }
    Ok(u8::from(!stale.is_empty()))
}

fn describe(image: &ImageInfo) -> String {
    let shown = &image.generation;
    let head = fields([
        ("image", format!("{}@{}", image.name, shown.generation)),
        ("source", image.source.clone()),
        ("commit", shown.commit.clone()),
        ("built", format!("{}, in {} s", relative(shown.created), shown.build_ms / 1000)),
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
    format!("{head}\n{generations}\nRecipe ({}):\n{}", image.recipe_origin, image.recipe)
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
