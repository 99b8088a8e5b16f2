//! `rewarm run` and `rewarm test`.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rewarm_api::{Code, Failure, Target, routes};

use super::access::request;
use crate::arguments::access::{Run, RunOptions, Test};
use crate::daemon::{Connection, again_after_takeover};
use crate::output::Printer;
use crate::progress::say;
use crate::working_tree::{self, Named, Packed};
use crate::{context, copy_in, copy_out, terminal};

/// A request that is ready to send.
struct Prepared {
    run: rewarm_api::Run,
    /// The working tree's upload if there is one, and an archive for each copy.
    files: Vec<File>,
    /// The folder that the user named, if a server has the whole repository around it.
    folder: Option<PathBuf>,
}

pub(super) async fn command(
    connection: &Connection,
    printer: Printer,
    Run { target, options, command }: Run,
) -> Result<u8> {
    let Prepared { mut run, files, folder } =
        prepare(connection, &target, options, request(command.options, command.argv)?).await?;
    if let Some(folder) = folder {
        let workdir = folder.join(run.command.workdir.unwrap_or_default());
        run.command.workdir = Some(workdir.display().to_string());
        for copy in &mut run.copy_in {
            copy.path = folder.join(&copy.path).display().to_string();
        }
    }
    send(connection, printer, &run, &files).await
}

pub(super) async fn tests(
    connection: &Connection,
    printer: Printer,
    Test { target, options, command, cold, arguments }: Test,
) -> Result<u8> {
    let Prepared { run, files, folder } =
        prepare(connection, &target, options, request(command, arguments)?).await?;
    if let Some(folder) = folder {
        say(&format!(
            "the image is of the whole repository, so its tests run from the root, not in {}",
            folder.display()
        ));
    }
    send(connection, printer, &rewarm_api::Run { test: true, cold, ..run }, &files).await
}

async fn send(
    connection: &Connection,
    printer: Printer,
    run: &rewarm_api::Run,
    files: &[File],
) -> Result<u8> {
    let from_start = |mut file: &File| file.rewind().and_then(|()| file.try_clone());
    again_after_takeover(async || {
        let files = files.iter().map(from_start).collect::<Result<_, _>>()?;
        terminal::attach_with_files(connection, printer, &routes::RUN, run, files).await
    })
    .await
}

async fn prepare(
    connection: &Connection,
    name: &str,
    options: RunOptions,
    command: rewarm_api::Command,
) -> Result<Prepared> {
    if let Some(path) = options.copy_out.iter().find(|path| copy_out::destination(Path::new(path)).is_none())
    {
        bail!(Failure::new(
            Code::BadRequest,
            format!("--copy-out {path} does not end in a file's or folder's name")
        ));
    }
    let named =
        Named { target: name, reference: options.reference.as_deref(), recipe: options.recipe.as_deref() };
    let packed = working_tree::pack(connection, named).await?;
    let target = match &packed {
        Some(packed) => Target::Image(packed.image.clone()),
        None => named_target(connection, name, &options)?,
    };
    let (copy_in, files) = options
        .copy_in
        .iter()
        .map(|argument| copy_in::pack(argument))
        .collect::<Result<(Vec<_>, Vec<_>)>>()?;
    let run = rewarm_api::Run {
        context: options.network.within(&connection.context),
        target,
        tree: None,
        command: rewarm_api::Command { copy_out: options.copy_out, ..command },
        test: false,
        cold: false,
        copy_in,
    };
    let mut prepared = Prepared { run, files, folder: None };
    if let Some(Packed { tree, upload, folder, .. }) = packed {
        prepared.run.tree = Some(tree);
        prepared.files.insert(0, upload);
        prepared.folder = Some(folder).filter(|folder| !folder.as_os_str().is_empty());
    }
    Ok(prepared)
}

fn named_target(connection: &Connection, name: &str, options: &RunOptions) -> Result<Target> {
    let mut target = context::target(connection.is_remote, name, options.recipe.as_deref())?;
    match &mut target {
        Target::Repository(request) => request.reference.clone_from(&options.reference),
        _ if options.reference.is_some() => bail!(context::not_a_repository(name)),
        _ => {}
    }
    Ok(target)
}
