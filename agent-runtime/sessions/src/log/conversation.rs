//! The part of a session's state that a rewind takes back: what the model has been told, and has done.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rewarm_types::model::{Call, ModelName, Stop};
use rewarm_types::session::{Description, Effect, Entry, Event, Outcome, Step, Withheld};
use rewarm_types::{CommandId, SessionId};

#[derive(Default)]
pub(crate) struct Conversation {
    /// The turns that led here.
    pub(crate) turns: Vec<u32>,
    /// How the latest of those ended, unless a fork has copied it.
    pub(crate) ending: Option<Ending>,
    /// The positions of the events that the next request is made of.
    pub(crate) positions: Vec<u64>,
    /// The knowledge among them.
    pub(crate) topics: BTreeSet<String>,
    /// The latest `Briefed` event.
    pub(crate) brief: Option<Brief>,
    /// Replies before this position go back without their thinking.
    pub(crate) thinking_from: u64,
    /// Pictures before this position are left out.
    pub(crate) pictures_from: u64,
    /// How much of the context the events took at the last reply.
    pub(crate) tokens: u64,
    /// Why the last reply ended, unless the model has been told something since.
    pub(crate) last_word: Option<Stop>,
    /// Whether the model has yet to reply to a summary, which another would not shorten.
    pub(crate) is_compact: bool,
    /// The calls of the last reply that have no result, in order.
    pub(crate) open_calls: VecDeque<OpenCall>,
    /// The digest of each file as the model last saw it.
    pub(crate) seen: BTreeMap<String, String>,
    pub(crate) plan: Vec<Step>,
    pub(crate) description: Option<Description>,
    /// Whether a call since the last push may have changed the checkout.
    pub(crate) may_have_changes: bool,
    /// The files in the change, as the model has been shown it since the last push.
    pub(crate) reviewed: BTreeSet<String>,
    /// What the model ran to verify its work since it last wrote a file, with each status.
    pub(crate) verified: Vec<(String, u8)>,
    /// The version of the secrets that the services have.
    pub(crate) secrets: String,
    pub(crate) agent_session: Option<String>,
}

pub(crate) struct Ending {
    /// The position of the turn's prompt.
    pub(crate) prompt: u64,
    pub(crate) outcome: Outcome,
    pub(crate) message: String,
}

pub(crate) struct Brief {
    pub(crate) position: u64,
    pub(crate) model: ModelName,
    /// Whether a compaction has changed the start of the requests anyway, so that a newer brief costs nothing.
    pub(crate) is_outdated: bool,
}

#[derive(Clone)]
pub(crate) struct OpenCall {
    pub(crate) call: Call,
    /// False if its reply did not end properly.
    pub(crate) is_whole: bool,
    /// Whether a secret was taken out of its arguments.
    pub(crate) is_redacted: bool,
    pub(crate) has_started: bool,
    pub(crate) command: Option<CommandId>,
    pub(crate) children: Vec<SessionId>,
}

impl Conversation {
    /// Whether the model has been told some knowledge of this subject.
    pub(crate) fn knows(&self, subject: &str) -> bool {
        self.topics.iter().any(|topic| topic.rsplit_once('#').is_some_and(|(known, _)| known == subject))
    }

    pub(super) fn apply(&mut self, Event { seq, entry, .. }: &Event) {
        match entry {
            Entry::TurnStarted { turn, .. } => {
                self.turns.push(*turn);
                self.is_compact = false;
            }
            Entry::Steered { .. } => {}
            Entry::Briefed { model, .. } => {
                if self.brief.as_ref().is_none_or(|brief| brief.model != *model) {
                    self.thinking_from = *seq;
                }
                return self.brief = Some(Brief { position: *seq, model: model.clone(), is_outdated: false });
            }
            Entry::Withheld { what } => {
                // Thinking may be bound to the pictures before it.
                self.thinking_from = *seq;
                if *what == Withheld::Pictures {
                    self.pictures_from = *seq;
                }
                return;
            }
            Entry::Reviewed { files } => return self.reviewed.extend(files.iter().cloned()),
            Entry::Pushed { .. } => {
                self.may_have_changes = false;
                return self.reviewed.clear();
            }
            Entry::Told { topic, .. } => self.topics.extend(topic.clone()),
            Entry::Reply { reply, redacted_calls, .. } => {
                self.tokens = if reply.stop == Stop::Full { u64::MAX } else { reply.usage.total_tokens() };
                (self.last_word, self.is_compact) = (Some(reply.stop), false);
                let is_whole = matches!(reply.stop, Stop::Done | Stop::Paused);
                self.open_calls = (reply.calls().cloned())
                    .map(|call| OpenCall {
                        is_redacted: redacted_calls.contains(&call.id),
                        call,
                        is_whole,
                        has_started: false,
                        command: None,
                        children: Vec::new(),
                    })
                    .collect();
                return self.positions.push(*seq);
            }
            Entry::ToolStarted { command, children, .. } => {
                self.may_have_changes = true;
                if let Some(open) = self.open_calls.front_mut() {
                    (open.has_started, open.command, open.children) = (true, *command, children.clone());
                }
                return;
            }
            Entry::ToolResult { effect, .. } => {
                self.open_calls.pop_front();
                effect.iter().for_each(|effect| self.take(effect));
            }
            Entry::Compacted { kept, .. } => {
                self.positions = [*seq].into_iter().chain(kept.iter().copied()).collect();
                self.topics.clear();
                self.tokens = 0;
                self.is_compact = true;
                self.last_word = None;
                return self.brief.iter_mut().for_each(|brief| brief.is_outdated = true);
            }
            Entry::TurnEnded { prompt, outcome, message, .. } => {
                return self.ending =
                    Some(Ending { prompt: *prompt, outcome: *outcome, message: message.clone() });
            }
            Entry::Forked { .. } => return self.ending = None,
            Entry::Machine { .. } => return self.secrets.clear(),
            Entry::SecretsGiven { version } => return self.secrets.clone_from(version),
            Entry::AgentSession { id } => return self.agent_session = Some(id.clone()),
            _ => return,
        }
        self.positions.push(*seq);
        self.last_word = None;
    }

    fn take(&mut self, effect: &Effect) {
        match effect {
            Effect::Read { path, digest } => drop(self.seen.insert(path.clone(), digest.clone())),
            Effect::Wrote { .. } | Effect::Patched { .. } => {
                for (path, digest) in effect.written() {
                    self.seen.remove(path);
                    self.seen.extend(digest.map(|digest| (path.clone(), digest.clone())));
                }
                self.verified.clear();
            }
            Effect::Titled(new) => {
                let body = new.body.clone().or(self.description.take().and_then(|earlier| earlier.body));
                self.description = Some(Description { body, ..new.clone() });
            }
            Effect::Verified { command, status } => {
                self.verified.retain(|(earlier, _)| earlier != command);
                self.verified.push((command.clone(), *status));
            }
            Effect::Planned { steps } => self.plan.clone_from(steps),
            _ => {}
        }
    }
}
