//! `rewarm snapshot ...`.

use anyhow::Result;
use rewarm_api::{Code, Failure, SnapshotId, SnapshotInfo, routes};

use crate::arguments::SnapshotCommand;
use crate::daemon::Connection;
use crate::output::{Printer, bytes, fields, listing, relative};

pub(super) async fn dispatch(
    connection: &Connection,
    printer: Printer,
    command: SnapshotCommand,
) -> Result<u8> {
    match command {
        SnapshotCommand::List { vm } => {
            let vm = vm.as_deref().map(super::vm::parse).transpose()?;
            let mut snapshots: Vec<SnapshotInfo> = connection.list(&routes::LIST_SNAPSHOTS).await?;
            snapshots.retain(|snapshot| vm.is_none_or(|vm| vm == snapshot.vm));
            printer.print(&snapshots, |snapshots| {
                listing(["ID", "VM", "IMAGE", "ENGINE", "TAKEN", "ADDED"], snapshots.iter().map(row))
            })?;
        }
        SnapshotCommand::Show { id } => {
            printer.print(&connection.get(&routes::GET_SNAPSHOT.at(parse(&id)?)).await?, details)?
        }
        SnapshotCommand::Rm { ids } => {
            let mut removed: Vec<SnapshotId> = Vec::new();
            for id in ids.iter().map(|id| parse(id)).collect::<Result<Vec<_>, _>>()? {
                removed.push(connection.delete(&routes::REMOVE_SNAPSHOT.at(id)).await?);
            }
            printer.print(&removed, |_| String::new())?;
        }
    }
    Ok(0)
}

pub(super) fn parse(id: &str) -> Result<SnapshotId, Failure> {
    id.parse().map_err(|error| Failure::new(Code::UnknownSnapshot, error))
}

fn row(snapshot: &SnapshotInfo) -> [String; 6] {
    [
        snapshot.id.to_string(),
        snapshot.vm.to_string(),
        snapshot.image.to_string(),
        snapshot.engine.to_string(),
        relative(snapshot.created),
        bytes(snapshot.added_bytes),
    ]
}

fn details(snapshot: &SnapshotInfo) -> String {
    let SnapshotInfo { cpus, memory_bytes, disk_bytes, pause_ms, durable_ms, .. } = *snapshot;
    let [id, vm, image, engine, taken, added] = row(snapshot);
    fields([
        ("id", id),
        ("VM", vm),
        ("image", image),
        ("engine", engine),
        (
            "machine",
            format!("{cpus} vCPUs, {} of memory, {} of disk", bytes(memory_bytes), bytes(disk_bytes)),
        ),
        ("taken", taken),
        ("memory changed", bytes(snapshot.changed_bytes)),
        ("added", added),
        ("pause", format!("{pause_ms} ms")),
        ("durable after", format!("{durable_ms} ms")),
    ])
}
