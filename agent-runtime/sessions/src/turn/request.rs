//! Making a request of the log, and asking the model.

use std::sync::Arc;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use rewarm_machine::blocking;
use rewarm_model::{Activity as Streamed, Error as ModelError, History, Image, Model, Part, Request};
use rewarm_types::model::Reply;
use rewarm_types::session::{Activity, Entry};

use super::Turn;
use crate::knowledge::{self, Lesson};
use crate::log::State;
use crate::work::Work;
use crate::{Result, tools};

const SYSTEM: &str = include_str!("system.md");

/// How many of the turn's latest pictures go to the model. One that its provider refuses then fails that turn and no
/// later one.
const MAX_IMAGES: usize = 20;

/// The knowledge that the conversation lacks, to be logged. Knowledge that cannot be read is no reason to stop.
pub(super) async fn lessons(work: &Work, of_repository: bool) -> Result<Vec<(SystemTime, Entry)>> {
    let repository = if of_repository { work.repository_at_hand().await.ok().flatten() } else { None };
    let known =
        blocking(move || repository.and_then(|repository| knowledge::of_repository(&repository).ok())).await;
    let memories = work.sessions.memories_for(&work.asked.user, &work.origin.source).await;
    let remembered = memories.map(|memories| knowledge::of_memories(&memories, &work.asked.text));
    if let Err(error) = &remembered {
        work.log.note(format!("No memory is used: {error}")).await?;
    }
    let mut lessons = known.unwrap_or_default();
    lessons.extend(knowledge::of_operator(&work.environment.options));
    let secrets = work.sessions.secrets_for(&work.origin).await?.values;
    lessons.extend(knowledge::of_secrets(secrets.iter().map(|(name, _)| &**name).collect()));
    lessons.extend(remembered.ok().filter(|_| !work.origin.untrusted).unwrap_or_default());
    Ok(unknown(work, lessons))
}

fn unknown(work: &Work, mut lessons: Vec<Lesson>) -> Vec<(SystemTime, Entry)> {
    let mut topics = work.log.state().conversation.topics.clone();
    lessons.retain(|lesson| topics.insert(lesson.topic.clone()));
    lessons
        .into_iter()
        .map(|Lesson { topic, text }| (work.log.now(), Entry::Told { topic: Some(topic), text }))
        .collect()
}

/// A prompt as the model gets it. It learns who is speaking once there are several.
pub(super) fn spoken(state: &State, prompt: u64) -> String {
    let asked = state.prompt(prompt);
    if state.first_user() == Some(&asked.user) {
        asked.text.clone()
    } else {
        format!("[From {}]\n{}", asked.user, asked.text)
    }
}

impl Turn {
    pub(super) async fn ask_model(&mut self, model: &Model) -> Result<()> {
        let (tokens, is_compact) = {
            let state = self.work.log.state();
            (state.conversation.tokens, state.conversation.is_compact)
        };
        if tokens > super::compaction::threshold(model) {
            return self.compact(model).await;
        }

        let lessons = std::mem::take(&mut self.work.news().lessons);
        let entries = unknown(&self.work, lessons);
        if !entries.is_empty() {
            self.work.log.append_all(entries).await?;
        }
        self.pass_on_notices().await?;
        self.load_images().await?;
        let history = self.history();
        match self
            .request(model, Request { system: SYSTEM, tools: &tools::DEFINITIONS, history: &history }, true)
            .await
        {
            Ok(reply) => {
                let cost = model.traits().cost(reply.usage);
                self.work.log.append(Entry::Reply { reply, cost, redacted_calls: Vec::new() }).await?;
            }
            Err(ModelError::Overflow(_)) if !is_compact => self.compact(model).await?,
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    pub(super) async fn request(
        &self,
        model: &Model,
        request: Request<'_>,
        is_shown: bool,
    ) -> Result<Reply, ModelError> {
        let log = &self.work.log;
        let after = log.state().len();
        let mut offset = 0;
        let mut report = None;
        let on_activity = |activity: Streamed<'_>| match activity {
            Streamed::Text(text) if is_shown => {
                log.show(Activity { after, offset, text: text.to_owned() });
                offset += text.len();
            }
            Streamed::Text(_) => {}
            Streamed::Retry { said, wait } => {
                offset = 0;
                let note = format!("Asking the model again in {:.1} s: {said}", wait.as_secs_f64());
                report.get_or_insert_with(|| log.reporter()).note(note);
            }
        };
        let reply = model.reply(request, on_activity).await?;
        if let Some(name) = &self.work.asked.model {
            self.work.sessions.spend(name, reply.usage, model.traits().cost(reply.usage));
        }
        Ok(reply)
    }

    async fn load_images(&mut self) -> Result<()> {
        let names: Vec<_> = {
            let state = self.work.log.state();
            let entries =
                state.conversation.positions.iter().rev().map(|position| &state.event(*position).entry);
            (entries.take_while(|entry| !matches!(entry, Entry::TurnStarted { .. })))
                .flat_map(|entry| {
                    if let Entry::ToolResult { images, .. } = entry { images.clone() } else { Vec::new() }
                })
                .take(MAX_IMAGES)
                .chain(self.work.asked.pictures.clone())
                .collect()
        };
        self.images.retain(|name, _| names.contains(name));
        for name in names {
            if !self.images.contains_key(&name) {
                let base64 = Arc::from(BASE64_STANDARD.encode(self.work.log.artifact(&name).await?));
                let media_type = if name.ends_with(".png") { "image/png" } else { "image/jpeg" };
                self.images.insert(name, Image { media_type, base64 });
            }
        }
        Ok(())
    }

    fn history(&self) -> History {
        let state = self.work.log.state();
        let mut history = History::default();
        for position in &state.conversation.positions {
            match &state.event(*position).entry {
                Entry::TurnStarted { prompt, .. } => {
                    let pictures =
                        state.prompt(*prompt).pictures.iter().filter_map(|name| self.images.get(name));
                    pictures.for_each(|image| history.tell(Part::Image(image.clone())));
                    history.tell(Part::Text(spoken(&state, *prompt)));
                }
                Entry::Told { text, .. } | Entry::Compacted { summary: text, .. } => {
                    history.tell(Part::Text(format!("<runtime>\n{text}\n</runtime>")));
                }
                Entry::Reply { reply, .. } => history.hear(reply),
                Entry::ToolResult { call, text, is_error, images, .. } => {
                    let images = images.iter().filter_map(|name| self.images.get(name).cloned()).collect();
                    history.tell(Part::Result {
                        call: call.clone(),
                        text: text.clone(),
                        is_error: *is_error,
                        images,
                    });
                }
                _ => {}
            }
        }
        history
    }
}
