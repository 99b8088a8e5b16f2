//! Replacing a conversation that has grown too long with a summary of it, and its most recent messages.

use std::fmt::Write;

use rewarm_model::{Error as ModelError, History, Limits, Model, Part, Request};
use rewarm_types::model::{Block, Stop, Usage};
use rewarm_types::session::{Entry, Event};

use super::Turn;
use super::briefing::lessons;
use super::history::{pictures_of, spoken};
use super::request::Audience;
use crate::log::State;
use crate::redact::abridged;
use crate::{Error, Result};

const SYSTEM: &str = "Summarise this transcript of a coding session, so that its engineer can go on from the summary alone. Keep \
    what each person asked for and corrected, the decisions made, the files changed, what was verified, and what is left to do.";

const MAX_ENTRY_BYTES: usize = 4 << 10;
/// A model that cannot take this much cannot work at all.
const MIN_TRANSCRIPT_BYTES: usize = 2 << 10;
/// How often the model is asked for a summary that it does not write.
const MAX_ATTEMPTS: usize = 2;

/// The recent messages that stay are at most this much, and a quarter of the conversation.
const MAX_KEPT_BYTES: usize = 64 << 10;
const MAX_KEPT_PICTURES: usize = 4;

/// The size in tokens at which to compact. It leaves room for a reply, and for the results that the last count has not
/// seen.
pub(super) fn threshold(limits: Limits) -> u64 {
    (limits.context_tokens - u64::from(limits.output_tokens).min(limits.context_tokens / 2)) / 5 * 4
}

impl Turn {
    pub(super) async fn compact(&self, model: &Model) -> Result<()> {
        let log = &self.work.log;
        let transcript = transcript(&log.state());
        let (summary, usage) = self.summarise(model, &transcript).await?;
        let entry = {
            let state = log.state();
            let kept = recent(&state);
            let summary = format!(
                "The conversation so far was replaced with this summary:\n\n{summary}\n\n{}",
                task(&state, &kept)
            );
            Entry::Compacted { summary, usage, cost: model.traits().cost(usage), kept }
        };
        log.append(entry).await?;
        log.append_all(lessons(&self.work).await?).await.map(drop)
    }

    /// If the request for the summary is too long as well, it is made again with half as much of the transcript.
    async fn summarise(&self, model: &Model, transcript: &str) -> Result<(String, Usage)> {
        let most_bytes = threshold(model.limits().await).saturating_mul(3);
        let mut limit = transcript.len().min(usize::try_from(most_bytes).unwrap_or(usize::MAX));
        let mut usage = Usage::default();
        let mut attempts = 0;
        while attempts < MAX_ATTEMPTS {
            let mut history = History::default();
            history.tell(Part::Text(abridged(transcript, limit)));
            let request =
                Request { system: SYSTEM, tools: &[], history: &history, effort: self.work.asked.effort };
            match self.request(model, request, Audience::Nobody).await {
                Err(ModelError::Overflow(_)) if limit > MIN_TRANSCRIPT_BYTES => limit /= 2,
                Err(error) => return Err(error.into()),
                Ok(reply) => {
                    usage += reply.usage;
                    if reply.stop != Stop::Refused && !reply.text().is_empty() {
                        return Ok((reply.text(), usage));
                    }
                    attempts += 1;
                }
            }
        }
        Err(Error::NoSummary)
    }
}

/// Each text of an event, after a label that says whose it is.
fn texts<'a>(state: &State, event: &'a Event) -> Vec<(&'a str, String)> {
    let of_block = |block: &'a Block| match block {
        Block::Text(text) => Some(("engineer", text.clone())),
        Block::Call(call) => Some((&*call.name, call.arguments.clone())),
        Block::Raw(_) | Block::Extra(_) => None,
    };
    match &event.entry {
        Entry::TurnStarted { prompt, .. } | Entry::Steered { prompt, .. } => {
            vec![("prompt", spoken(state, *prompt))]
        }
        Entry::Compacted { summary, .. } => vec![("earlier", summary.clone())],
        Entry::Told { topic: None, text } => vec![("runtime", text.clone())],
        Entry::ToolResult { text, .. } => vec![("result", text.clone())],
        Entry::Reply { reply, .. } => reply.blocks.iter().filter_map(of_block).collect(),
        _ => Vec::new(),
    }
}

fn transcript(state: &State) -> String {
    let mut transcript = String::from("The transcript:\n\n");
    for event in state.spoken_events() {
        let limit = match event.entry {
            Entry::Compacted { .. } => 8 * MAX_ENTRY_BYTES,
            Entry::TurnStarted { .. } | Entry::Steered { .. } => 4 * MAX_ENTRY_BYTES,
            _ => MAX_ENTRY_BYTES,
        };
        for (label, text) in texts(state, event) {
            _ = writeln!(transcript, "[{label}] {}", abridged(&text, limit));
        }
    }
    transcript
}

/// The positions of the latest messages, from a prompt or a reply on, so that no result lacks its call. Knowledge is left
/// out, since it is told anew.
fn recent(state: &State) -> Vec<u64> {
    let bytes_of = |event| texts(state, event).iter().map(|(_, text)| text.len()).sum::<usize>();
    let room = MAX_KEPT_BYTES.min(state.spoken_events().map(bytes_of).sum::<usize>() / 4);
    let mut positions = Vec::new();
    let mut whole_count = 0;
    let mut bytes = 0;
    let mut pictures = 0;
    for event in state.spoken_events().rev() {
        bytes += bytes_of(event);
        pictures += pictures_of(state, event).len();
        match event.entry {
            _ if bytes > room || pictures > MAX_KEPT_PICTURES => break,
            Entry::Compacted { .. } => break,
            Entry::Told { topic: Some(_), .. } => {}
            Entry::TurnStarted { .. } | Entry::Steered { .. } | Entry::Reply { .. } => {
                positions.push(event.seq);
                whole_count = positions.len();
            }
            _ => positions.push(event.seq),
        }
    }
    positions.truncate(whole_count);
    positions.reverse();
    positions
}

/// The plan, the change's description, and those of the turn's prompts that are not `kept`, word for word.
fn task(state: &State, kept: &[u64]) -> String {
    let conversation = &state.conversation;
    let steps = conversation.plan.iter();
    let mut text: String =
        steps.map(|step| format!("- [{}] {}\n", if step.done { 'x' } else { ' ' }, step.text)).collect();
    if let Some(body) = conversation.description.as_ref().and_then(|description| description.body.as_ref()) {
        _ = write!(
            text,
            "\nYour description of the change so far:\n\n{}\n\n",
            abridged(body, 2 * MAX_ENTRY_BYTES)
        );
    }
    let is_kept = |wanted: u64| {
        let mut entries = kept.iter().map(|position| &state.event(*position).entry);
        entries.any(|entry| matches!(*entry, Entry::TurnStarted { prompt, .. } | Entry::Steered { prompt, .. } if prompt == wanted))
    };
    for prompt in state.turn.prompts.iter().filter(|prompt| !is_kept(**prompt)) {
        _ = write!(text, "A prompt that you are working on:\n\n{}\n\n", state.prompt(*prompt).text);
    }
    text.trim_end().to_owned()
}
