//! Trying a turn again that did not finish.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rewarm_types::model::ModelName;
use rewarm_types::session::{Accepted, Budget, Outcome, Prompt};
use rewarm_types::{SessionId, User};

use crate::{Environment, Error, Result, Sessions};

/// A request to try the latest turn again.
pub struct Retry {
    /// Who asks.
    pub user: User,
    /// The model; by default that of the turn.
    pub model: Option<ModelName>,
    /// The most that they may spend, if that is limited.
    pub most: Option<Budget>,
}

impl Sessions {
    /// Asks again what the latest turn was asked, if that failed, ran out of budget or was cancelled. What the turn did
    /// stays in the conversation and in the VM, so the model goes on from there.
    pub async fn retry(
        self: &Arc<Self>,
        id: SessionId,
        Retry { user, model, most }: Retry,
        environment: Environment,
    ) -> Result<Accepted> {
        let session = self.session(id).await?;
        let _retrying = session.retrying.lock().await;
        let log = &session.log;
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
        let prompt = Prompt {
            author: Some(asked.author).filter(|_| user == asked.user),
            model: model.or(asked.model),
            effort: asked.effort.filter(|_| is_same_model),
            issue: asked.issue,
            budget: most.map_or(asked.budget, |most| asked.budget.within(most)),
            pictures,
            ..Prompt::new(user, asked.text)
        };
        self.prompt(id, prompt, environment).await
    }
}
