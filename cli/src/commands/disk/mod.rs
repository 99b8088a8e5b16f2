//! `rewarm disk ...`.

mod export;
mod files;
#[cfg(feature = "host")]
mod local;
#[cfg(feature = "host")]
mod serve;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use rewarm_api::{
    Apply, Diff, DiffFormat, Diffed, Disk, DiskFormat, Import, ImportOptions, Name, Naming, Reference, routes,
};

use self::files::{Destination, upload};
use crate::arguments::{DiffFormatArgument, DiskCommand, ImageFormat};
use crate::daemon::{Connection, Pipes};
use crate::output::{Printer, bytes, listing, relative};
use crate::progress::say;

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: DiskCommand) -> Result<u8> {
    match command {
        DiskCommand::Import { file, name, force, format, allow_backing_outside } => {
            let format = format.map(|format| match format {
                ImageFormat::Raw => DiskFormat::Raw,
                ImageFormat::Qcow2 => DiskFormat::Qcow2,
            });
            let (file, input) = upload(&file, connection.is_remote)?;
            let options = ImportOptions { format, allow_backing_outside };
            let request = Import { file, naming: Naming { name, force }, options };
            let disk =
                connection.exchange(&routes::IMPORT_DISK, &request, Pipes { input, output: None }).await?;
            print_new(printer, &disk)?;
        }
        DiskCommand::Apply { file, name, base, force } => {
            let (file, input) = upload(&file, connection.is_remote)?;
            let request = Apply {
                file,
                naming: Naming { name, force },
                base,
                credentials: connection.context.credentials.clone(),
            };
            let disk =
                connection.exchange(&routes::APPLY_DIFF, &request, Pipes { input, output: None }).await?;
            print_new(printer, &disk)?;
        }
        DiskCommand::Diff { base, target, file, format } => {
            let format = match format {
                DiffFormatArgument::Rewarm => DiffFormat::Rewarm,
                DiffFormatArgument::Bdiff => DiffFormat::Bdiff,
            };
            let request = Diff { base, target, format, credentials: connection.context.credentials.clone() };
            files::until_signalled(diff(connection, printer, &request, &file)).await?;
        }
        DiskCommand::Export { name, file } => {
            files::until_signalled(export::export(connection, printer, &name, &file)).await?;
        }
        DiskCommand::List => {
            printer.print(&connection.list(&routes::LIST_DISKS).await?, |disks: &Vec<Disk>| {
                let row = |disk: &Disk| {
                    let manifest = format!("{:.12}", disk.manifest);
                    [
                        disk.name.to_string(),
                        bytes(disk.size_bytes),
                        relative(disk.created),
                        bytes(disk.added_bytes),
                        manifest,
                    ]
                };
                listing(["NAME", "SIZE", "CREATED", "ADDED", "MANIFEST"], disks.iter().map(row))
            })?
        }
        DiskCommand::Rm { names, force } => {
            let mut removed = Vec::new();
            for name in names {
                removed.extend(remove(connection, &name, force).await?);
            }
            printer.print(&removed, |_| String::new())?;
        }
        #[cfg(feature = "host")]
        DiskCommand::Serve(arguments) => serve::serve(connection, printer, arguments).await?,
        #[cfg(not(feature = "host"))]
        DiskCommand::Serve(_) => super::needs_host()?,
    }
    Ok(0)
}

fn print_new(printer: Printer, disk: &Disk) -> Result<()> {
    say(&format!("Stored {}, adding {} to the store", bytes(disk.size_bytes), bytes(disk.added_bytes)));
    printer.print(disk, |disk| disk.name.to_string())
}

async fn diff(connection: &Connection, printer: Printer, request: &Diff, path: &Path) -> Result<()> {
    let destination = Destination::open(path, printer)?;
    let mut output = |data: &[u8]| destination.file().write_all(data).with_context(|| files::writing(path));
    let diffed: Diffed = connection
        .exchange(&routes::DIFF_DISKS, request, Pipes { input: None, output: Some(&mut output) })
        .await?;
    destination.finish()?;
    let Diffed { changed_bytes, zeroed_bytes, file_bytes } = diffed;
    say(&format!(
        "{} changed and {} zeroed, in a diff of {}",
        bytes(changed_bytes),
        bytes(zeroed_bytes),
        bytes(file_bytes)
    ));
    printer.print(&diffed, |_| String::new())
}

#[cfg_attr(
    not(feature = "host"),
    expect(unused_variables, reason = "only a host has changes that `force` drops")
)]
async fn remove(connection: &Connection, name: &Name, force: bool) -> Result<Option<Disk>> {
    #[cfg(feature = "host")]
    if !connection.is_remote {
        return local::remove(connection, name, force).await;
    }
    connection.remove(&routes::REMOVE_DISK.at(name.clone()), name).await
}

async fn find(connection: &Connection, name: &Reference) -> Result<Disk> {
    connection.get(&routes::GET_DISK.at(name.clone())).await
}
