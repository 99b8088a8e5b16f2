//! `rewarm host ...`: a fleet's hosts.

use anyhow::Result;
use rewarm_api::{Code, Drain, Drained, Failure, HostInfo, HostState, Status, routes};

use crate::arguments::HostCommand;
use crate::daemon::Connection;
use crate::output::{Printer, fields, listing, printable, relative};

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: HostCommand) -> Result<u8> {
    match command {
        HostCommand::List => {
            printer.print(&connection.list(&routes::LIST_HOSTS).await?, |hosts: &Vec<HostInfo>| {
                listing(
                    ["ID", "NAME", "STATE", "ADDRESS", "VERSION", "ENGINE", "VMS", "WARM", "IMAGES", "SEEN"],
                    hosts.iter().map(row),
                )
            })?
        }
        HostCommand::Drain { host, undo } => {
            let host = match host {
                Some(host) => host,
                None => own_id(connection).await?,
            };
            let drained: Drained = connection.post(&routes::DRAIN_HOST.at(host), &Drain { undo }).await?;
            printer.print(&drained, |drained| if undo { String::new() } else { describe(drained) })?;
        }
        HostCommand::Rm { host } => {
            let removed: HostInfo = connection.delete(&routes::REMOVE_HOST.at(host)).await?;
            printer.print(&removed, |_| String::new())?;
        }
        #[cfg(feature = "host")]
        HostCommand::Join => join(connection, printer).await?,
        #[cfg(not(feature = "host"))]
        HostCommand::Join => super::needs_host()?,
    }
    Ok(0)
}

/// This host's id. With `--server` it would be whichever host a load balancer picks, so that is refused.
async fn own_id(connection: &Connection) -> Result<String> {
    connection.require_local("`host drain` with no host named")?;
    let Status { host, .. } = connection.get(&routes::GET_STATUS).await?;
    Ok(host.ok_or_else(|| Failure::new(Code::WrongState, "this host is in no fleet"))?.to_string())
}

#[cfg(feature = "host")]
async fn join(connection: &Connection, printer: Printer) -> Result<()> {
    connection.require_local("`host join`")?;
    let data_dir = connection.data_dir.clone();
    let context = connection.context.clone();
    rewarm_daemon::check_join(&data_dir, &context).map_err(rewarm_daemon::failure)?;
    super::status::stop(connection, false).await?;
    let work = async move |report| rewarm_daemon::join(&data_dir, &context, &report).await;
    let joined = connection.without_daemon(work).await?;
    crate::progress::say("this host is a member now; start its daemon with `rewarm serve`");
    printer.print(&joined, |joined| {
        fields([
            ("host", joined.host.to_string()),
            ("disks and images", joined.names.to_string()),
            ("snapshots", joined.snapshots.to_string()),
            ("VMs", joined.vms.to_string()),
            ("rows", format!("{} copied, {} left as the fleet had them", joined.rows, joined.rows_kept)),
        ])
    })
}

fn describe(Drained { host, sessions, moved, paused }: &Drained) -> String {
    fields([
        ("host", host.to_string()),
        ("sessions handed over", sessions.len().to_string()),
        ("VMs moved", moved.len().to_string()),
        ("VMs left paused", paused.len().to_string()),
    ])
}

fn row(host: &HostInfo) -> [String; 10] {
    let state = match host.state {
        HostState::Ready => "ready",
        HostState::Draining => "draining",
        HostState::Stopped => "stopped",
        HostState::Lost => "lost",
    };
    [
        host.id.map_or("-".to_owned(), String::from),
        printable(&host.name),
        state.to_owned(),
        host.address.clone().unwrap_or("-".to_owned()),
        host.version.clone(),
        host.engine.map_or("none".to_owned(), |engine| engine.to_string()),
        format!("{} of {}", host.vms, host.max_vms),
        host.warm.len().to_string(),
        host.images.len().to_string(),
        relative(host.seen),
    ]
}
