//! `rewarm memory ...`.

use anyhow::Result;
use rewarm_daemon::api::{MemoryInfo, ProposalId};
use rewarm_daemon::{Code, Failure};

use crate::arguments::MemoryCommand;
use crate::daemon::Connection;
use crate::output::{Printer, printable};

pub(super) async fn dispatch(
    connection: &Connection,
    printer: Printer,
    command: MemoryCommand,
) -> Result<u8> {
    let (verb, ids) = match command {
        MemoryCommand::Approve { ids } => ("approve", ids),
        MemoryCommand::Reject { ids } => ("reject", ids),
        MemoryCommand::List => {
            let list = |memories: &Vec<MemoryInfo>| {
                memories.iter().map(|memory| describe(connection, memory)).collect()
            };
            return printer.print(&connection.list("/v1/memories").await?, list).map(|()| 0);
        }
    };
    let mut decided: Vec<MemoryInfo> = Vec::new();
    for id in ids {
        let id: ProposalId = id.parse().map_err(|error| Failure::new(Code::NotFound, error))?;
        decided.push(connection.post(&format!("/v1/memories/{id}/{verb}"), &()).await?);
    }
    printer.print(&decided, |_| String::new())?;
    Ok(0)
}

/// A memory is its file. A proposal is shown whole, since that is what gets approved.
fn describe(
    connection: &Connection,
    MemoryInfo { id, file, text, reason, session, .. }: &MemoryInfo,
) -> String {
    let Some((id, session)) = id.zip(*session) else {
        return format!(
            "{}\n",
            connection.local_data_dir().unwrap_or_default().join("memories").join(file).display()
        );
    };
    let verb = if text.is_some() { "save" } else { "remove" };
    let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let content: String =
        text.iter().flat_map(|text| text.lines()).map(|line| format!("    {line}\n")).collect();
    printable(&format!("\n{id}  {session} proposes to {verb} {}{reason}\n{content}", file.display()))
}
