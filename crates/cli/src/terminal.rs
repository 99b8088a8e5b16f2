//! Makes a command in a VM behave like a local one: its input, output and signals are this process's.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use rewarm_server::api::{Channel, Control, Event, MAX_INPUT_BYTES, Outcome};
use rewarm_server::{Code, Incoming, StreamReader, StreamWriter};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};

use crate::copy_out::Archive;
use crate::daemon::Connection;
use crate::output::{Printer, report_failure};

/// How long a command has to end after a signal, before its VM is abandoned.
const SIGNAL_GRACE: Duration = Duration::from_secs(10);

/// The status that `timeout` uses.
const TIMED_OUT: u8 = 124;

/// How much of each output `--json` keeps.
const MAX_CAPTURED_BYTES: usize = 64 * 1024 * 1024;

/// What `--json` prints for a command.
#[derive(Serialize)]
struct Captured {
    #[serde(flatten)]
    outcome: Outcome,
    stdout: String,
    stderr: String,
    truncated: bool,
}

/// Opens a command's stream and returns the status to exit with.
pub(crate) async fn attach(
    connection: &Connection,
    printer: Printer,
    route: &str,
    request: &impl Serialize,
) -> Result<u8> {
    let (writer, reader) = connection.call(async |client| client.stream(route, request).await).await?;
    let input_wanted = Notify::new();
    tokio::select! {
        status = receive(connection, printer, reader, &input_wanted) => status,
        signal = send(writer, &input_wanted) => Ok(killed_by(signal?)),
    }
}

async fn receive(
    connection: &Connection,
    printer: Printer,
    mut reader: StreamReader<Outcome>,
    input_wanted: &Notify,
) -> Result<u8> {
    let mut captured = [Vec::new(), Vec::new()];
    let mut truncated = false;
    let mut archive = Archive::default();
    loop {
        match reader.next().await? {
            Incoming::Data(Channel::Archive, bytes) => archive.write(&bytes)?,
            Incoming::Data(channel, bytes) => {
                let index = usize::from(channel == Channel::Stderr);
                if printer.json {
                    let room = MAX_CAPTURED_BYTES - captured[index].len();
                    truncated |= bytes.len() > room;
                    captured[index].extend_from_slice(&bytes[..bytes.len().min(room)]);
                    continue;
                }
                // On another thread, so that signals are still handled while a pipe is full.
                let write = move || match channel {
                    Channel::Stderr => io::stderr().write_all(&bytes),
                    _ => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()),
                };
                match rewarm_machine::blocking(write).await {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                        return Ok(killed_by(Signal::SIGPIPE));
                    }
                    written => written?,
                }
            }
            Incoming::Event(Event::Progress(progress)) => connection.progress.show(progress),
            Incoming::Event(Event::Advanced { .. }) => {}
            Incoming::Event(Event::InputWanted) => {
                connection.progress.finish();
                input_wanted.notify_one();
            }
            Incoming::Event(Event::Copied(path)) => std::mem::take(&mut archive).unpack(&path)?,
            Incoming::Event(Event::Failed(failure)) if failure.code == Code::Timeout => {
                report_failure(&failure.into(), printer.json);
                return Ok(TIMED_OUT);
            }
            Incoming::Event(Event::Failed(failure)) => return Err(failure.into()),
            Incoming::Event(Event::Done(outcome)) => {
                let status = outcome.status;
                let [stdout, stderr] = captured.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
                printer.print(&Captured { outcome, stdout, stderr, truncated }, |_| String::new())?;
                return Ok(status);
            }
        }
    }
}

/// Passes input and signals on. Returns only to give up on the command: at a second signal, or when it
/// outlasts the first.
///
/// Until the command starts, signals keep their usual effect. This process then dies, which ends the
/// build or the restore.
async fn send(mut writer: StreamWriter, input_wanted: &Notify) -> Result<Signal> {
    input_wanted.notified().await;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut quit = signal(SignalKind::quit())?;
    let (mut chunks, mut wanted) = (Some(read_input()?), true);
    let mut first_signal = None;
    let grace = tokio::time::sleep(Duration::MAX);
    tokio::pin!(grace);
    loop {
        let signal = tokio::select! {
            _ = interrupt.recv() => Signal::SIGINT,
            _ = terminate.recv() => Signal::SIGTERM,
            _ = quit.recv() => Signal::SIGQUIT,
            () = &mut grace => return Ok(first_signal.unwrap_or(Signal::SIGTERM)),
            () = input_wanted.notified() => {
                wanted = true;
                continue;
            }
            Some(chunk) = async { Some(chunks.as_mut()?.recv().await) }, if wanted => {
                wanted = false;
                match chunk {
                    Some(bytes) => writer.input(bytes).await,
                    None => {
                        chunks = None;
                        writer.control(Control::CloseInput).await;
                    }
                }
                continue;
            }
        };
        if first_signal.replace(signal).is_some() {
            return Ok(signal);
        }
        grace.set(tokio::time::sleep(SIGNAL_GRACE));
        writer.control(Control::Signal { signal: signal as i32 }).await;
    }
}

/// Reads on a thread that nothing waits for, since a read from a terminal may never return.
fn read_input() -> io::Result<mpsc::Receiver<Vec<u8>>> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (sender, chunks) = mpsc::channel(1);
    std::thread::spawn(move || {
        // A job in the background then gets an error from its terminal, instead of being stopped.
        _ = SigSet::from(Signal::SIGTTIN).thread_block();
        let mut buffer = vec![0; MAX_INPUT_BYTES];
        while let Ok(length @ 1..) = input.read(&mut buffer)
            && sender.blocking_send(buffer[..length].to_vec()).is_ok()
        {}
    });
    Ok(chunks)
}

fn killed_by(signal: Signal) -> u8 {
    128 + signal as u8
}
