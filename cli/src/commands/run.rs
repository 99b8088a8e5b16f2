//! `rewarm run` and `rewarm test`.

use std::fs::File;
use std::path::Path;

use anyhow::{Result, bail};
use rewarm_api::{Code, Failure, Target, routes};

use super::access::request;
use crate::arguments::access::{Run, RunOptions, Test};
use crate::daemon::Connection;
use crate::output::Printer;
use crate::{context, copy_in, copy_out, terminal};

pub(super) async fn command(
    connection: &Connection,
    printer: Printer,
    Run { target, options, command }: Run,
) -> Result<u8> {
    let (run, files) = prepare(connection, &target, options, request(command.options, command.argv)?)?;
    terminal::attach_with_files(connection, printer, &routes::RUN, &run, files).await
}

pub(super) async fn tests(
    connection: &Connection,
    printer: Printer,
    Test { target, options, command, cold, arguments }: Test,
) -> Result<u8> {
    let (run, files) = prepare(connection, &target, options, request(command, arguments)?)?;
    let run = rewarm_api::Run { test: true, cold, ..run };
    terminal::attach_with_files(connection, printer, &routes::RUN, &run, files).await
}

/// The request, and an archive for each of its copies.
fn prepare(
    connection: &Connection,
    name: &str,
    options: RunOptions,
    command: rewarm_api::Command,
) -> Result<(rewarm_api::Run, Vec<File>)> {
    if let Some(path) = options.copy_out.iter().find(|path| copy_out::destination(Path::new(path)).is_none())
    {
        bail!(Failure::new(
            Code::BadRequest,
            format!("--copy-out {path} does not end in a file's or folder's name")
        ));
    }
    let mut target = context::target(connection.is_remote, name, options.recipe.as_deref())?;
    match &mut target {
        Target::Repository(request) => request.reference = options.reference,
        _ if options.reference.is_some() => bail!(context::not_a_repository(name)),
        _ => {}
    }
    let (copy_in, streams) = options
        .copy_in
        .iter()
        .map(|argument| copy_in::pack(argument))
        .collect::<Result<(Vec<_>, Vec<_>)>>()?;
    let request = rewarm_api::Run {
        context: options.network.within(&connection.context),
        target,
        command: rewarm_api::Command { copy_out: options.copy_out, ..command },
        test: false,
        cold: false,
        copy_in,
    };
    Ok((request, streams))
}
