//! What a session's events add up to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::SystemTime;

use rewarm_types::model::Usage;
use rewarm_types::session::{
    Asked, Check, Effect, Entry, Event, Origin, PullRequest, PullRequestEnd, Pushing, SessionInfo,
    SessionState, SessionStatus, Start, Written,
};
use rewarm_types::{Currency, Money, SessionId, SnapshotId, User, VmId};

use super::Conversation;

#[derive(Default)]
pub(crate) struct State {
    events: Vec<Event>,
    pub(crate) conversation: Conversation,
    /// The positions of the prompts whose turns have not ended.
    pub(crate) pending: VecDeque<u64>,
    /// The latest turn. It is over unless `is_in_turn`.
    pub(crate) turn: Turn,
    pub(crate) is_in_turn: bool,
    pub(crate) is_closed: bool,
    /// Closed for being idle, which a prompt or a rewind undoes.
    pub(crate) is_dormant: bool,
    /// Set if this session was forked off another, whose events it starts with.
    fork: Option<Fork>,
    /// The time of the latest event that was not upkeep.
    active: Option<SystemTime>,
    /// When a turn of this session's own last ended.
    turn_ended: Option<SystemTime>,
    /// The latest position at which each call had its result.
    pub(crate) settled: u64,
    users: Vec<User>,
    /// The position of each prompt that has a cause.
    pub(crate) causes: BTreeMap<String, u64>,
    pub(crate) first_prompt: Option<u64>,
    /// The positions of all prompts but those that were withdrawn.
    prompts: Vec<u64>,
    /// The prompts that were edited, as they now are.
    edited: BTreeMap<u64, Asked>,
    pub(crate) vm: Option<VmId>,
    pub(crate) start: Option<Start>,
    /// By turn: the position of its end, and its snapshot.
    pub(crate) checkpoints: BTreeMap<u32, (u64, SnapshotId)>,
    /// Snapshots that belong to no turn, oldest first.
    pub(crate) saved: Vec<Saved>,
    pub(crate) before_rewind: Option<SnapshotId>,
    /// What a new VM would be restored from.
    pub(crate) snapshot: Option<SnapshotId>,
    pub(crate) delivery: Delivery,
    artifacts: Vec<String>,
    pub(crate) usage: Usage,
    pub(crate) cost: Option<f64>,
    currency: Option<Currency>,
    earlier_costs: Vec<Money>,
    unpriced_tokens: u64,
}

#[derive(Clone, Copy)]
struct Fork {
    original: SessionId,
    /// The position of the event that follows the copied ones.
    position: u64,
}

/// A snapshot that belongs to no turn.
#[derive(Clone, Copy)]
pub(crate) struct Saved {
    pub(crate) snapshot: SnapshotId,
    /// The turn before it and its own position, unless it is from the middle of a turn.
    pub(crate) after_turn: Option<(u32, u64)>,
}

/// What a turn has done so far.
#[derive(Clone, Default)]
pub(crate) struct Turn {
    pub(crate) number: u32,
    /// The positions of its own prompt, and of those that have joined it.
    pub(crate) prompts: Vec<u64>,
    pub(crate) steps: u32,
    pub(crate) cost: f64,
    pub(crate) children: usize,
    pub(crate) title: Option<String>,
    pub(crate) question: Option<String>,
    /// The text of its latest reply.
    pub(crate) said: String,
    /// How many of its latest replies had neither text nor a call.
    pub(crate) empty_replies: u32,
    /// The files that the model has changed without the shell.
    pub(crate) written: BTreeSet<String>,
    has_begun_push: bool,
    /// Whether it has pushed, or has brought the pull request up to date.
    pub(crate) has_delivered: bool,
}

/// What has left the host, which no rewind takes back.
#[derive(Clone, Default)]
pub(crate) struct Delivery {
    pub(crate) pushed: Option<String>,
    /// A push that was begun, and is not known to have landed.
    pub(crate) pushing: Option<Pushing>,
    pub(crate) own_commits: Vec<String>,
    /// With the commit that it describes.
    pub(crate) pull_request: Option<(PullRequest, String)>,
    pub(crate) written: Written,
    pub(crate) end: Option<PullRequestEnd>,
    /// The latest result of each check.
    pub(crate) checks: BTreeMap<String, Check>,
    /// The artifacts that have not been attached yet.
    pub(crate) evidence: Vec<String>,
}

impl State {
    pub(crate) fn apply(&mut self, event: Event) {
        self.conversation.apply(&event);
        match &event.entry {
            Entry::Prompt(asked) => {
                self.pending.push_back(event.seq);
                self.is_dormant = false;
                self.causes.extend(asked.cause.clone().map(|cause| (cause, event.seq)));
                asked.pictures.iter().for_each(|name| self.list_artifact(name));
                self.first_prompt.get_or_insert(event.seq);
                self.prompts.push(event.seq);
                if !self.users.contains(&asked.user) {
                    self.users.push(asked.user.clone());
                }
            }
            Entry::TurnStarted { turn, prompt } => {
                self.turn = Turn { number: *turn, prompts: vec![*prompt], ..Turn::default() };
                self.is_in_turn = true;
                if let Some(currency) = self.prompt(*prompt).currency.clone() {
                    self.count_in(currency);
                }
            }
            Entry::Steered { prompt, .. } => {
                self.pending.retain(|pending| pending != prompt);
                self.turn.prompts.push(*prompt);
            }
            Entry::Withdrawn { prompt, .. } => {
                self.pending.retain(|pending| pending != prompt);
                self.prompts.retain(|other| other != prompt);
            }
            Entry::Edited { prompt, text, steer } => {
                let asked = Asked { text: text.clone(), steer: *steer, ..self.prompt(*prompt).clone() };
                self.edited.insert(*prompt, asked);
            }
            Entry::Reply { reply, cost, .. } => {
                self.turn.said = reply.text();
                self.turn.empty_replies =
                    if reply.blocks.is_empty() { self.turn.empty_replies + 1 } else { 0 };
                self.spend(1, reply.usage, *cost);
            }
            Entry::Compacted { usage, cost, .. } => self.spend(1, *usage, *cost),
            Entry::ToolStarted { children, .. } => self.turn.children += children.len(),
            Entry::ToolResult { images, effect, .. } => {
                images.iter().for_each(|name| self.list_artifact(name));
                let written = effect.iter().flat_map(Effect::written);
                self.turn.written.extend(written.map(|(path, _)| path.clone()));
                match effect {
                    Some(Effect::Titled(description)) => self.turn.title = Some(description.title.clone()),
                    Some(Effect::Asked { question }) => self.turn.question = Some(question.clone()),
                    Some(Effect::Delegated { steps, usage, cost }) => self.spend(*steps, *usage, *cost),
                    _ => {}
                }
            }
            Entry::Machine { vm } => self.vm = *vm,
            Entry::Ready(start) => self.start = Some(start.clone()),
            Entry::Check(check) => drop(self.delivery.checks.insert(check.name.clone(), check.clone())),
            Entry::Note { pushing: Some(pushing), .. } => {
                self.delivery.pushing = Some(pushing.clone());
                self.turn.has_begun_push = true;
            }
            Entry::Pushed { commit, commits, .. } => {
                let is_of_earlier_turn = self.delivery.pushing.take().is_some() && !self.turn.has_begun_push;
                self.turn.has_delivered |= !is_of_earlier_turn;
                self.delivery.pushed = Some(commit.clone());
                self.delivery.own_commits.extend_from_slice(commits);
            }
            Entry::PullRequest { pull_request, commit, written } => {
                self.delivery.written = written.clone();
                self.turn.has_delivered = true;
                self.delivery.pull_request = Some((pull_request.clone(), commit.clone()));
                self.delivery.evidence.clear();
            }
            Entry::PullRequestEnded { end } => self.delivery.end = Some(*end),
            Entry::Evidence { name } => {
                self.delivery.evidence.push(name.clone());
                self.list_artifact(name);
            }
            Entry::TurnEnded { turn, prompt, snapshot, .. } => {
                self.pending.retain(|pending| pending != prompt);
                self.is_in_turn = false;
                self.turn_ended = Some(event.time);
                self.checkpoints.extend(snapshot.map(|snapshot| (*turn, (event.seq, snapshot))));
                self.snapshot = snapshot.or(self.snapshot);
            }
            Entry::Saved { snapshot } => {
                let after_turn = (!self.is_in_turn).then(|| (self.last_turn(), event.seq));
                self.saved.push(Saved { snapshot: *snapshot, after_turn });
                self.snapshot = Some(*snapshot);
            }
            Entry::Thinned { snapshots } => {
                self.checkpoints.retain(|_, (_, snapshot)| !snapshots.contains(snapshot));
                self.saved.retain(|saved| !snapshots.contains(&saved.snapshot));
            }
            Entry::Rewound { position, snapshot, .. } => {
                self.before_rewind = self.snapshot.filter(|present| self.saved_point(*present).is_some());
                self.is_dormant = false;
                (self.conversation, self.vm, self.snapshot) =
                    (self.conversation_at(*position), None, Some(*snapshot));
                self.delivery.evidence.clear();
            }
            Entry::Forked { from, turn, snapshot } => {
                self.fork = Some(Fork { original: *from, position: event.seq });
                self.turn_ended = None;
                (self.pending, self.saved, self.vm, self.delivery, self.usage, self.cost, self.causes) =
                    Default::default();
                (self.checkpoints, self.snapshot) =
                    ([(*turn, (event.seq, *snapshot))].into(), Some(*snapshot));
                self.before_rewind = None;
                self.earlier_costs.clear();
                self.unpriced_tokens = 0;
                (self.is_closed, self.is_dormant, self.is_in_turn) = (false, false, false);
            }
            Entry::Closed { is_idle: true, .. } => self.is_dormant = self.pending.is_empty(),
            Entry::Closed { .. } => {
                (self.is_closed, self.is_dormant) = (true, false);
                self.pending.truncate(self.is_in_turn.into());
            }
            Entry::Created(_)
            | Entry::Briefed { .. }
            | Entry::Withheld { .. }
            | Entry::Interrupted { .. }
            | Entry::Reviewed { .. }
            | Entry::Told { .. }
            | Entry::Note { .. }
            | Entry::SecretsGiven { .. }
            | Entry::AgentSession { .. } => {}
        }
        if self.conversation.open_calls.is_empty() {
            self.settled = event.seq;
        }
        let is_upkeep = matches!(
            event.entry,
            Entry::Closed { is_idle: true, .. }
                | Entry::Saved { .. }
                | Entry::Thinned { .. }
                | Entry::Machine { .. }
        );
        if !is_upkeep {
            self.active = Some(event.time);
        }
        self.events.push(event);
    }

    fn list_artifact(&mut self, name: &String) {
        if !self.artifacts.contains(name) {
            self.artifacts.push(name.clone());
        }
    }

    fn spend(&mut self, steps: u32, usage: Usage, cost: Option<f64>) {
        self.turn.steps += steps;
        self.turn.cost += cost.unwrap_or(0.0);
        self.usage += usage;
        self.cost = cost.map(|cost| cost + self.cost.unwrap_or(0.0)).or(self.cost);
        if cost.is_none() {
            self.unpriced_tokens = self.unpriced_tokens.saturating_add(usage.total_tokens());
        }
    }

    /// Sets the unit of what is spent from here on. What was spent in another is set aside, and never added to it.
    fn count_in(&mut self, currency: Currency) {
        if let Some(earlier) = self.currency.replace(currency.clone()).filter(|earlier| *earlier != currency)
        {
            self.earlier_costs.extend(self.cost.take().map(|amount| Money { amount, currency: earlier }));
        }
    }

    /// Leaves out what earlier rewinds undid.
    fn conversation_at(&self, mut position: u64) -> Conversation {
        let mut line = Vec::new();
        while position > 0 {
            let event = self.event(position);
            line.push(event);
            position =
                if let Entry::Rewound { position, .. } = event.entry { position } else { position - 1 };
        }
        let mut conversation = Conversation::default();
        line.into_iter().rev().for_each(|event| conversation.apply(event));
        conversation
    }

    /// The conversation's latest turn, or 0.
    pub(crate) fn last_turn(&self) -> u32 {
        self.conversation.turns.last().copied().unwrap_or(0)
    }

    /// The prompts whose turns have not begun.
    pub(crate) fn queued(&self) -> Vec<u64> {
        self.pending.iter().skip(self.is_in_turn.into()).copied().collect()
    }

    /// The turn and the position that a rewind to the saved `snapshot` goes back to.
    pub(crate) fn saved_point(&self, snapshot: SnapshotId) -> Option<(u32, u64)> {
        self.saved.iter().find(|saved| saved.snapshot == snapshot)?.after_turn
    }

    /// The latest turn that has a snapshot and is not the conversation's last, or 0.
    pub(crate) fn turn_before_the_present(&self) -> u32 {
        let mut earlier = self.conversation.turns.iter().rev().skip(1).copied();
        earlier.find(|turn| self.checkpoints.contains_key(turn)).unwrap_or(0)
    }

    pub(crate) fn len(&self) -> u64 {
        self.events.len() as u64
    }

    pub(crate) fn event(&self, position: u64) -> &Event {
        &self.events[usize::try_from(position - 1).expect("positions index memory")]
    }

    pub(crate) fn origin(&self) -> &Origin {
        match &self.event(1).entry {
            Entry::Created(origin) => origin,
            _ => unreachable!("a log starts with its creation"),
        }
    }

    pub(crate) fn prompt(&self, position: u64) -> &Asked {
        match &self.event(position).entry {
            Entry::Prompt(asked) => self.edited.get(&position).unwrap_or(asked),
            _ => unreachable!("only the positions of prompts are kept as such"),
        }
    }

    pub(crate) fn last_prompt(&self) -> Option<&Asked> {
        self.prompts.last().map(|position| self.prompt(*position))
    }

    /// The issue that the session's work is for.
    pub(crate) fn issue(&self) -> Option<u64> {
        self.prompts.iter().find_map(|position| self.prompt(*position).issue)
    }

    /// The events that the next request is made of.
    pub(crate) fn spoken_events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.conversation.positions.iter().map(|position| self.event(*position))
    }

    pub(crate) fn first_user(&self) -> Option<&User> {
        self.users.first()
    }

    /// All that the session keeps.
    pub(crate) fn snapshots(&self) -> Vec<SnapshotId> {
        self.checkpoints
            .values()
            .map(|(_, snapshot)| *snapshot)
            .chain(self.saved.iter().map(|saved| saved.snapshot))
            .collect()
    }

    /// A fork is named after its original only until it has a prompt of its own.
    fn title(&self) -> String {
        let title_at = |position| self.prompt(position).title();
        let first = self.first_prompt.map(title_at).unwrap_or_default();
        let Some(fork) = self.fork else { return first };
        let own = self.prompts.iter().copied().find(|prompt| *prompt > fork.position);
        own.map_or_else(|| format!("Fork of: {first}"), title_at)
    }

    pub(crate) fn info(&self, id: SessionId) -> SessionInfo {
        let state = match (self.pending.is_empty(), self.is_closed || self.is_dormant) {
            (false, _) => SessionState::Working,
            (true, true) => SessionState::Closed,
            (true, false) => SessionState::Idle,
        };
        let ending = self.conversation.ending.as_ref();
        let is_undone = |turn: &u32| self.conversation.turns.binary_search(turn).is_err();
        let info = SessionInfo {
            id,
            state,
            status: SessionStatus::default(),
            reopens: self.is_dormant,
            title: self.title(),
            repository: self.origin().source.to_string(),
            image: self.start.as_ref().map(|start| start.image.clone()),
            users: self.users.clone(),
            model: self.last_prompt().and_then(|asked| asked.model.clone()),
            agent: self.origin().agent.clone(),
            parent: self.origin().ancestors.first().copied(),
            forked_from: self.fork.map(|fork| fork.original),
            created: self.event(self.fork.map_or(1, |fork| fork.position)).time,
            updated: self.event(self.len()).time,
            active: self.active,
            turn_ended: self.turn_ended,
            turns: self.turn.number,
            undone_turns: (1..=self.turn.number).filter(is_undone).collect(),
            queued: self.pending.len() - usize::from(self.is_in_turn),
            outcome: ending.map(|ending| ending.outcome),
            message: ending.map(|ending| ending.message.clone()),
            vm: self.vm,
            snapshots: self
                .checkpoints
                .iter()
                .map(|(turn, (_, snapshot))| (turn.to_string(), *snapshot))
                .collect(),
            saved: self
                .saved
                .iter()
                .filter(|saved| saved.after_turn.is_some())
                .map(|saved| saved.snapshot)
                .collect(),
            before_rewind: self.before_rewind,
            branch: self.delivery.pushed.as_ref().map(|_| id.branch()),
            commit: self.delivery.pushed.clone(),
            pull_request: self.delivery.pull_request.as_ref().map(|(pull_request, _)| pull_request.clone()),
            pull_request_end: self.delivery.end,
            artifacts: self.artifacts.clone(),
            usage: self.usage,
            cost: self.cost,
            currency: self.currency.clone(),
            earlier_costs: self.earlier_costs.clone(),
            unpriced_tokens: self.unpriced_tokens,
        };
        SessionInfo { status: SessionStatus::of(&info), ..info }
    }
}
