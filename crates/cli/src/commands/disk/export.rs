//! `rewarm disk export`. It reads the packs in this process, unless they are on another host or in a fleet's bucket.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rewarm_blockstore::{Error, Meter, Reader};
use rewarm_server::Failure;
use rewarm_server::api::{Disk, Export, Progress, Reference, Status};

use super::files::{Destination, writing};
use crate::daemon::{Connection, Pipes};
use crate::output::Printer;

const PIECE_BYTES: usize = 1 << 20;
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

pub(super) async fn export(
    connection: &Connection,
    printer: Printer,
    name: &Reference,
    path: &Path,
) -> Result<()> {
    if connection.is_remote || connection.get::<Status>("/v1/status").await?.host.is_some() {
        return receive(connection, printer, name, path).await;
    }
    crate::service::raise_descriptor_limit()?;
    let disk = super::find(connection, name).await?;
    let reader = super::open(connection, disk.manifest).await?;
    let destination = Destination::open(path, printer)?;
    let (file, is_regular) =
        (destination.file().try_clone()?, matches!(destination, Destination::Replacing(..)));

    connection.progress.show(Progress::Step(format!("Exporting {name}")));
    let (meter, path) = (Arc::new(Meter::default()), path.to_owned());
    let watched = Arc::clone(&meter);
    let write = rewarm_machine::blocking(move || match is_regular {
        true => reader.export(&file, &meter).map_err(|error| match error {
            Error::Output { cause, .. } => anyhow::Error::from(cause).context(writing(&path)),
            error => Failure::from(error).into(),
        }),
        false => write_through(&reader, &file, &path, &meter),
    });
    let report = async {
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            connection.progress.advance(watched.read());
        }
    };
    tokio::select! {
        written = write => written?,
        () = report => {}
    }
    destination.finish()?;
    connection.progress.finish();
    printer.print(&disk, |_| String::new())
}

async fn receive(connection: &Connection, printer: Printer, name: &Reference, path: &Path) -> Result<()> {
    let destination = Destination::open(path, printer)?;
    let (mut file, is_regular) = (destination.file(), matches!(destination, Destination::Replacing(..)));
    let mut output = |piece: &[u8]| {
        let is_hole = is_regular && piece.iter().all(|&byte| byte == 0);
        if is_hole { file.seek_relative(piece.len() as i64) } else { file.write_all(piece) }
            .with_context(|| writing(path))
    };
    let request = Export { name: name.clone(), credentials: Default::default() };
    let disk: Disk = connection
        .exchange("/v1/store/export", &request, Pipes { input: None, output: Some(&mut output) })
        .await?;
    if is_regular {
        destination.file().set_len(disk.size_bytes).with_context(|| writing(path))?;
    }
    destination.finish()?;
    printer.print(&disk, |_| String::new())
}

/// Writes every byte, zeros too.
fn write_through(reader: &Reader, mut file: &File, path: &Path, meter: &Meter) -> Result<()> {
    let (len, is_device) = (reader.len(), file.metadata()?.file_type().is_block_device());
    if is_device {
        let capacity = file.seek(SeekFrom::End(0))?;
        ensure!(capacity >= len, "{} holds {capacity} bytes, and the disk has {len}", path.display());
        file.rewind()?;
    }
    meter.expect(len);
    let mut buffer = vec![0; PIECE_BYTES];
    for offset in (0..len).step_by(PIECE_BYTES) {
        let piece = &mut buffer[..usize::try_from(len - offset)?.min(PIECE_BYTES)];
        reader
            .read_at(piece, offset)
            .and_then(|()| meter.advance(piece.len() as u64))
            .map_err(Failure::from)?;
        file.write_all(piece).with_context(|| writing(path))?;
    }
    if is_device { file.sync_data().with_context(|| writing(path)) } else { Ok(()) }
}
