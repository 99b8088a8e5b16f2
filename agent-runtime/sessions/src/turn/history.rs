//! The conversation as the model gets it. It is made of the log alone, so between compactions it only grows at its end.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rewarm_model::{History, Image, Part, Recall};
use rewarm_types::session::{Entry, Event};

use crate::Result;
use crate::log::{Log, State};

/// Anthropic takes 100 pictures and 32 MB in a request. Past these, the conversation is compacted.
const MAX_PICTURES: usize = 80;
const MAX_PICTURE_BYTES: usize = 20 << 20;

/// The pictures of a conversation, by their names as artifacts.
#[derive(Default)]
pub(super) struct Pictures {
    loaded: HashMap<String, Image>,
    /// In order, with any repeats.
    shown: Vec<String>,
}

impl Pictures {
    pub(super) async fn load(&mut self, log: &Log) -> Result<()> {
        self.shown = {
            let state = log.state();
            state.spoken_events().flat_map(|event| pictures_of(&state, event)).cloned().collect()
        };
        self.loaded.retain(|name, _| self.shown.contains(name));
        for name in &self.shown {
            if !self.loaded.contains_key(name) {
                let base64 = Arc::from(BASE64_STANDARD.encode(log.artifact(name).await?));
                let media_type = if name.ends_with(".png") { "image/png" } else { "image/jpeg" };
                self.loaded.insert(name.clone(), Image { media_type, base64 });
            }
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }

    pub(super) fn are_too_many(&self) -> bool {
        let bytes: usize = self.shown.iter().map(|name| self.loaded[name].base64.len()).sum();
        self.shown.len() > MAX_PICTURES || bytes > MAX_PICTURE_BYTES
    }
}

/// The names of the pictures that go to the model with an event.
pub(super) fn pictures_of<'a>(state: &'a State, event: &'a Event) -> &'a [String] {
    match &event.entry {
        _ if event.seq < state.conversation.pictures_from => &[],
        Entry::TurnStarted { prompt, .. } | Entry::Steered { prompt, .. } => &state.prompt(*prompt).pictures,
        Entry::ToolResult { images, .. } => images,
        _ => &[],
    }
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

pub(super) fn history(state: &State, pictures: &Pictures) -> History {
    let conversation = &state.conversation;
    let briefed = conversation.brief.as_ref().map_or(0, |brief| brief.position);
    let mut history = History::default();
    for event in state.spoken_events() {
        let images = pictures_of(state, event).iter().filter_map(|name| pictures.loaded.get(name).cloned());
        match &event.entry {
            Entry::TurnStarted { prompt, .. } | Entry::Steered { prompt, .. } => {
                images.for_each(|image| history.tell(Part::Image(image)));
                history.tell(Part::Text(spoken(state, *prompt)));
            }
            Entry::Told { text, .. } | Entry::Compacted { summary: text, .. } => {
                history.tell(Part::Text(format!("<runtime>\n{text}\n</runtime>")));
            }
            Entry::Reply { reply, .. } if event.seq < conversation.thinking_from => {
                history.hear(reply, Recall::WordsOnly)
            }
            Entry::Reply { reply, .. } if event.seq < briefed => history.hear(reply, Recall::AfterChange),
            Entry::Reply { reply, .. } => history.hear(reply, Recall::Whole),
            Entry::ToolResult { call, text, is_error, .. } => history.tell(Part::Result {
                call: call.clone(),
                text: text.clone(),
                is_error: *is_error,
                images: images.collect(),
            }),
            _ => {}
        }
    }
    history
}
