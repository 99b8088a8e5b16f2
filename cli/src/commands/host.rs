//! `rewarm host ...`: a fleet's hosts.

use anyhow::Result;
use rewarm_daemon::api::{Drain, Drained, Duty, HostInfo, Joined, Reporter, Status};
use rewarm_daemon::{Code, Failure};

use super::status;
use crate::arguments::HostCommand;
use crate::daemon::Connection;
use crate::output::{Printer, fields, listing, printable, relative};
use crate::progress::say;

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: HostCommand) -> Result<u8> {
    match command {
        HostCommand::List => {
            printer.print(&connection.list("/v1/hosts").await?, |hosts: &Vec<HostInfo>| {
                listing(
                    ["ID", "NAME", "STATE", "ADDRESS", "VERSION", "ENGINE", "VMS", "IMAGES", "SEEN"],
                    hosts.iter().map(row),
                )
            })?
        }
        HostCommand::Drain { host, undo } => {
            let host = match host {
                Some(host) => host,
                None => own_id(connection).await?,
            };
            let drained: Drained =
                connection.post(&format!("{}/drain", route(&host)), &Drain { undo }).await?;
            printer.print(&drained, |drained| if undo { String::new() } else { describe(drained) })?;
        }
        HostCommand::Rm { host } => {
            let removed: HostInfo =
                connection.call(async |client| client.delete(&route(&host)).await).await?;
            printer.print(&removed, |_| String::new())?;
        }
        HostCommand::Join => printer.print(&join(connection).await?, |joined| {
            fields([
                ("host", joined.host.clone()),
                ("disks and images", joined.names.to_string()),
                ("snapshots", joined.snapshots.to_string()),
                ("VMs", joined.vms.to_string()),
                ("rows", format!("{} copied, {} left as the fleet had them", joined.rows, joined.rows_kept)),
            ])
        })?,
    }
    Ok(0)
}

/// With `--server` it would be whichever host a load balancer picks.
async fn own_id(connection: &Connection) -> Result<String> {
    connection.require_local("`host drain` with no host named")?;
    let Status { host, .. } = connection.get("/v1/status").await?;
    Ok(host.ok_or_else(|| Failure::new(Code::WrongState, "this host is in no fleet"))?)
}

async fn join(connection: &Connection) -> Result<Joined> {
    connection.require_local("`host join`")?;
    let (data_dir, context) = (connection.data_dir.clone(), connection.context.clone());
    rewarm_daemon::check_join(&data_dir, &context)?;
    status::stop(connection, false).await?;
    let (sender, mut steps) = tokio::sync::mpsc::unbounded_channel();
    let report = Reporter::new(move |progress| _ = sender.send(progress));
    let work = move || {
        Ok(tokio::runtime::Runtime::new()?.block_on(rewarm_daemon::join(&data_dir, &context, &report))?)
    };
    let joining = tokio::task::spawn_blocking(work);
    while let Some(progress) = steps.recv().await {
        connection.progress.show(progress);
    }
    connection.progress.finish();
    joining.await?.inspect(|_| say("this host is a member now; start its daemon with `rewarm serve`"))
}

fn route(host: &str) -> String {
    format!("/v1/hosts/{}", url::form_urlencoded::byte_serialize(host.as_bytes()).collect::<String>())
}

fn describe(Drained { host, sessions, moved, paused }: &Drained) -> String {
    fields([
        ("host", host.clone()),
        ("sessions handed over", sessions.len().to_string()),
        ("VMs moved", moved.len().to_string()),
        ("VMs left paused", paused.len().to_string()),
    ])
}

fn row(host: &HostInfo) -> [String; 9] {
    let state = match host.state {
        Duty::Ready => "ready",
        Duty::Draining => "draining",
        Duty::Stopped => "stopped",
        Duty::Lost => "lost",
    };
    [
        host.id.clone(),
        printable(&host.name),
        state.to_owned(),
        host.address.clone(),
        host.version.clone(),
        host.engine.map_or("none".to_owned(), |engine| engine.to_string()),
        format!("{} of {}", host.vms, host.max_vms),
        host.images.len().to_string(),
        relative(host.seen),
    ]
}
