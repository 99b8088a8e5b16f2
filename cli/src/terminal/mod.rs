//! Makes a command in a VM behave like a local one: its input, output and signals are this process's.

mod input;
mod raw;

use std::fs::File;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use rewarm_api::kind::Stream;
use rewarm_api::{
    Attachment, Channel, Code, Event, Failure, Incoming, Outcome, Progress, Route, StreamReader,
};
use serde::Serialize;
use tokio::sync::{Notify, oneshot};

use self::input::{Role, Signals};
use self::raw::Mode;
pub(crate) use self::raw::{hide_typing, size};
use crate::copy_out::CopyOut;
use crate::daemon::Connection;
use crate::output::{Printer, report_failure};
use crate::progress::say;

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

enum Ending {
    Done(Box<Outcome>),
    /// This process leaves as if the signal had killed it.
    Left(Signal),
}

/// From a command to this process.
struct Receiver<'a> {
    connection: &'a Connection,
    /// Standard output and error, with `--json`.
    captured: Option<[Vec<u8>; 2]>,
    truncated: bool,
    /// How far the output has been received, and how far it has been shown.
    received: Option<Attachment>,
    shown: Option<Attachment>,
    raw_mode: Option<Mode>,
}

/// Opens a command's stream and returns the status to exit with.
pub(crate) async fn attach<Request: Serialize>(
    connection: &Connection,
    printer: Printer,
    route: &Route<Stream, (), Request, Outcome>,
    request: &Request,
) -> Result<u8> {
    attach_with_files(connection, printer, route, request, Vec::new()).await
}

/// The same, for a request that has the tar streams in `files` to send before its command starts.
pub(crate) async fn attach_with_files<Request: Serialize>(
    connection: &Connection,
    printer: Printer,
    route: &Route<Stream, (), Request, Outcome>,
    request: &Request,
    files: Vec<File>,
) -> Result<u8> {
    let (writer, reader) = connection.call(async |client| client.stream(route, request).await).await?;
    let input_wanted = Notify::new();
    let (start, started) = oneshot::channel();
    let captured = printer.json.then(Default::default);
    let mut receiver =
        Receiver { connection, captured, truncated: false, received: None, shown: None, raw_mode: None };
    let ending = tokio::select! {
        ending = receiver.receive(reader, start, &input_wanted) => ending,
        signal = input::send(writer, files, started, &input_wanted) => signal.map(Ending::Left),
    };
    receiver.raw_mode = None;

    match ending.map_err(anyhow::Error::downcast::<Failure>) {
        Ok(Ending::Done(outcome)) => {
            let status = outcome.status;
            let truncated = receiver.truncated;
            let [stdout, stderr] = receiver
                .captured
                .unwrap_or_default()
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            printer.print(&Captured { outcome: *outcome, stdout, stderr, truncated }, |_| String::new())?;
            Ok(status)
        }
        Ok(Ending::Left(signal)) => {
            if let Some(place) = receiver.shown.filter(|place| place.detached && signal != Signal::SIGPIPE) {
                say(&format!("the command was left as it is; {}", place.advice()));
            }
            Ok(128 + signal as u8)
        }
        Err(Ok(failure)) if failure.code == Code::Timeout => {
            report_failure(&failure.into(), printer.json);
            Ok(TIMED_OUT)
        }
        Err(Ok(failure)) => Err(receiver.advise(failure).into()),
        Err(Err(error)) => Err(error),
    }
}

impl Receiver<'_> {
    async fn receive(
        &mut self,
        mut reader: StreamReader<Outcome>,
        start: oneshot::Sender<Signals>,
        input_wanted: &Notify,
    ) -> Result<Ending> {
        let mut start = Some(start);
        let mut copies = CopyOut::default();
        loop {
            let incoming = reader.next().await;
            if self.received.is_none() {
                (self.received, self.shown) = (reader.attachment(), reader.attachment());
            }
            match incoming? {
                Incoming::Data(Channel::Archive, bytes) => copies.write(&bytes)?,
                Incoming::Data(channel, bytes) => match self.show(channel, bytes.into()).await {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                        return Ok(Ending::Left(Signal::SIGPIPE));
                    }
                    shown => shown?,
                },
                Incoming::Event(Event::Progress(Progress::Note(note))) if self.raw_mode.is_some() => {
                    say(&format!("{note}\r"));
                }
                Incoming::Event(Event::Progress(progress)) => self.connection.progress.show(progress),
                Incoming::Event(
                    Event::Advanced { .. }
                    | Event::Changed(_)
                    | Event::Health(_)
                    | Event::Logged(_)
                    | Event::Replying(_)
                    | Event::Thinking(_)
                    | Event::Printing(_)
                    | Event::Present(_),
                ) => {}
                Incoming::Event(Event::InputWanted) => {
                    if let Some(start) = start.take() {
                        _ = start.send(self.take_over()?);
                    }
                    input_wanted.notify_one();
                }
                Incoming::Event(Event::FilesWanted) => input_wanted.notify_one(),
                Incoming::Event(Event::Copied(path)) => copies.unpack(&path)?,
                Incoming::Event(Event::Failed(failure)) => return Err(failure.into()),
                Incoming::Event(Event::Done(outcome)) => return Ok(Ending::Done(Box::new(outcome))),
            }
        }
    }

    /// Until the command starts, signals keep their usual effect. This process then dies, which ends the
    /// build or the restore. They are caught before the terminal is made raw, so that it is always restored.
    fn take_over(&mut self) -> Result<Signals> {
        self.connection.progress.finish();
        let role = match self.received {
            Some(Attachment { detached: true, .. }) => Role::Watcher,
            Some(Attachment { terminal: true, .. }) => Role::Terminal,
            _ => Role::Pipes,
        };
        let signals = Signals::catch(role)?;
        if role == Role::Terminal {
            self.raw_mode = Mode::raw().context("setting the terminal up")?;
        }
        Ok(signals)
    }

    async fn show(&mut self, channel: Channel, bytes: Vec<u8>) -> io::Result<()> {
        self.received.iter_mut().for_each(|place| place.advance(&bytes));
        if let Some(captured) = &mut self.captured {
            let captured = &mut captured[usize::from(channel == Channel::Stderr)];
            let room = MAX_CAPTURED_BYTES - captured.len();
            self.truncated |= bytes.len() > room;
            captured.extend_from_slice(&bytes[..bytes.len().min(room)]);
            return Ok(());
        }
        // On another thread, so that signals are still handled while a pipe is full.
        let write = move || match channel {
            Channel::Stderr => io::stderr().write_all(&bytes),
            _ => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()),
        };
        tokio::task::spawn_blocking(write).await??;
        self.shown = self.received;
        Ok(())
    }

    /// The daemon says how to go on after a pause, but not that `--json` has shown nothing yet. When it goes
    /// away, it says nothing.
    fn advise(&self, failure: Failure) -> Failure {
        let (Some(received), Some(shown)) = (self.received, self.shown) else { return failure };
        let message = match failure.code {
            Code::Paused => failure.message.replace(&received.advice(), &shown.advice()),
            Code::Interrupted => format!("{failure}; {}", shown.advice()),
            _ => return failure,
        };
        Failure::new(failure.code, message)
    }
}
