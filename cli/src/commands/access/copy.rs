//! `rewarm vm cp`. The files are read and written here, so they are the user's and not the daemon's.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rewarm_api::{Code, Failure, Files, routes};
use rewarm_guest::tree;
use rewarm_types::VmId;
use serde::Serialize;

use crate::commands::vm;
use crate::daemon::{Connection, Pipes};
use crate::output::Printer;
use crate::progress::say;

const BUFFER_BYTES: usize = 64 * 1024;

#[derive(Serialize)]
struct Copied<'a> {
    source: &'a str,
    destination: &'a str,
}

pub(super) async fn copy(
    connection: &Connection,
    printer: Printer,
    source: &str,
    destination: &str,
    user: Option<String>,
) -> Result<()> {
    let refusal = |message| Err(Failure::new(Code::BadRequest, message).into());
    match (in_vm(source), in_vm(destination)) {
        (None, Some((id, path))) => {
            let files = Files { path: path.to_owned(), name: tree::name(source).map(str::to_owned), user };
            upload(connection, id, source.into(), &files).await
        }
        (Some((id, path)), None) => {
            let target =
                tree::target(Path::new(destination), tree::name(path).map(Path::new)).map_err(failed)?;
            download(connection, id, &Files { path: path.to_owned(), name: None, user }, target).await
        }
        (None, None) => {
            refusal("neither path is in a VM; write one as ID:PATH, with an id from `rewarm vm list`")
        }
        (Some(_), Some(_)) => refusal("both paths are in VMs; copy out of one, and then into the other"),
    }?;
    printer.print(&Copied { source, destination }, |_| String::new())
}

/// Splits `ID:PATH`. Only a VM's id counts before the colon, so other names with one are local.
fn in_vm(text: &str) -> Option<(&str, &str)> {
    let (id, path) = text.split_once(':').filter(|(id, _)| id.parse::<VmId>().is_ok())?;
    Some((id, if path.is_empty() { "." } else { path }))
}

async fn upload(connection: &Connection, id: &str, source: PathBuf, files: &Files) -> Result<()> {
    let (reader, writer) = io::pipe()?;
    let (finish, mut finished) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let skipped = |path: &Path| {
            say(&format!("left out {}, which is a socket, a pipe or a device", path.display()));
        };
        // The result comes before the end of the pipe, so it is there by the time that the guest has answered.
        _ = finish.send(tree::pack(&[&source], BufWriter::with_capacity(BUFFER_BYTES, &writer), skipped));
    });
    let pipes = Pipes { input: Some(File::from(OwnedFd::from(reader))), output: None };
    let sent = connection.exchange(&routes::UPLOAD.at(vm::parse(id)?), files, pipes).await;
    match finished.try_recv() {
        Ok(Err(error)) if error.kind() != ErrorKind::BrokenPipe => Err(failed(error).into()),
        _ => sent,
    }
}

async fn download(connection: &Connection, id: &str, files: &Files, target: PathBuf) -> Result<()> {
    let (reader, mut writer) = io::pipe()?;
    let unpacking = tokio::task::spawn_blocking(move || {
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
        tree::unpack(&mut reader, &target)?;
        // The zeros that end an archive. A guest that sends more than that finds the pipe closed.
        io::copy(&mut io::Read::take(reader, BUFFER_BYTES as u64), &mut io::sink())
    });
    let mut sink = |bytes: &[u8]| Ok(writer.write_all(bytes)?);
    let pipes = Pipes { input: None, output: Some(&mut sink) };
    let received: Result<()> = connection.exchange(&routes::DOWNLOAD.at(vm::parse(id)?), files, pipes).await;
    drop(writer);
    match (received, unpacking.await?) {
        // It cut the archive short, and says why.
        (Err(error), _) if !error.is::<io::Error>() => Err(error),
        (_, Err(error)) => Err(failed(error).into()),
        (Err(_), Ok(_)) => {
            Err(failed(io::Error::other("the VM went on sending after the archive's end")).into())
        }
        (Ok(()), Ok(_)) => Ok(()),
    }
}

fn failed(error: io::Error) -> Failure {
    Failure::new(Code::CopyFailed, format!("cannot copy: {error}"))
}
