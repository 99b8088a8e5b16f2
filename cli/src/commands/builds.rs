//! The `rewarm image` commands for builds that belong to the daemon: starting, listing, following and cancelling them.

use std::io::{Write, stdout};

use anyhow::{Result, bail};
use rewarm_api::{
    BuildPhase, BuildRequest, Event, Incoming, Name, Nothing, Progress, Reference, Running, RunningBuild,
    StartBuild, routes,
};

use crate::daemon::Connection;
use crate::output::{Printer, listing, relative};
use crate::progress::say;

pub(super) async fn start(
    connection: &Connection,
    printer: Printer,
    request: BuildRequest,
    clean: bool,
) -> Result<()> {
    let start = StartBuild { context: connection.context.clone(), request, clean, every: None };
    let started = connection.post(&routes::START_BUILD, &start).await?;
    say(&format!(
        "`rewarm image logs --follow {0}` follows it, and `rewarm image cancel {0}` ends it",
        started.name
    ));
    printer.print(&started, |started| started.name.to_string())
}

pub(super) async fn list(connection: &Connection, printer: Printer) -> Result<()> {
    let row = |RunningBuild { name, source, running }: &RunningBuild| {
        let user = running.user.as_ref().map_or("-".to_owned(), ToString::to_string);
        [name.to_string(), phase(running).to_owned(), relative(running.started), user, source.clone()]
    };
    printer.print(&connection.list(&routes::LIST_RUNNING_BUILDS).await?, |builds: &Vec<RunningBuild>| {
        listing(["NAME", "PHASE", "STARTED", "MEMBER", "SOURCE"], builds.iter().map(row))
    })
}

pub(super) fn phase(running: &Running) -> &'static str {
    match running.phase {
        BuildPhase::Checking => "checking",
        BuildPhase::Building => "building",
    }
}

/// Returns the status to exit with.
pub(super) async fn follow(connection: &Connection, image: Reference) -> Result<u8> {
    if image.generation.is_some() {
        bail!("the build of {image} has ended; leave out --follow, or the generation");
    }
    let route = routes::FOLLOW_BUILD.at(image.name);
    let (_writer, mut reader) =
        connection.call(async |client| client.stream(&route, &Nothing {}).await).await?;
    loop {
        match reader.next().await? {
            Incoming::Event(Event::Progress(Progress::Output(text))) => {
                stdout().write_all(text.as_bytes())?
            }
            Incoming::Event(Event::Done(last)) => {
                return Ok(last.is_some_and(|last| last.outcome.is_unfinished()).into());
            }
            Incoming::Event(Event::Failed(failure)) => return Err(failure.into()),
            _ => {}
        }
    }
}

pub(super) async fn cancel(connection: &Connection, printer: Printer, name: Name) -> Result<()> {
    let last = connection.post(&routes::CANCEL_BUILD.at(name), &Nothing {}).await?;
    if last.as_ref().is_some_and(|last| !last.outcome.is_unfinished()) {
        say("the build had finished already");
    }
    printer.print(&last, |_| String::new())
}
