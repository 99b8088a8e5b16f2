//! What `rewarm disk` does in this host's data directory itself, and not through the daemon.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rewarm_api::{Code, Disk, Failure, Name, Nothing, Progress, Reference, routes};
use rewarm_blockstore::{Error, ManifestId, Meter, Reader, Resolved};
use rewarm_daemon::failure;
use rewarm_storage::{Slots, wire};

use super::export::{Kind, RawOutput};
use super::files::{Destination, writing};
use crate::daemon::Connection;
use crate::output::Printer;

/// How often a disk is resolved before giving up on a cache that keeps being deleted.
const OPEN_ATTEMPTS: usize = 8;
const PIECE_BYTES: usize = 1 << 20;
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

/// `None` if all that was left of the disk was changes to it.
pub(super) async fn remove(connection: &Connection, name: &Name, force: bool) -> Result<Option<Disk>> {
    let leftovers = Slots::existing_leftovers(&connection.data_dir, name).map_err(failure)?;
    if !leftovers.is_empty() && !force {
        let message = format!(
            "a crashed `disk serve` left changes to `{name}`; store them with `rewarm disk serve {name} --resume \
             --commit NEW`, or drop them too with --force"
        );
        return Err(Failure::new(Code::Uncommitted, message).into());
    }
    let removed = match connection.remove(&routes::REMOVE_DISK.at(name.clone()), name).await {
        Err(error) if is_unknown(&error) && !leftovers.is_empty() => None,
        removed => removed?,
    };
    leftovers.into_iter().try_for_each(|leftover| leftover.slot.delete()).map_err(failure)?;
    Ok(removed)
}

pub(super) fn is_unknown(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.code == Code::UnknownDisk)
}

pub(super) async fn resolve(connection: &Connection, manifest: ManifestId) -> Result<Resolved> {
    let resolved = connection.post(&routes::RESOLVE_MANIFEST.at(manifest.to_string()), &Nothing {}).await?;
    Ok(serde_json::from_value(resolved)?)
}

/// Opens a manifest in this process. From then on reading it needs no daemon.
pub(super) async fn open(connection: &Connection, manifest: ManifestId) -> Result<Reader> {
    let mut attempts = 0..OPEN_ATTEMPTS;
    loop {
        match Reader::open(&resolve(connection, manifest).await?) {
            Err(Error::Evicted { .. }) if attempts.next().is_some() => {}
            reader => {
                return Ok(reader
                    .map_err(failure)?
                    .with_credentials(&wire::credentials(&connection.context.credentials)));
            }
        }
    }
}

/// Exports a disk by reading its packs in this process.
pub(super) async fn export(
    connection: &Connection,
    printer: Printer,
    name: &Reference,
    path: &Path,
) -> Result<()> {
    crate::service::raise_descriptor_limit()?;
    let disk = super::find(connection, name).await?;
    let reader = open(connection, disk.manifest.parse()?).await?;
    let destination = Destination::open(path, printer)?;
    let mut output = RawOutput::begin(&destination, path, reader.len())?;

    connection.progress.show(Progress::Step(format!("Exporting {name}")));
    let meter = Arc::new(Meter::default());
    let watched = Arc::clone(&meter);
    let write = rewarm_machine::blocking(move || {
        output.copy_from(&reader, &meter)?;
        output.finish(reader.len())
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

impl RawOutput {
    /// Writes all of a disk in this host's store. A regular file is filled in the order of the packs, which is quicker.
    fn copy_from(&mut self, reader: &Reader, meter: &Meter) -> Result<()> {
        if self.kind == Kind::SparseFile {
            return reader.export(&self.file, meter).map_err(|error| match error {
                Error::Output { cause, .. } => anyhow::Error::from(cause).context(writing(&self.path)),
                error => failure(error).into(),
            });
        }
        meter.expect(reader.len());
        let mut buffer = vec![0; PIECE_BYTES];
        for offset in (0..reader.len()).step_by(PIECE_BYTES) {
            let piece = &mut buffer[..usize::try_from(reader.len() - offset)?.min(PIECE_BYTES)];
            reader
                .read_at(piece, offset)
                .and_then(|()| meter.advance(piece.len() as u64))
                .map_err(failure)?;
            self.write(piece)?;
        }
        Ok(())
    }
}
