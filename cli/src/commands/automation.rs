//! `rewarm automation ...`

use anyhow::{Context, Result};
use rewarm_api::{
    AutomationInfo, DeliveryInfo, DeliveryListing, NewRun, Nothing, Paging, RunInfo, RunListing, routes,
};

use crate::arguments::AutomationCommand;
use crate::context::text_of;
use crate::daemon::Connection;
use crate::output::{Printer, listing, printable, relative};

const RUN_HEADINGS: [&str; 6] = ["AUTOMATION", "STATE", "ID", "EVENTS", "BEGAN", "TITLE"];

pub(super) async fn dispatch(
    connection: &Connection,
    printer: Printer,
    command: AutomationCommand,
) -> Result<u8> {
    match command {
        AutomationCommand::List => {
            printer
                .print(&connection.list(&routes::LIST_AUTOMATIONS).await?, |all| describe_automations(all))?;
        }
        AutomationCommand::Run { name, event } => {
            let mut request = NewRun::default();
            if let Some(file) = event {
                let read =
                    || anyhow::Ok(serde_json::from_str(&text_of(std::fs::read(&file)?, "the event")?)?);
                request.event = read().with_context(|| format!("reading {}", file.display()))?;
            }
            return print_run(printer, &connection.post(&routes::RUN_AUTOMATION.at(name), &request).await?);
        }
        AutomationCommand::Retry { id } => {
            return print_run(printer, &connection.post(&routes::RETRY_RUN.at(id), &Nothing {}).await?);
        }
        AutomationCommand::Runs { name, state, limit } => {
            let query = |paging: Paging| RunListing { automation: name.clone(), state, ..paging.into() };
            let runs = connection.list_up_to(&routes::LIST_AUTOMATION_RUNS, limit, query).await?;
            printer.print(&runs, |runs| listing(RUN_HEADINGS, runs.iter().rev().map(run_row)))?;
        }
        AutomationCommand::Deliveries { source, state, limit } => {
            let query = |paging: Paging| DeliveryListing { source: source.clone(), state, ..paging.into() };
            let webhooks = connection.list_up_to(&routes::LIST_DELIVERIES, limit, query).await?;
            printer.print(&webhooks, |webhooks| {
                listing(["FROM", "STATE", "RECEIVED", "OUTCOME"], webhooks.iter().rev().map(delivery_row))
            })?;
        }
    }
    Ok(0)
}

fn describe_automations(automations: &[AutomationInfo]) -> String {
    let row = |AutomationInfo { name, trigger, path, next, image, user, problems, .. }: &AutomationInfo| {
        let state = if problems.is_empty() { "ready" } else { "broken" };
        let detail = path.clone().or(next.map(relative)).unwrap_or_default();
        [
            name.to_string(),
            state.to_owned(),
            image.to_string(),
            user.to_string(),
            format!("{trigger} {detail}"),
        ]
    };
    let mut text = listing(["NAME", "STATE", "IMAGE", "USER", "TRIGGER"], automations.iter().map(row));
    for AutomationInfo { name, problems, .. } in automations {
        text.extend(problems.iter().map(|problem| printable(&format!("\n{name} is broken: {problem}"))));
    }
    text
}

/// Returns the status to exit with.
fn print_run(printer: Printer, run: &RunInfo) -> Result<u8> {
    printer.print(run, |run| listing(RUN_HEADINGS, [run_row(run)]))?;
    Ok(run.error.is_some().into())
}

fn run_row(run: &RunInfo) -> [String; 6] {
    let remark =
        run.error.as_ref().or(run.question.as_ref()).map(|text| format!(": {text}")).unwrap_or_default();
    let retry = run.retried_as.map(|id| format!(" (retried as {id})")).unwrap_or_default();
    [
        run.automation.clone(),
        run.state.name().to_owned(),
        run.id.to_string(),
        run.occurrences.to_string(),
        relative(run.created),
        printable(&format!("{}{remark}{retry}", run.title).replace('\n', " ")),
    ]
}

fn delivery_row(
    DeliveryInfo { source, state, address, received, outcome, .. }: &DeliveryInfo,
) -> [String; 4] {
    let address = address.as_ref().map(|address| format!(" (from {address})")).unwrap_or_default();
    let outcome = printable(outcome.as_deref().unwrap_or_default()) + &address;
    [printable(source), state.name().to_owned(), relative(*received), outcome]
}
