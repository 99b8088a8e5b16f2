//! The ways out of a session's queue other than a turn: being withdrawn, and joining the turn that is under way.

use std::sync::Arc;

use rewarm_types::session::{Asked, Entry, SessionInfo};
use rewarm_types::{SessionId, User};

use crate::work::Work;
use crate::{Error, Result, Sessions};

/// A request to take a prompt out of the queue.
pub struct Withdrawal {
    /// The prompt's position; by default that of the user's latest in the queue.
    pub prompt: Option<u64>,
    /// Who asks.
    pub user: User,
    /// Whether they may withdraw other people's prompts.
    pub is_owner: bool,
}

impl Sessions {
    /// Takes a prompt out of the queue, if its turn has not begun.
    pub async fn withdraw(self: &Arc<Self>, id: SessionId, withdrawal: Withdrawal) -> Result<SessionInfo> {
        let Withdrawal { prompt, user, is_owner } = withdrawal;
        let session = self.session(id).await?;
        let prompt = {
            let state = session.log.state();
            let queued = state.queued();
            let is_own = |prompt: &u64| state.prompt(*prompt).user == user;
            match prompt {
                Some(prompt) if !queued.contains(&prompt) => return Err(Error::NotQueued { id, prompt }),
                Some(prompt) if is_owner || is_own(&prompt) => prompt,
                Some(_) => return Err(Error::NotTheirs),
                None => queued
                    .into_iter()
                    .rfind(is_own)
                    .ok_or_else(|| Error::Missing(format!("prompt of {user} in the queue of {id}")))?,
            }
        };
        session.log.append(Entry::Withdrawn { prompt, user }).await?;
        // It may have held up the others, waiting for a key.
        self.drive(&session);
        Ok(session.log.state().info(id))
    }
}

impl Work {
    /// Takes into the turn the next prompt that may join it. Returns whether there was one.
    pub(crate) async fn take_steering(&self) -> Result<bool> {
        let steered = {
            let state = self.log.state();
            let prompt =
                state.queued().into_iter().find(|prompt| may_join(state.prompt(*prompt), &self.asked));
            prompt.map(|prompt| Entry::Steered { prompt, into: state.turn.prompts[0] })
        };
        let Some(steered) = steered else { return Ok(false) };
        match self.log.append(steered).await {
            Err(Error::NotQueued { .. }) => Ok(false),
            appended => appended.map(|_| true),
        }
    }
}

/// A turn has its user's rights, tokens and name, so nobody else may steer it.
fn may_join(prompt: &Asked, turn: &Asked) -> bool {
    let is_same_user = prompt.user == turn.user && prompt.is_admin == turn.is_admin;
    let is_same_model =
        prompt.model == turn.model && prompt.server == turn.server && prompt.effort == turn.effort;
    prompt.steer && is_same_user && is_same_model
}
