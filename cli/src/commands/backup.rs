//! `rewarm backup` and `rewarm restore`.

use std::path::Path;

use anyhow::Result;
use rewarm_api::{BackupInfo, NewBackup, routes};

use crate::context::host_path;
use crate::daemon::Connection;
use crate::output::{Printer, bytes, fields};

pub(super) async fn back_up(connection: &Connection, printer: Printer, folder: &Path) -> Result<u8> {
    let request = NewBackup { folder: host_path(connection.is_remote, folder)? };
    printer.print(&connection.follow(&routes::BACK_UP, &request).await?, describe)?;
    Ok(0)
}

#[cfg(feature = "host")]
pub(super) async fn restore(
    connection: &Connection,
    printer: Printer,
    folder: Option<std::path::PathBuf>,
) -> Result<u8> {
    connection.require_local("`restore`")?;
    crate::service::raise_descriptor_limit()?;
    let data_dir = connection.data_dir.clone();
    let folder = folder.map(std::path::absolute).transpose()?;
    let embedded = crate::programs::Embedded::load(&data_dir)?;
    let work = async move |report| {
        rewarm_daemon::restore(&data_dir, folder.as_deref(), embedded.programs(), &report).await
    };
    printer.print(&connection.without_daemon(work).await?, describe)?;
    Ok(0)
}

fn describe(backup: &BackupInfo) -> String {
    fields([
        ("disks and images", backup.names.to_string()),
        ("snapshots", backup.snapshots.to_string()),
        ("VMs", backup.vms.to_string()),
        ("copied", bytes(backup.copied_bytes)),
    ])
}
