//! What the model is told beside its conversation: the system prompt, the tools, and knowledge.
//!
//! Providers cache a request's start, and bind thinking to it. So the system prompt and the tools are logged, and later
//! requests take them from the log, even after an upgrade has reworded them.

use std::time::SystemTime;

use rewarm_machine::blocking;
use rewarm_model::{Model, Tool};
use rewarm_types::session::Entry;

use super::Turn;
use crate::Result;
use crate::knowledge::{self, Lesson};
use crate::log::State;
use crate::work::{Work, orientation};

const SYSTEM: &str = include_str!("system.md");

/// The start of each request.
pub(super) struct Briefing {
    pub(super) system: String,
    pub(super) tools: Vec<Tool>,
}

impl Turn {
    /// Logs a new briefing if the model is another, the conversation was compacted, or a further tool has become usable.
    pub(super) async fn briefing(&self, model: &Model) -> Result<Briefing> {
        let usable = self.tools.usable().await?;
        let (logged, is_outdated) = {
            let state = self.work.log.state();
            (logged(&state, model), state.conversation.brief.as_ref().is_none_or(|brief| brief.is_outdated))
        };
        let had: Vec<_> =
            logged.iter().flat_map(|briefing| &briefing.tools).map(|tool| tool.name.clone()).collect();
        if let Some(briefing) = logged
            && !is_outdated
            && usable.iter().all(|name| had.iter().any(|had| had == name))
        {
            return Ok(briefing);
        }
        let mut tools = crate::tools::definitions();
        tools.retain(|tool| usable.contains(&&*tool.name) || had.contains(&tool.name));
        let system = SYSTEM.to_owned();
        let entry =
            Entry::Briefed { model: model.name().clone(), system: system.clone(), tools: tools.clone() };
        self.work.log.append(entry).await?;
        Ok(Briefing { system, tools })
    }
}

fn logged(state: &State, model: &Model) -> Option<Briefing> {
    let brief = state.conversation.brief.as_ref().filter(|brief| brief.model == *model.name())?;
    let Entry::Briefed { system, tools, .. } = &state.event(brief.position).entry else { return None };
    Some(Briefing { system: system.clone(), tools: tools.clone() })
}

/// The knowledge that the conversation lacks, to be logged. Knowledge that cannot be read is no reason to stop.
pub(super) async fn lessons(work: &Work) -> Result<Vec<(SystemTime, Entry)>> {
    let mut lessons = vec![work.place()];
    let is_oriented = work.log.state().conversation.knows(orientation::MACHINE);
    if !is_oriented {
        lessons.extend(of_project(work).await);
    }
    lessons.extend(knowledge::of_operator(&work.environment.options));
    let secrets = work.sessions.secrets_for(&work.origin).await?.values;
    lessons.extend(knowledge::of_secrets(secrets.iter().map(|(name, _)| &**name).collect()));
    match work.sessions.memories_for(&work.asked.user, &work.origin.source).await {
        Ok(_) if work.origin.untrusted => {}
        Ok(memories) => lessons.extend(knowledge::of_memories(&memories, &work.asked.text)),
        Err(error) => work.log.note(format!("No memory is used: {error}")).await?,
    }
    Ok(unknown(work, lessons))
}

/// As much as can be had without the VM or the network. The rest follows once the VM runs.
async fn of_project(work: &Work) -> Vec<Lesson> {
    let repository = work.repository_at_hand().await.ok().flatten();
    let recipe = work.recipe_at_hand();
    blocking(move || {
        let machine = recipe.map(|recipe| orientation::of_machine(&recipe, repository.as_ref()));
        let rest = repository.and_then(|repository| knowledge::of_repository(&repository).ok());
        machine.into_iter().chain(rest).flatten().collect()
    })
    .await
}

/// The events that tell those of `lessons` that the model has not been told.
pub(super) fn unknown(work: &Work, mut lessons: Vec<Lesson>) -> Vec<(SystemTime, Entry)> {
    let mut topics = work.log.state().conversation.topics.clone();
    lessons.retain(|lesson| topics.insert(lesson.topic.clone()));
    lessons
        .into_iter()
        .map(|Lesson { topic, text }| (work.log.now(), Entry::Told { topic: Some(topic), text }))
        .collect()
}
