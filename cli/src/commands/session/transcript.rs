//! A session's events as a person reads them.

use std::collections::VecDeque;
use std::io::{self, BufWriter, IsTerminal, Write};

use rewarm_api::{Activity, ActivityKind, Call, Effect, Entry, SessionEvent, TurnOutcome};
use serde_json::Value;
use serde_json::value::RawValue;

use super::watch::Sink;
use crate::output::printable;

/// How many of a result's last lines are shown.
const RESULT_LINES: usize = 6;

/// How much of a streamed output is kept, to find where in the result it ended.
const REMEMBERED_OUTPUT_BYTES: usize = 1024;

const PLAIN: &str = "";
const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const GREEN: &str = "32";

pub(super) struct Transcript<W: Write> {
    out: BufWriter<W>,
    is_coloured: bool,
    /// What has been shown of a reply that is on its way.
    streamed: String,
    /// Whether the last line is an unfinished one of thinking or of a command's output.
    is_in_aside: bool,
    /// What has been shown of the running command's output, if that is short, or else its end.
    shown_output: String,
    /// The position of the latest reply or result, before which any piece is late.
    last_whole: u64,
    /// The calls that have no result yet. The first has been shown.
    calls: VecDeque<Call>,
}

impl<W: Write + IsTerminal> Transcript<W> {
    pub(super) fn new(out: W) -> Self {
        let is_coloured =
            out.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self {
            out: BufWriter::new(out),
            is_coloured,
            streamed: String::new(),
            is_in_aside: false,
            shown_output: String::new(),
            last_whole: 0,
            calls: VecDeque::new(),
        }
    }

    fn line(&mut self, style: &str, text: &str) -> io::Result<()> {
        self.end_stream()?;
        let text = printable(text.trim_end());
        if self.is_coloured && style != PLAIN {
            writeln!(self.out, "\x1b[{style}m{text}\x1b[0m")
        } else {
            writeln!(self.out, "{text}")
        }
    }

    fn end_stream(&mut self) -> io::Result<()> {
        self.end_aside()?;
        if std::mem::take(&mut self.streamed).is_empty() { Ok(()) } else { writeln!(self.out) }
    }

    /// Shows what has not been streamed of the reply that is logged at `position`.
    fn end_reply(&mut self, position: u64, text: &str) -> io::Result<()> {
        match text.strip_prefix(&self.streamed).filter(|_| !self.streamed.is_empty()) {
            Some(rest) => write!(self.out, "{}", printable(rest))?,
            None if text.is_empty() => {}
            None => self.line(PLAIN, text)?,
        }
        self.last_whole = position;
        self.end_stream()
    }

    fn end_aside(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_in_aside) { writeln!(self.out) } else { Ok(()) }
    }

    /// Shows more of some thinking or output, dim and indented.
    fn aside(&mut self, text: &str) -> io::Result<()> {
        let (dim, plain) = if self.is_coloured { (&*format!("\x1b[{DIM}m"), "\x1b[0m") } else { ("", "") };
        for piece in printable(text).split_inclusive('\n') {
            write!(self.out, "{}{dim}{piece}{plain}", if self.is_in_aside { "" } else { "    " })?;
            self.is_in_aside = !piece.ends_with('\n');
        }
        Ok(())
    }

    fn show_next_call(&mut self) -> io::Result<()> {
        let Some(call) = self.calls.front() else { return Ok(()) };
        let text = title_of(call);
        self.line(BOLD, &indented("  ", &text, usize::MAX))
    }

    fn show_result(
        &mut self,
        text: &str,
        is_error: bool,
        images: &[String],
        effect: Option<&Effect>,
    ) -> io::Result<()> {
        let shown = match effect {
            Some(Effect::Planned { steps }) => steps
                .iter()
                .map(|step| format!("    [{}] {}\n", if step.done { 'x' } else { ' ' }, step.text))
                .collect(),
            Some(Effect::Read { .. } | Effect::Wrote { .. } | Effect::Titled(_) | Effect::Asked { .. }) => {
                String::new()
            }
            Some(Effect::Patched { files }) => files.keys().map(|path| format!("    {path}\n")).collect(),
            _ if !self.shown_output.is_empty() => {
                let unseen = text.split_once(self.shown_output.trim_end()).map_or(text, |(_, rest)| rest);
                indented("    ", unseen, RESULT_LINES)
            }
            _ => indented(
                "    ",
                &[text].into_iter().chain(images.iter().map(String::as_str)).collect::<Vec<_>>().join("\n"),
                RESULT_LINES,
            ),
        };
        if !shown.is_empty() {
            self.line(if is_error { RED } else { DIM }, &shown)?;
        }
        self.shown_output.clear();
        self.calls.pop_front();
        self.show_next_call()
    }
}

impl<W: Write + IsTerminal> Sink for Transcript<W> {
    fn event(&mut self, _: Box<RawValue>, event: Option<SessionEvent>) -> io::Result<()> {
        let Some(SessionEvent { seq, entry, .. }) = event else { return Ok(()) };
        match entry {
            Entry::Prompt(asked) => self.line(
                BOLD,
                &format!("\n{}", indented(&format!("{}> ", asked.user), &asked.text, usize::MAX)),
            ),
            Entry::Reply { reply, .. } => {
                self.end_reply(seq, &reply.text())?;
                self.calls = reply.calls().cloned().collect();
                self.show_next_call()
            }
            Entry::ToolResult { text, is_error, images, effect, .. } => {
                self.last_whole = seq;
                self.show_result(&text, is_error, &images, effect.as_ref())
            }
            Entry::ToolStarted { children, .. } => {
                children.iter().try_for_each(|child| self.line(DIM, &format!("    child {child}")))
            }
            Entry::Told { topic: None, text } => {
                let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
                self.line(DIM, &format!("* {first}\n{}", indented("    ", rest, RESULT_LINES)))
            }
            Entry::Note { text, pushing: None } => self.line(DIM, &format!("* {text}")),
            Entry::Steered { .. } => self.line(DIM, "* The prompt has joined this turn"),
            Entry::Interrupted { text, .. } => self.end_reply(seq, &text),
            Entry::Edited { prompt, text, .. } => self
                .line(DIM, &format!("* Prompt {prompt} now reads:\n{}", indented("    ", &text, usize::MAX))),
            Entry::Withdrawn { prompt, user } => {
                self.line(DIM, &format!("* {user} withdrew prompt {prompt}"))
            }
            Entry::Compacted { .. } => self.line(DIM, "* The conversation was replaced with a summary"),
            Entry::Check(check) if check.status == 0 => {
                self.line(GREEN, &format!("* Check {} passed", check.name))
            }
            Entry::Check(check) => {
                self.line(RED, &format!("* Check {} failed with status {}", check.name, check.status))
            }
            Entry::Pushed { branch, commit, .. } => {
                self.line(GREEN, &format!("* Pushed {commit:.12} to {branch}"))
            }
            Entry::PullRequest { pull_request, .. } => {
                self.line(GREEN, &format!("* Pull request: {}", pull_request.url))
            }
            Entry::TurnEnded { turn, outcome, message, .. } => match outcome {
                TurnOutcome::Delivered | TurnOutcome::Answered => {
                    self.line(DIM, &format!("* Turn {turn}: {}", word_for(outcome)))
                }
                TurnOutcome::Question => self.line(BOLD, &format!("question: {message}")),
                TurnOutcome::Failed => self.line(RED, &format!("error: {message}")),
                TurnOutcome::BudgetSpent | TurnOutcome::Cancelled => {
                    self.line(RED, &format!("stopped: {message}"))
                }
            },
            Entry::Rewound { turn, .. } => self.line(BOLD, &format!("* Rewound to the end of turn {turn}")),
            Entry::Forked { from, turn, .. } => {
                self.line(BOLD, &format!("* Forked from {from} at the end of turn {turn}"))
            }
            Entry::PullRequestEnded { end } => self.line(DIM, &format!("* The pull request was {end}")),
            Entry::Closed { is_idle: true, .. } => {
                self.line(DIM, "* Closed for being idle; a prompt reopens it")
            }
            Entry::Closed { not_run, .. } => match not_run.len() {
                0 => self.line(DIM, "* Closed"),
                1 => self.line(RED, "* Closed; the last prompt was not run"),
                count => self.line(RED, &format!("* Closed; the last {count} prompts were not run")),
            },
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Shows texts as they come, on a terminal. A reply that has a gap is shown once it is whole.
    fn activity(&mut self, kind: ActivityKind, Activity { after, offset, text }: Activity) -> io::Result<()> {
        match kind {
            _ if !self.out.get_ref().is_terminal() || after < self.last_whole => {}
            ActivityKind::Replying if offset == self.streamed.len() => {
                self.end_aside()?;
                self.streamed += &text;
                write!(self.out, "{}", printable(&text))?;
            }
            ActivityKind::Thinking if self.streamed.is_empty() => self.aside(&text)?,
            ActivityKind::Printing => {
                self.aside(&text)?;
                self.shown_output += &text;
                let surplus = self.shown_output.len().saturating_sub(REMEMBERED_OUTPUT_BYTES);
                self.shown_output.drain(..self.shown_output.ceil_char_boundary(surplus));
            }
            ActivityKind::Replying | ActivityKind::Thinking => {}
        }
        self.out.flush()
    }
}

/// What a call does, in a line.
pub(super) fn title_of(call: &Call) -> String {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let telling = ["action", "server", "tool", "pattern", "path", "url", "selector", "id", "name", "title"];
    let words: Vec<_> = telling.iter().filter_map(|name| arguments[name].as_str()).collect();
    match arguments["command"].as_str() {
        Some(command) => format!("$ {command}"),
        None => format!("{} {}", call.name, words.join(" ")),
    }
}

pub(super) fn word_for(outcome: TurnOutcome) -> &'static str {
    match outcome {
        TurnOutcome::Delivered => "delivered",
        TurnOutcome::Answered => "answered",
        TurnOutcome::Question => "has a question",
        TurnOutcome::BudgetSpent => "budget spent",
        TurnOutcome::Cancelled => "cancelled",
        TurnOutcome::Failed => "failed",
    }
}

/// The last `limit` lines of `text`, each after `prefix`.
fn indented(prefix: &str, text: &str, limit: usize) -> String {
    let skipped = text.trim().lines().count().saturating_sub(limit);
    let gap = (skipped > 0).then(|| format!("{prefix}... {skipped} more lines\n"));
    gap.into_iter()
        .chain(text.trim().lines().skip(skipped).map(|line| format!("{prefix}{line:.2000}\n")))
        .collect()
}
