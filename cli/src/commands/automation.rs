//! `rewarm automation ...`

use anyhow::{Context, Result};
use rewarm_api::{AutomationInfo, DeliveryInfo, NewRun, Page, Paging, RunInfo, routes};

use crate::arguments::AutomationCommand;
use crate::context::text_of;
use crate::daemon::Connection;
use crate::output::{Printer, listing, printable, relative};

fn run_row(
    RunInfo { automation, title, state, error, occurrences, created, session }: &RunInfo,
) -> [String; 6] {
    let about = error.as_ref().map_or_else(|| title.clone(), |error| format!("{title}: {error}"));
    let session = session.map_or_else(|| "-".to_owned(), |id| id.to_string());
    let state = format!("{state:?}").to_lowercase();
    [automation.clone(), state, session, occurrences.to_string(), relative(*created), printable(&about)]
}

pub(super) async fn dispatch(
    connection: &Connection,
    printer: Printer,
    command: AutomationCommand,
) -> Result<u8> {
    const RUNS: [&str; 6] = ["AUTOMATION", "STATE", "SESSION", "EVENTS", "BEGAN", "TITLE"];
    match command {
        AutomationCommand::List => {
            let row = |AutomationInfo { name, trigger, path, next, image, user }: &AutomationInfo| {
                let detail = path.clone().or(next.map(relative)).unwrap_or_default();
                [name.to_string(), image.to_string(), user.to_string(), format!("{trigger} {detail}")]
            };
            let all = connection.list(&routes::LIST_AUTOMATIONS).await?;
            printer.print(&all, |all| listing(["NAME", "IMAGE", "USER", "TRIGGER"], all.iter().map(row)))?;
        }
        AutomationCommand::Run { name, event } => {
            let mut request = NewRun::default();
            if let Some(file) = event {
                let read =
                    || anyhow::Ok(serde_json::from_str(&text_of(std::fs::read(&file)?, "the event")?)?);
                request.event = read().with_context(|| format!("reading {}", file.display()))?;
            }
            let run: RunInfo = connection.post(&routes::RUN_AUTOMATION.at(name.clone()), &request).await?;
            printer.print(&run, |run| listing(RUNS, [run_row(run)]))?;
            return Ok(run.error.is_some().into());
        }
        AutomationCommand::Runs => {
            let Page { items, .. } =
                connection.query(&routes::LIST_AUTOMATION_RUNS, &Paging::default()).await?;
            printer.print(&items, |items| listing(RUNS, items.iter().rev().map(run_row)))?;
        }
        AutomationCommand::Deliveries => {
            let row = |DeliveryInfo { source, received, outcome }: &DeliveryInfo| {
                [printable(source), relative(*received), printable(outcome.as_deref().unwrap_or("waiting"))]
            };
            let Page { items, .. } = connection.query(&routes::LIST_DELIVERIES, &Paging::default()).await?;
            printer.print(&items, |items| {
                listing(["FROM", "RECEIVED", "OUTCOME"], items.iter().rev().map(row))
            })?;
        }
    }
    Ok(0)
}
