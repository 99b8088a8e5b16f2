//! `rewarm run` and `rewarm test`.

use std::path::Path;

use anyhow::{Result, bail};
use rewarm_api::{Code, Failure, Target, routes};

use super::access::request;
use crate::arguments::access::{Run, RunOptions, Test};
use crate::daemon::Connection;
use crate::output::Printer;
use crate::{context, copy_in, copy_out, terminal};

enum What {
    Command,
    Tests,
}

pub(super) async fn command(
    connection: &Connection,
    printer: Printer,
    Run { target, options, command }: Run,
) -> Result<u8> {
    start(connection, printer, &target, options, (What::Command, request(command.options, command.argv)?))
        .await
}

pub(super) async fn tests(
    connection: &Connection,
    printer: Printer,
    Test { target, options, command, arguments }: Test,
) -> Result<u8> {
    start(connection, printer, &target, options, (What::Tests, request(command, arguments)?)).await
}

async fn start(
    connection: &Connection,
    printer: Printer,
    name: &str,
    options: RunOptions,
    (what, command): (What, rewarm_api::Command),
) -> Result<u8> {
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
        test: matches!(what, What::Tests),
        copy_in,
    };
    terminal::attach_with_files(connection, printer, &routes::RUN, &request, streams).await
}
