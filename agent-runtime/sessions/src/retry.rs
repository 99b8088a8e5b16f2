//! Trying a turn again that did not finish.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rewarm_types::model::ModelName;
use rewarm_types::session::{Outcome, Prompt};
use rewarm_types::{SessionId, User};

use crate::{Error, Result, Sessions};

impl Sessions {
    /// The prompt with which `user` asks again what the latest turn was asked, if that failed, ran out of budget or was
    /// cancelled. What the turn did stays in the conversation and in the VM, so the model goes on from there.
    pub async fn prompt_to_retry(
        self: &Arc<Self>,
        id: SessionId,
        user: User,
        model: Option<ModelName>,
    ) -> Result<Prompt> {
        let log = Arc::clone(&self.session(id).await?.log);
        let asked = {
            let state = log.state();
            let ending = state.conversation.ending.as_ref().filter(|ending| {
                matches!(ending.outcome, Outcome::Failed | Outcome::BudgetSpent | Outcome::Cancelled)
            });
            let ending = ending.filter(|_| state.pending.is_empty()).ok_or(Error::NothingToRetry(id))?;
            state.prompt(ending.prompt).clone()
        };
        let mut pictures = Vec::new();
        for name in &asked.pictures {
            pictures.push(BASE64_STANDARD.encode(log.artifact(name).await?));
        }
        let is_same_model = model.is_none() || model == asked.model;
        Ok(Prompt {
            author: Some(asked.author).filter(|_| user == asked.user),
            model: model.or(asked.model),
            effort: asked.effort.filter(|_| is_same_model),
            issue: asked.issue,
            budget: asked.budget,
            pictures,
            ..Prompt::new(user, asked.text)
        })
    }
}
