//! `rewarm status` and `shutdown`.

use anyhow::Result;
use rewarm_api::{Client, Code, Shutdown, Status, routes};
use serde_json::json;

use crate::daemon::Connection;
use crate::output::{Printer, fields, relative};

pub(super) async fn daemon(connection: &Connection, printer: Printer) -> Result<u8> {
    printer.print(&connection.get(&routes::GET_STATUS).await?, |status: &Status| {
        fields([
            ("pid", status.pid.to_string()),
            ("version", status.version.clone()),
            ("data directory", status.data_dir.display().to_string()),
            ("started", relative(status.started) + if status.on_demand { ", on demand" } else { "" }),
            ("listens at", status.url.clone().unwrap_or_else(|| "its socket only".to_owned())),
            ("fleet", status.host.as_ref().map_or("none".to_owned(), |host| format!("a member, as {host}"))),
            ("images", status.images.to_string()),
            ("VMs", status.vms.to_string()),
            ("warm VMs", status.warm_vms.to_string()),
        ])
    })?;
    Ok(0)
}

pub(super) async fn shutdown(connection: &Connection, printer: Printer, force: bool) -> Result<u8> {
    stop(connection, force).await?;
    printer.print(&json!({ "running": false }), |_| String::new())?;
    Ok(0)
}

pub(super) async fn stop(connection: &Connection, force: bool) -> Result<()> {
    let request =
        async |client: &Client| client.post(&routes::SHUT_DOWN, &Shutdown { force, keep_vms: false }).await;
    // Leased VMs outlive a daemon that was killed, and it takes another to see to them.
    let vms = std::fs::read_dir(connection.data_dir.join("vms"));
    let has_vms = !connection.is_remote && vms.is_ok_and(|mut entries| entries.next().is_some());
    match request(&connection.client).await {
        Err(failure) if failure.code == Code::NoDaemon && has_vms => connection.call(request).await?,
        Err(failure) if failure.code == Code::NoDaemon && !connection.is_remote => {}
        answer => answer?,
    }
    if connection.data_dir.exists() {
        connection.client.wait_for_exit().await?;
    }
    Ok(())
}
