//! A command's output, of which the host holds a bounded part and the model gets less.

use rewarm_guest::Event;
use rewarm_types::CommandId;

use super::Vm;
use crate::Result;
use crate::log::Log;
use crate::redact::{MAX_SECRET_BYTES, Redactor};

const SHOWN_HEAD_BYTES: usize = 8 << 10;
const SHOWN_TAIL_BYTES: usize = 16 << 10;
/// What goes to a file in the guest when not all can be shown.
const KEPT_BYTES: usize = 4 << 20;
/// A command that prints more is stopped.
const MAX_BYTES: usize = 32 << 20;

/// Both outputs, in the order that they came.
#[derive(Default)]
pub(crate) struct Output {
    start: Vec<u8>,
    /// The end of what came after `start`.
    end: Vec<u8>,
    pub(crate) total_bytes: usize,
    pub(crate) status: Option<u8>,
}

impl Output {
    pub(crate) fn take(&mut self, event: Event) {
        match event {
            Event::Exited(status) => self.status = Some(status),
            Event::Output(_, bytes) => {
                self.total_bytes += bytes.len();
                if self.start.len() < KEPT_BYTES {
                    self.start.extend(bytes);
                } else {
                    self.end.extend(bytes);
                    self.end.drain(..self.end.len().saturating_sub(SHOWN_TAIL_BYTES + MAX_SECRET_BYTES));
                }
            }
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.status.is_some() || self.is_flood()
    }

    pub(crate) fn is_flood(&self) -> bool {
        self.total_bytes > MAX_BYTES
    }

    /// All of it, or its head and tail and where in the guest the rest is.
    pub(crate) async fn shown(&self, vm: &Vm, log: &Log) -> Result<String> {
        let kept = [&*self.start, &self.end].concat();
        let (head, tail) = self.ends(&kept, &log.redactor());
        let Some(tail) = tail else { return Ok(head) };
        let path = format!("/tmp/rewarm-output-{}.txt", CommandId::random());
        let (saved, part) =
            if self.has_gap() { (&self.start, "The first 4 MiB are") } else { (&kept, "All are") };
        let place = match vm.attempt(r#"cat >"$1""#, &[&path], saved, 0).await?.status {
            0 => format!(" {part} in {path}."),
            _ => String::new(),
        };
        Ok(format!("{head}\n[The middle of {} bytes is left out.{place}]\n{tail}", self.total_bytes))
    }

    /// What a command had printed when it was stopped, which may have been in the middle of a secret.
    pub(crate) fn so_far(&self, redactor: &Redactor) -> String {
        let kept = [&*self.start, &self.end].concat();
        match self.ends(&kept[..redactor.settled_length(&kept)], redactor) {
            (head, Some(tail)) => {
                format!("{head}\n[The middle of {} bytes is left out.]\n{tail}", self.total_bytes)
            }
            (all, None) => all,
        }
    }

    fn has_gap(&self) -> bool {
        self.start.len() + self.end.len() < self.total_bytes
    }

    /// All of `kept`, or its head and its tail. It is redacted before it is cut.
    fn ends(&self, kept: &[u8], redactor: &Redactor) -> (String, Option<String>) {
        let text = plain_text(kept, redactor);
        if text.len() <= SHOWN_HEAD_BYTES + SHOWN_TAIL_BYTES {
            return (text, None);
        }
        let head = &text[..text.floor_char_boundary(SHOWN_HEAD_BYTES)];
        // After a gap, the end may begin within a secret.
        let earliest = if self.has_gap() {
            text.len().saturating_sub(plain_text(&self.end, redactor).len()) + MAX_SECRET_BYTES
        } else {
            0
        };
        let tail = &text[text.ceil_char_boundary(earliest.max(text.len() - SHOWN_TAIL_BYTES))..];
        (head.to_owned(), Some(tail.to_owned()))
    }
}

/// Without colours, which some programs print even into a pipe. One may have split a secret, so those are sought again.
fn plain_text(bytes: &[u8], redactor: &Redactor) -> String {
    let mut text = console::strip_ansi_codes(&redactor.text_of(bytes)).into_owned();
    redactor.redact(&mut text);
    text
}
