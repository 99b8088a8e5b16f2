//! From this process to a command: input, signals and the terminal's size.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use rewarm_api::{Control, MAX_INPUT_BYTES, StreamWriter};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::{Notify, mpsc, oneshot};

use super::raw;

/// How long a command has to end after a signal, before it is abandoned.
const SIGNAL_GRACE: Duration = Duration::from_secs(10);

/// How this process stands to its command.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Input and signals are passed on.
    Pipes,
    /// Keys and sizes are passed on, and a signal ends this process.
    Terminal,
    /// The command is detached, so nothing is passed on.
    Watcher,
}

/// From when this is made, these signals no longer end the process.
pub(super) struct Signals {
    role: Role,
    interrupt: unix::Signal,
    terminate: unix::Signal,
    quit: unix::Signal,
    /// Only for a terminal, so that `nohup` keeps its effect on other commands.
    hang_up: Option<unix::Signal>,
    resize: Option<unix::Signal>,
}

impl Signals {
    pub(super) fn catch(role: Role) -> io::Result<Self> {
        let for_terminal = |kind| (role == Role::Terminal).then(|| unix::signal(kind)).transpose();
        Ok(Self {
            role,
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            quit: unix::signal(SignalKind::quit())?,
            hang_up: for_terminal(SignalKind::hangup())?,
            resize: for_terminal(SignalKind::window_change())?,
        })
    }

    async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::SIGINT,
            _ = self.terminate.recv() => Signal::SIGTERM,
            _ = self.quit.recv() => Signal::SIGQUIT,
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => Signal::SIGHUP,
            Some(()) = async { self.resize.as_mut()?.recv().await } => Signal::SIGWINCH,
        }
    }
}

/// Returns only to give up on the command, with the signal that was the reason. One on pipes is given up at
/// a second signal, or when it outlasts the first.
pub(super) async fn send(
    mut writer: StreamWriter,
    files: Vec<File>,
    started: oneshot::Receiver<Signals>,
    input_wanted: &Notify,
) -> Result<Signal> {
    for file in files {
        send_file(&mut writer, file, input_wanted).await?;
    }
    let Ok(mut signals) = started.await else { return std::future::pending().await };
    let role = signals.role;
    if role == Role::Terminal {
        send_size(&mut writer).await;
    }
    let mut chunks = (role != Role::Watcher).then(read_input).transpose()?;
    let mut wanted = false;
    let mut first_signal = None;
    let grace = tokio::time::sleep(Duration::MAX);
    tokio::pin!(grace);
    loop {
        tokio::select! {
            signal = signals.next() => {
                if signal == Signal::SIGWINCH {
                    send_size(&mut writer).await;
                } else if role != Role::Pipes || first_signal.replace(signal).is_some() {
                    return Ok(signal);
                } else {
                    grace.set(tokio::time::sleep(SIGNAL_GRACE));
                    writer.control(Control::Signal { signal: signal as i32 }).await;
                }
            }
            () = &mut grace => return Ok(first_signal.unwrap_or(Signal::SIGTERM)),
            () = input_wanted.notified() => wanted = true,
            Some(chunk) = async { Some(chunks.as_mut()?.recv().await) }, if wanted => {
                wanted = false;
                match chunk {
                    Some(bytes) => writer.input(bytes).await,
                    None => {
                        chunks = None;
                        writer.control(Control::CloseInput).await;
                    }
                }
            }
        }
    }
}

async fn send_file(writer: &mut StreamWriter, mut file: File, wanted: &Notify) -> Result<()> {
    let mut buffer = vec![0; MAX_INPUT_BYTES];
    loop {
        let length = file.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        wanted.notified().await;
        writer.input(buffer[..length].to_vec()).await;
    }
}

async fn send_size(writer: &mut StreamWriter) {
    if let Some(size) = raw::size() {
        writer.control(Control::Resize(size)).await;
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
