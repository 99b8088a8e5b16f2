//! Asking the model for its next reply.

use rewarm_model::{Activity as Streamed, Error as ModelError, Model, Request};
use rewarm_types::model::Reply;
use rewarm_types::session::{Activity, ActivityKind, Entry, Withheld};

use super::briefing::{Briefing, unknown};
use super::history::history;
use super::{Turn, compaction};
use crate::Result;

/// Whether followers see a reply as it is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    Followers,
    Nobody,
}

impl Turn {
    pub(super) async fn ask_model(&mut self, model: &Model) -> Result<()> {
        let log = &self.work.log;
        let threshold = compaction::threshold(model.limits().await);
        self.pictures.load(log).await?;
        let (tokens, is_compact) = {
            let state = log.state();
            (state.conversation.tokens, state.conversation.is_compact)
        };
        if tokens > threshold || (self.pictures.are_too_many() && !is_compact) {
            return self.compact(model).await;
        }

        let lessons = std::mem::take(&mut self.work.news().lessons);
        let entries = unknown(&self.work, lessons);
        if !entries.is_empty() {
            log.append_all(entries).await?;
        }
        self.pass_on_notices().await?;
        let Briefing { system, tools } = self.briefing(model).await?;
        let history = history(&log.state(), &self.pictures);
        let request =
            Request { system: &system, tools: &tools, history: &history, effort: self.work.asked.effort };
        match self.request(model, request, Audience::Followers).await {
            Ok(reply) => {
                let cost = model.traits().cost(reply.usage);
                log.append(Entry::Reply { reply, cost, redacted_calls: Vec::new() }).await.map(drop)
            }
            Err(ModelError::Overflow(_)) if !is_compact => self.compact(model).await,
            Err(ModelError::Thinking(said)) if self.has_sent_thinking() => {
                log.note(format!("The model's earlier thinking is left out from here on: {said}")).await?;
                log.append(Entry::Withheld { what: Withheld::Thinking }).await.map(drop)
            }
            Err(ModelError::Picture(said)) if !self.pictures.is_empty() => {
                let text =
                    format!("The provider refused a picture, so you are shown none of those so far: {said}");
                let entries =
                    [Entry::Withheld { what: Withheld::Pictures }, Entry::Told { topic: None, text }];
                log.append_all(entries.map(|entry| (log.now(), entry)).into()).await.map(drop)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn has_sent_thinking(&self) -> bool {
        let state = self.work.log.state();
        let mut recent = state.spoken_events().filter(|event| event.seq > state.conversation.thinking_from);
        recent.any(|event| matches!(event.entry, Entry::Reply { .. }))
    }

    pub(super) async fn request(
        &self,
        model: &Model,
        request: Request<'_>,
        audience: Audience,
    ) -> Result<Reply, ModelError> {
        let log = &self.work.log;
        let after = log.state().len();
        let show = |kind, offset: &mut usize, text: &str| {
            if audience == Audience::Followers {
                log.show(kind, Activity { after, offset: *offset, text: text.to_owned() });
            }
            *offset += text.len();
        };
        let mut said_bytes = 0;
        let mut thought_bytes = 0;
        let mut report = None;
        let on_activity = |activity: Streamed<'_>| match activity {
            Streamed::Text(text) => show(ActivityKind::Replying, &mut said_bytes, text),
            Streamed::Thinking(text) => show(ActivityKind::Thinking, &mut thought_bytes, text),
            Streamed::Retry { said, wait } => {
                said_bytes = 0;
                thought_bytes = 0;
                let note = format!("Asking the model again in {:.1} s: {said}", wait.as_secs_f64());
                report.get_or_insert_with(|| log.reporter()).note(note);
            }
        };
        let reply = model.reply(request, on_activity).await?;
        self.work.book(model, reply.usage).await;
        Ok(reply)
    }
}
