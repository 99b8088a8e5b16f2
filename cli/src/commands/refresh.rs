//! `rewarm image schedule` and `rewarm image refresh`.

use std::time::Duration;

use anyhow::Result;
use rewarm_api::{
    Attempt, AttemptOutcome, BuildRequest, Name, NewSchedule, Refresh, Refreshed, ScheduleInfo, routes,
};

use crate::daemon::Connection;
use crate::output::{Printer, listing, printable, relative, table};
use crate::progress::say;

/// The first check is made while the user waits, so that a recipe that does not build is seen at once.
pub(super) async fn schedule(
    connection: &Connection,
    printer: Printer,
    request: BuildRequest,
    every: Duration,
) -> Result<u8> {
    let new = NewSchedule { context: connection.context.clone(), request, every };
    let ScheduleInfo { name, .. } = connection.post(&routes::SCHEDULE, &new).await?;
    say(&format!("{name} is checked every {} while the daemon runs", humantime::format_duration(every)));
    let results = refresh(connection, vec![name.clone()]).await?;
    printer.print(&results.first(), |_| name.to_string())?;
    Ok(report_failures(&results))
}

pub(super) async fn list_schedules(connection: &Connection, printer: Printer) -> Result<()> {
    let row = |ScheduleInfo { name, source, every, next, last, .. }: &ScheduleInfo| {
        let every = humantime::format_duration(*every).to_string();
        let next = if next.elapsed().is_ok() { "now".to_owned() } else { relative(*next) };
        [name.to_string(), every, last_result(last.as_ref()), next, source.clone()]
    };
    printer.print(&connection.list(&routes::LIST_SCHEDULES).await?, |schedules: &Vec<ScheduleInfo>| {
        listing(["NAME", "EVERY", "LAST RESULT", "NEXT", "SOURCE"], schedules.iter().map(row))
    })
}

pub(super) async fn pass(
    connection: &Connection,
    printer: Printer,
    names: Vec<Name>,
    quiet: bool,
) -> Result<u8> {
    if quiet {
        connection.progress.silence();
    }
    let results = refresh(connection, names).await?;
    let row = |Refreshed { name, generation, outcome, .. }: &Refreshed| {
        [
            generation.map_or(name.to_string(), |number| format!("{name}@{number}")),
            word_for(*outcome).to_owned(),
        ]
    };
    printer.print(&results, |results| table(results.iter().filter(|_| !quiet).map(row)))?;
    Ok(report_failures(&results))
}

async fn refresh(connection: &Connection, names: Vec<Name>) -> Result<Vec<Refreshed>> {
    connection.follow(&routes::REFRESH, &Refresh { context: connection.context.clone(), names }).await
}

/// Returns the status to exit with.
fn report_failures(results: &[Refreshed]) -> u8 {
    let failures = results.iter().filter_map(|result| Some((&result.name, result.error.as_ref()?)));
    u8::from(
        failures.inspect(|(name, error)| say(&printable(&format!("{name} failed: {error}")))).count() > 0,
    )
}

pub(super) fn last_result(last: Option<&Attempt>) -> String {
    match last {
        Some(Attempt { outcome: AttemptOutcome::Failed, failures: failures @ 2.., time, .. }) => {
            format!("failed {failures} times, {}", relative(*time))
        }
        Some(Attempt { outcome, time, .. }) => format!("{} {}", word_for(*outcome), relative(*time)),
        None => "none".to_owned(),
    }
}

fn word_for(outcome: AttemptOutcome) -> &'static str {
    match outcome {
        AttemptOutcome::Built => "built",
        AttemptOutcome::Unchanged => "unchanged",
        AttemptOutcome::Held => "held",
        AttemptOutcome::Failed => "failed",
        AttemptOutcome::Cancelled => "cancelled",
        AttemptOutcome::Interrupted => "interrupted",
    }
}
