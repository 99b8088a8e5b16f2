//! A command's output while it runs: shown to followers, and kept in case the command is stopped.

use std::time::Duration;

use rewarm_guest::{Event, Process};
use rewarm_types::session::{Activity, ActivityKind};
use tokio::time::{Instant, sleep_until};

use super::{Output, Vm, Work};
use crate::Result;
use crate::log::Log;

/// Followers get at most one piece in this time, so a flood of output is no flood of messages.
const INTERVAL: Duration = Duration::from_millis(50);
/// Of more than this in one interval, they get the end.
const MAX_PIECE_BYTES: usize = 16 << 10;

impl Work {
    /// Reads the output of one of the model's commands, as [`Vm::collect`] does.
    pub(crate) async fn follow_output(
        &self,
        vm: &Vm,
        process: &mut Process,
        timeout: Duration,
    ) -> Result<Output> {
        *self.printed() = Output::default();
        let mut live = Live::new(&self.log);
        let follow = async {
            while !self.printed().is_over() {
                tokio::select! {
                    biased;
                    () = sleep_until(live.next_piece), if !live.unsent.is_empty() => live.send(),
                    event = process.next() => {
                        let event = event?;
                        if let Event::Output(_, bytes) = &event {
                            live.add(bytes);
                        }
                        self.printed().take(event);
                    }
                }
            }
            Ok(std::mem::take(&mut *self.printed()))
        };
        vm.until_timed_out(timeout, follow).await
    }
}

struct Live<'a> {
    log: &'a Log,
    after: u64,
    /// The latest bytes, if they may be the start of a secret or of a character.
    held: Vec<u8>,
    /// Redacted text, and where in the whole it starts.
    unsent: String,
    offset: usize,
    next_piece: Instant,
}

impl<'a> Live<'a> {
    fn new(log: &'a Log) -> Self {
        let after = log.state().len();
        Self { log, after, held: Vec::new(), unsent: String::new(), offset: 0, next_piece: Instant::now() }
    }

    fn add(&mut self, bytes: &[u8]) {
        let redactor = self.log.redactor();
        self.held.extend_from_slice(bytes);
        let settled = &self.held[..redactor.settled_length(&self.held)];
        let length = settled.len() - settled.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.unsent += &redactor.text_of(&self.held[..length]);
        self.held.drain(..length);

        let skipped = self.unsent.ceil_char_boundary(self.unsent.len().saturating_sub(MAX_PIECE_BYTES));
        self.unsent.drain(..skipped);
        self.offset += skipped;
    }

    fn send(&mut self) {
        let piece =
            Activity { after: self.after, offset: self.offset, text: std::mem::take(&mut self.unsent) };
        self.offset += piece.text.len();
        self.next_piece = Instant::now() + INTERVAL;
        self.log.show(ActivityKind::Printing, piece);
    }
}
