//! `rewarm disk export`. It reads the packs in this process, unless they are on another host or in a fleet's bucket.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rewarm_api::{Disk, Export, Progress, Reference, routes};
use rewarm_blockstore::{Error, Meter, Reader};
use rewarm_daemon::failure;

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
    if connection.is_remote || connection.get(&routes::GET_STATUS).await?.host.is_some() {
        return receive(connection, printer, name, path).await;
    }
    crate::service::raise_descriptor_limit()?;
    let disk = super::find(connection, name).await?;
    let reader = super::open(connection, disk.manifest.parse()?).await?;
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

async fn receive(connection: &Connection, printer: Printer, name: &Reference, path: &Path) -> Result<()> {
    let expected_bytes = super::find(connection, name).await?.size_bytes;
    let destination = Destination::open(path, printer)?;
    let mut output = RawOutput::begin(&destination, path, expected_bytes)?;
    let request = Export { name: name.clone(), credentials: Default::default() };
    let pipes = Pipes { input: None, output: Some(&mut |piece: &[u8]| output.write(piece)) };
    let disk: Disk = connection.exchange(&routes::EXPORT_DISK, &request, pipes).await?;
    output.finish(disk.size_bytes)?;
    destination.finish()?;
    printer.print(&disk, |_| String::new())
}

/// Writes a raw image from its start to its end.
struct RawOutput {
    file: File,
    path: PathBuf,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A new regular file, in which zeros become holes.
    SparseFile,
    BlockDevice,
    /// Anything else, such as a pipe.
    Stream,
}

impl RawOutput {
    /// Refuses a block device that is too small, before anything is written to it.
    fn begin(destination: &Destination, path: &Path, disk_bytes: u64) -> Result<Self> {
        let mut file = destination.file().try_clone()?;
        let kind = if matches!(destination, Destination::Replacing(..)) {
            Kind::SparseFile
        } else if file.metadata()?.file_type().is_block_device() {
            let capacity = file.seek(SeekFrom::End(0))?;
            ensure!(
                capacity >= disk_bytes,
                "{} holds {capacity} bytes, and the disk has {disk_bytes}",
                path.display()
            );
            file.rewind()?;
            Kind::BlockDevice
        } else {
            Kind::Stream
        };
        Ok(Self { file, path: path.to_owned(), kind })
    }

    fn write(&mut self, piece: &[u8]) -> Result<()> {
        let is_hole = self.kind == Kind::SparseFile && piece.iter().all(|&byte| byte == 0);
        let written =
            if is_hole { self.file.seek_relative(piece.len() as i64) } else { self.file.write_all(piece) };
        written.with_context(|| writing(&self.path))
    }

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

    fn finish(self, disk_bytes: u64) -> Result<()> {
        let finished = match self.kind {
            // The disk may end in a hole.
            Kind::SparseFile => self.file.set_len(disk_bytes),
            Kind::BlockDevice => self.file.sync_data(),
            Kind::Stream => Ok(()),
        };
        finished.with_context(|| writing(&self.path))
    }
}
