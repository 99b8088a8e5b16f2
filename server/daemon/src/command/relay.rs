//! One command, relayed between a client and a guest.

use std::time::{Duration, Instant};

use axum::body::Bytes;
use rewarm_api::{Attachment, Channel, Code, Control, Event, Notice, Outcome, Phases};
use rewarm_guest::protocol::Stream;
use rewarm_guest::{Input, Process};
use rewarm_images::likely_fix;
use tokio::sync::{mpsc, watch};

use super::Visit;
use crate::http::stream::{Peer, Sender};
use crate::{Error, Result};

const DENIAL_INTERVAL: Duration = Duration::from_millis(500);
/// Its number in a guest.
const SIGTERM: i32 = 15;
const TAIL_BYTES: usize = 32 * 1024;

/// Dropping it tells the guest that the client has gone, unless it is the daemon that goes.
pub(super) struct Relay<'a> {
    pub(super) visit: Visit<'a>,
    pub(super) process: Process,
    /// How far the output has been sent, if the command has an id.
    pub(super) attachment: Option<Attachment>,
    pub(super) leaving: Leaving,
}

/// What a client's going does to its command.
#[derive(PartialEq)]
pub(super) enum Leaving {
    /// Ends every process that the command has started.
    Kills,
    /// Ends only its own process group, so that what has left that goes on, as under `nohup` or `tmux`.
    HangsUp,
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        if self.leaving == Leaving::HangsUp {
            self.process.controller().signal(SIGTERM);
            self.process.release();
        } else if self.attachment.is_some() && self.visit.stopping.is_cancelled() {
            self.process.release();
        }
    }
}

impl Relay<'_> {
    /// Until the command ends. `restored` is when the VM was found running.
    pub(super) async fn follow(
        mut self,
        input: Input,
        peer: &mut Peer,
        timeout: Option<Duration>,
        restored: Instant,
    ) -> Result<Outcome> {
        let Peer { report, sender, input: client_input, controls } = peer;
        let workspace = self.visit.workspace;
        let controller = self.process.controller();
        if let Some(attachment) = self.attachment {
            sender.notice(Notice::Attached(attachment)).await;
        }

        let mut woke = restored;
        let mut tail = Vec::new();
        let (output_limit, wanted) = watch::channel(u64::MAX);
        let output = async {
            workspace.machine().ready().await?;
            woke = Instant::now();
            self.send_output(sender, wanted, &mut tail).await
        };
        let alongside = async {
            let pass_controls = async {
                while let Some(control) = controls.recv().await {
                    match control {
                        Control::Signal { signal } => controller.signal(signal),
                        Control::Resize(size) => controller.resize(size.into()),
                        Control::OutputWanted { until } => _ = output_limit.send(until),
                        Control::CloseInput => {}
                    }
                }
            };
            let show_denials = async {
                loop {
                    tokio::time::sleep(DENIAL_INTERVAL).await;
                    workspace.report_denials(report);
                }
            };
            tokio::join!(feed(input, client_input, sender), pass_controls, show_denials).2
        };
        let limit = timeout.unwrap_or(Duration::MAX);
        // Biased, so that a client has heard of the start, and set its terminal up, before any output.
        let ended = tokio::select! {
            biased;
            never = alongside => never,
            ended = tokio::time::timeout(limit, output) => ended,
        };
        workspace.report_denials(report);
        let too_long =
            |_| format!("the command was killed after its timeout, {}", humantime::format_duration(limit));
        let ended = ended.map_err(|elapsed| Error::new(Code::Timeout, too_long(elapsed)))?;
        let status = ended.map_err(|failure| match (failure.code, self.attachment) {
            (Code::Paused, Some(place)) => Error::new(Code::Paused, format!("{failure}; {}", place.advice())),
            _ => failure,
        })?;

        if status != 0 && self.visit.tests.is_some() {
            workspace.machine().take_network_failures().into_iter().for_each(|failure| report.note(failure));
            likely_fix(&String::from_utf8_lossy(&tail))
                .into_iter()
                .for_each(|fix| report.note(format!("the likely fix: {fix}")));
        }

        let milliseconds = |from: Instant, to: Instant| (to - from).as_secs_f64() * 1000.0;
        let phases = Phases {
            restore_ms: milliseconds(self.visit.requested, restored),
            wake_ms: milliseconds(restored, woke),
            command_ms: milliseconds(woke, Instant::now()),
        };
        Ok(Outcome { status, vm: self.visit.vm.clone(), phases })
    }

    /// Sends no more than the client has `wanted`, but for the rest of one chunk. The guest's own window then fills, which
    /// holds the command up. Keeps the end of a test's output in `tail`.
    async fn send_output(
        &mut self,
        sender: &Sender,
        mut wanted: watch::Receiver<u64>,
        tail: &mut Vec<u8>,
    ) -> Result<u8> {
        let mut sent_bytes = 0;
        loop {
            _ = wanted.wait_for(|until| sent_bytes < *until).await;
            match self.visit.workspace.machine().checked(self.process.next().await).await? {
                rewarm_guest::Event::Output(stream, bytes) => {
                    let channel = if stream == Stream::Stdout { Channel::Stdout } else { Channel::Stderr };
                    sender.data(channel, &bytes).await;
                    sent_bytes += bytes.len() as u64;
                    if self.visit.tests.is_some() {
                        tail.extend_from_slice(&bytes);
                        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
                    }
                    self.attachment.iter_mut().for_each(|place| place.advance(&bytes));
                }
                rewarm_guest::Event::Exited(status) => return Ok(status),
            }
        }
    }
}

/// Passes the client's input on, and then its end.
pub(super) async fn feed(mut input: Input, client: &mut mpsc::Receiver<Bytes>, sender: &Sender) {
    sender.event(Event::InputWanted).await;
    while let Some(bytes) = client.recv().await {
        if !input.write(&bytes).await {
            return;
        }
        sender.event(Event::InputWanted).await;
    }
    input.close();
}
