//! A build's log. It is written to the database in batches, so that any host can answer the client's polls.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use rewarm_api::Progress;
use rewarm_daemon::{Result, State};
use rewarm_images::Reporter;
use rewarm_machine::lock;
use serde::Serialize;

/// The guest decides how much is printed, so its output is left out from here on.
const MAX_OUTPUT_BYTES: usize = 8 << 20;
/// What each entry costs beside its text.
const ENTRY_BYTES: usize = 100;
const MAX_LINE_BYTES: usize = 4096;
const TAIL_BYTES: usize = 2048;
const SAVE_INTERVAL: Duration = Duration::from_millis(100);
/// A quiet build says this often that it is still going on.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize)]
struct Entry {
    timestamp: String,
    level: &'static str,
    step: String,
    message: String,
}

#[derive(Clone, Default)]
pub(super) struct Journal(Arc<Mutex<Pages>>);

#[derive(Default)]
struct Pages {
    step: String,
    /// How many entries the database has.
    saved: usize,
    unsaved: Vec<Entry>,
    /// Output that has not ended its line.
    line: Vec<u8>,
    /// The end of this step's output, even of what was left out.
    tail: Vec<u8>,
    output_bytes: usize,
}

impl Pages {
    fn add(&mut self, level: &'static str, message: &str) {
        self.unsaved.push(Entry {
            timestamp: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            level,
            step: self.step.clone(),
            message: message[..message.floor_char_boundary(MAX_LINE_BYTES)].to_owned(),
        });
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if line.is_empty() || self.output_bytes > MAX_OUTPUT_BYTES {
            return;
        }
        self.add("info", &String::from_utf8_lossy(&line));
        self.output_bytes += ENTRY_BYTES + line.len();
        if self.output_bytes > MAX_OUTPUT_BYTES {
            self.add("warn", "The log is at its limit, so it leaves out all further output");
        }
    }
}

impl Journal {
    /// What follows is of `step`, by the name that the SDKs have for it.
    pub(super) fn begin(&self, step: impl ToString) {
        let mut pages = lock(&self.0);
        pages.end_line();
        pages.tail.clear();
        pages.step = step.to_string();
    }

    pub(super) fn step(&self) -> String {
        lock(&self.0).step.clone()
    }

    pub(super) fn tail(&self) -> String {
        String::from_utf8_lossy(&lock(&self.0).tail).trim_end().to_owned()
    }

    /// `level` is `info`, `warn` or `error`.
    pub(super) fn say(&self, level: &'static str, message: &str) {
        let mut pages = lock(&self.0);
        pages.end_line();
        pages.add(level, message);
    }

    pub(super) fn output(&self, bytes: &[u8]) {
        let mut pages = lock(&self.0);
        pages.tail.extend(bytes);
        let excess = pages.tail.len().saturating_sub(TAIL_BYTES);
        pages.tail.drain(..excess);
        for &byte in bytes {
            if byte != b'\n' && byte != b'\r' {
                pages.line.push(byte);
            }
            if byte == b'\n' || byte == b'\r' || pages.line.len() == MAX_LINE_BYTES {
                pages.end_line();
            }
        }
    }

    /// For the work that the image builder does.
    pub(super) fn reporter(&self) -> Reporter {
        let journal = self.clone();
        Reporter::new(move |progress| match progress {
            Progress::Step(text) => journal.say("info", &text),
            Progress::Note(text) => journal.say("warn", &text),
            Progress::Output(text) => journal.output(text.as_bytes()),
        })
    }

    /// Safe to cancel: an entry that is saved twice is there once.
    pub(super) async fn save(&self, state: &State, build: &str) -> Result<()> {
        let (first, entries) = {
            let pages = lock(&self.0);
            (pages.saved, pages.unsaved.clone())
        };
        state.records.log_template_build(build, first, &entries).await?;
        let mut pages = lock(&self.0);
        pages.unsaved.drain(..entries.len());
        pages.saved += entries.len();
        Ok(())
    }

    /// Saves for ever. What cannot be saved now is tried again.
    pub(super) async fn keep_saving(&self, state: &State, build: &str) -> std::convert::Infallible {
        let mut last = Instant::now();
        loop {
            tokio::time::sleep(SAVE_INTERVAL).await;
            let has_news = !lock(&self.0).unsaved.is_empty();
            if (has_news || last.elapsed() > HEARTBEAT_INTERVAL) && self.save(state, build).await.is_ok() {
                last = Instant::now();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_becomes_lines_until_the_limit_and_its_end_is_always_kept() {
        let journal = Journal::default();
        for piece in [&b"one\r\ntw"[..], b"o \xc3", b"\xa9"] {
            journal.output(piece);
        }
        journal.say("info", "said");
        let messages = || Vec::from_iter(lock(&journal.0).unsaved.iter().map(|entry| entry.message.clone()));
        assert_eq!(messages(), ["one", "two é", "said"]);

        journal.output(&b"x\n".repeat(100_000));
        journal.output(b"the cause");
        assert!(messages().len() < 90_000 && messages().last().unwrap().contains("at its limit"));
        assert!(journal.tail().ends_with("x\nthe cause"));
    }
}
