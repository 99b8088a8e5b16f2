//! Child sessions, each on a fork of the running VM.

use std::fmt::Write;
use std::sync::Arc;

use rewarm_machine::to_the_end;
use rewarm_types::SessionId;
use rewarm_types::model::{Call, Usage};
use rewarm_types::session::{Budget, Effect, Entry, Origin, Prompt, Start};
use serde::Deserialize;

use super::{Done, Tools, invalid, parse};
use crate::log::Log;
use crate::redact::abridged;
use crate::work::{Vm, Work};
use crate::{Error, Result};

pub(super) const MAX_DEPTH: usize = 2;
const MAX_AT_ONCE: usize = 4;
const MAX_PER_TURN: usize = 8;
const MAX_ANSWER_BYTES: usize = 12 << 10;

const BRIEF: &str = "Another engineer gave you this task, on a copy of their VM. Nothing here is pushed: they get your last reply, \
    and a patch of your changes.";

#[derive(Deserialize)]
struct Delegate {
    tasks: Vec<String>,
}

impl Tools {
    pub(super) async fn delegate(&self, call: &Call) -> Result<Done> {
        let Delegate { tasks } = parse(call)?;
        let started = self.work.log.state().turn.children;
        if self.work.origin.ancestors.len() >= MAX_DEPTH {
            return Err(invalid(format!(
                "tasks are delegated at most {MAX_DEPTH} levels deep; do this one yourself"
            )));
        } else if !(1..=MAX_AT_ONCE).contains(&tasks.len()) || started + tasks.len() > MAX_PER_TURN {
            return Err(invalid(format!(
                "a call takes 1 to {MAX_AT_ONCE} tasks, and a turn {MAX_PER_TURN} in all"
            )));
        } else if tasks.iter().any(|task| task.trim().is_empty()) {
            return Err(invalid("a task is empty"));
        }
        let tree = self.turn_vm.writable().await?.tree().await?;
        let ids: Vec<_> = tasks.iter().map(|_| SessionId::random()).collect();
        self.begin(call, None, ids.clone()).await?;
        let work = Arc::clone(&self.work);
        let children = ids.iter().copied().zip(tasks).collect();
        to_the_end(async move { start(&work, children, tree).await }).await?;
        self.gather(&ids).await
    }

    /// Waits for each child, takes its answer and its changes, and closes it.
    pub(super) async fn gather(&self, ids: &[SessionId]) -> Result<Done> {
        let sessions = &self.work.sessions;
        let vm = self.turn_vm.writable().await?;
        let mut text = String::new();
        let mut steps = 0;
        let mut usage = Usage::default();
        let mut cost = None;
        for &id in ids {
            let child = match sessions.session(id).await {
                Err(Error::Unknown(_)) => {
                    // Removing a child gives the turn none of its budget back.
                    let created = self.work.log.state().event(1).time;
                    let spent = sessions.records().spending_of(id, created).await?;
                    steps += spent.replies;
                    usage += spent.usage;
                    cost = spent.cost.map(|own| own + cost.unwrap_or(0.0)).or(cost);
                    _ = writeln!(text, "## {id} is gone, or never started\n");
                    continue;
                }
                child => child?,
            };
            sessions.offer(&child, &self.work.environment).await?;
            child.log.wait_until(|state| state.pending.is_empty()).await;
            let changes = match self.take_patch(&vm, &child.log).await {
                Err(error) => format!("Its changes are lost: {error}"),
                Ok(changes) => changes,
            };
            let info = sessions.end(id, false).await?;
            steps += child.log.state().turn.steps;
            usage += info.usage;
            cost = info.cost.map(|own| own + cost.unwrap_or(0.0)).or(cost);
            let answer = abridged(&info.message.unwrap_or_default(), MAX_ANSWER_BYTES);
            _ = writeln!(
                text,
                "## {id}, {}: {}\n\n{answer}\n\n{changes}\n",
                crate::to_json(&info.outcome),
                info.title
            );
        }
        Ok(Done::saying(text).with(Effect::Delegated { steps, usage, cost }))
    }

    async fn take_patch(&self, vm: &Vm, child: &Log) -> Result<String> {
        let path = format!("/tmp/rewarm-{}.patch", child.id);
        let (start, theirs) = {
            let state = child.state();
            (state.start.clone(), state.vm)
        };
        // A child without a VM was closed before a restart, and after its patch was taken.
        if let Some((start, theirs)) = start.zip(theirs) {
            let patch =
                Vm::new(self.work.sessions.runtime.use_vm(theirs).await?.1, None).diff(&start.tree).await?;
            if patch.is_empty() {
                return Ok("It changed no file.".to_owned());
            }
            vm.attempt(r#"cat >"$1""#, &[&path], &patch, 0).await?.output("saving the patch")?;
        }
        Ok(format!("`git apply {path}` brings in its changes."))
    }
}

/// The children share what is left of the turn's steps and cost with their parent.
async fn start(work: &Work, children: Vec<(SessionId, String)>, tree: String) -> Result<()> {
    let (turn, start, vm, version) = {
        let state = work.log.state();
        (state.turn.clone(), state.start.clone(), state.vm, state.conversation.secrets.clone())
    };
    let (start, vm) = start.zip(vm).ok_or_else(|| invalid("the session has no VM"))?;
    let asked = &work.asked;
    let count = u32::try_from(children.len()).expect("they are few");
    let budget = Budget {
        steps: Some((asked.budget.max_steps().saturating_sub(turn.steps) / (count + 1)).max(1)),
        cost: asked.budget.cost.map(|cost| (cost - turn.cost) / f64::from(count + 1)),
        ..asked.budget
    };
    let origin =
        Origin { ancestors: [&[work.log.id], &*work.origin.ancestors].concat(), ..work.origin.clone() };
    let forks = work.sessions.runtime.fork(vm, count, None, work.log.reporter()).await?;
    for ((id, text), fork) in children.into_iter().zip(forks) {
        let first = vec![
            Entry::Created(origin.clone()),
            Entry::Machine { vm: Some(fork.id) },
            Entry::Ready(Start { tree: tree.clone(), ..start.clone() }),
            Entry::SecretsGiven { version: version.clone() },
            Entry::Told { topic: Some("delegation".to_owned()), text: BRIEF.to_owned() },
        ];
        let user = asked.user.clone();
        let author = Some(asked.author.clone());
        let model = asked.model.clone();
        let child = work.sessions.insert(id).await;
        work.sessions
            .enqueue(
                child,
                crate::sessions::First { entries: first, upload: None },
                Prompt { author, model, effort: asked.effort, budget, ..Prompt::new(user, text) },
                Arc::clone(&work.environment),
            )
            .await?;
    }
    Ok(())
}
