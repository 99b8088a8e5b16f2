//! Replacing a conversation that has grown too long with a summary of it.

use std::fmt::Write;

use rewarm_model::{Error as ModelError, History, Model, Part, Request};
use rewarm_types::model::Block;
use rewarm_types::session::Entry;

use super::Turn;
use super::request::{lessons, spoken};
use crate::Result;
use crate::redact::abridged;

const SYSTEM: &str = "Summarise this transcript of a coding session, so that its engineer can go on from the summary alone. Keep \
    what each person asked for and corrected, the decisions made, the files changed, what was verified, and what is left to do.";

const MAX_ENTRY_BYTES: usize = 4 << 10;
/// A model that cannot take this much cannot work at all.
const MIN_TRANSCRIPT_BYTES: usize = 2 << 10;

/// The size in tokens at which to compact. It leaves room for a reply, and for the results that the last count has not
/// seen.
pub(super) fn threshold(model: &Model) -> u64 {
    let traits = model.traits();
    (traits.context_tokens - u64::from(traits.output_tokens).min(traits.context_tokens / 2)) / 5 * 4
}

impl Turn {
    /// If the request for the summary is too long as well, it is made again with half as much of the transcript.
    pub(super) async fn compact(&self, model: &Model) -> Result<()> {
        let (transcript, present) = self.transcript();
        let mut limit =
            transcript.len().min(usize::try_from(threshold(model).saturating_mul(3)).unwrap_or(usize::MAX));
        let reply = loop {
            let mut history = History::default();
            history.tell(Part::Text(abridged(&transcript, limit)));
            match self.request(model, Request { system: SYSTEM, tools: &[], history: &history }, false).await
            {
                Err(ModelError::Overflow(_)) if limit > MIN_TRANSCRIPT_BYTES => limit /= 2,
                reply => break reply?,
            }
        };
        let summary = format!(
            "The conversation so far was replaced with this summary:\n\n{}\n\n{present}",
            reply.text()
        );
        let cost = model.traits().cost(reply.usage);
        self.work.log.append(Entry::Compacted { summary, usage: reply.usage, cost }).await?;
        self.work.log.append_all(lessons(&self.work, true).await?).await.map(drop)
    }

    /// The conversation as text, and what is kept of it word for word.
    fn transcript(&self) -> (String, String) {
        let state = self.work.log.state();
        let mut transcript = String::from("The transcript:\n\n");
        let mut add =
            |label: &str, text: &str, limit| _ = writeln!(transcript, "[{label}] {}", abridged(text, limit));
        for position in &state.conversation.positions {
            match &state.event(*position).entry {
                Entry::TurnStarted { prompt, .. } => {
                    add("prompt", &spoken(&state, *prompt), 4 * MAX_ENTRY_BYTES)
                }
                Entry::Compacted { summary, .. } => add("earlier", summary, 8 * MAX_ENTRY_BYTES),
                Entry::Told { topic: None, text } => add("runtime", text, MAX_ENTRY_BYTES),
                Entry::ToolResult { text, .. } => add("result", text, MAX_ENTRY_BYTES),
                Entry::Reply { reply, .. } => {
                    for block in &reply.blocks {
                        match block {
                            Block::Text(text) => add("engineer", text, MAX_ENTRY_BYTES),
                            Block::Call(call) => add(&call.name, &call.arguments, MAX_ENTRY_BYTES),
                            Block::Raw(_) => {}
                        }
                    }
                }
                _ => {}
            }
        }
        let plan = state
            .conversation
            .plan
            .iter()
            .map(|step| format!("- [{}] {}\n", if step.done { 'x' } else { ' ' }, step.text));
        (
            transcript,
            format!(
                "{}The prompt that you are working on:\n\n{}",
                plan.collect::<String>(),
                self.work.asked.text
            ),
        )
    }
}
