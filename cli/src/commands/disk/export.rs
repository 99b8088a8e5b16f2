//! `rewarm disk export`. It reads the packs in this process, unless they are on another host or in a fleet's bucket.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rewarm_api::{Disk, Export, Reference, routes};

use super::files::{Destination, writing};
use crate::daemon::{Connection, Pipes};
use crate::output::Printer;

pub(super) async fn export(
    connection: &Connection,
    printer: Printer,
    name: &Reference,
    path: &Path,
) -> Result<()> {
    #[cfg(feature = "host")]
    if !connection.is_remote && connection.get(&routes::GET_STATUS).await?.host.is_none() {
        return super::local::export(connection, printer, name, path).await;
    }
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
pub(super) struct RawOutput {
    pub(super) file: File,
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A new regular file, in which zeros become holes.
    SparseFile,
    BlockDevice,
    /// Anything else, such as a pipe.
    Stream,
}

impl RawOutput {
    /// Refuses a block device that is too small, before anything is written to it.
    pub(super) fn begin(destination: &Destination, path: &Path, disk_bytes: u64) -> Result<Self> {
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

    pub(super) fn write(&mut self, piece: &[u8]) -> Result<()> {
        let is_hole = self.kind == Kind::SparseFile && piece.iter().all(|&byte| byte == 0);
        let written =
            if is_hole { self.file.seek_relative(piece.len() as i64) } else { self.file.write_all(piece) };
        written.with_context(|| writing(&self.path))
    }

    pub(super) fn finish(self, disk_bytes: u64) -> Result<()> {
        let finished = match self.kind {
            // The disk may end in a hole.
            Kind::SparseFile => self.file.set_len(disk_bytes),
            Kind::BlockDevice => self.file.sync_data(),
            Kind::Stream => Ok(()),
        };
        finished.with_context(|| writing(&self.path))
    }
}
