//! What can happen to a prompt in the queue: it is edited, is withdrawn, or joins the turn that is under way.

use std::sync::Arc;

use rewarm_types::session::{Asked, Entry, SessionInfo};
use rewarm_types::{SessionId, User};

use crate::log::State;
use crate::sessions::check_text;
use crate::work::Work;
use crate::{Environment, Error, Result, Sessions};

/// A request to take a prompt out of the queue.
pub struct Withdrawal {
    /// The prompt's position; by default that of the user's latest in the queue.
    pub prompt: Option<u64>,
    /// Who asks.
    pub user: User,
    /// Whether they may withdraw other people's prompts.
    pub is_owner: bool,
}

/// A request to change a prompt in the queue.
pub struct Edit {
    /// The prompt's position; by default that of the user's latest in the queue.
    pub prompt: Option<u64>,
    /// Who asks.
    pub user: User,
    /// Its new text.
    pub text: Option<String>,
    /// Whether it may now join the turn that is under way.
    pub steer: Option<bool>,
}

impl Sessions {
    /// Changes a prompt whose turn has not begun. That turn will have its author's rights, so only they may.
    pub async fn edit(
        self: &Arc<Self>,
        id: SessionId,
        edit: Edit,
        environment: Environment,
    ) -> Result<SessionInfo> {
        let session = self.session(id).await?;
        let (prompt, asked, origin) = {
            let state = session.log.state();
            let prompt = queued_prompt(&state, id, edit.prompt, &edit.user)?;
            (prompt, state.prompt(prompt).clone(), state.origin().clone())
        };
        if asked.user != edit.user || (asked.is_admin && !environment.requester.is_admin) {
            return Err(Error::NotTheirs);
        } else if origin.agent.is_some() && edit.steer == Some(true) {
            return Err(Error::Invalid("an agent in the VM cannot be steered".to_owned()));
        }
        let text = edit.text.unwrap_or(asked.text);
        check_text(&text)?;
        self.conceal(&session.log, &origin, &environment).await?;
        session.log.append(Entry::Edited { prompt, text, steer: edit.steer.unwrap_or(asked.steer) }).await?;
        Ok(session.log.state().info(id))
    }

    /// Takes a prompt out of the queue, if its turn has not begun.
    pub async fn withdraw(self: &Arc<Self>, id: SessionId, withdrawal: Withdrawal) -> Result<SessionInfo> {
        let Withdrawal { prompt, user, is_owner } = withdrawal;
        let session = self.session(id).await?;
        let prompt = queued_prompt(&session.log.state(), id, prompt, &user)?;
        if !is_owner && session.log.state().prompt(prompt).user != user {
            return Err(Error::NotTheirs);
        }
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

/// The position `prompt` if that is in the queue, or by default that of the latest which `user` has there.
fn queued_prompt(state: &State, id: SessionId, prompt: Option<u64>, user: &User) -> Result<u64> {
    let queued = state.queued();
    match prompt {
        Some(prompt) if queued.contains(&prompt) => Ok(prompt),
        Some(prompt) => Err(Error::NotQueued { id, prompt }),
        None => queued
            .into_iter()
            .rfind(|prompt| state.prompt(*prompt).user == *user)
            .ok_or_else(|| Error::Missing(format!("prompt of {user} in the queue of {id}"))),
    }
}

/// A turn has its user's rights, tokens and name, so nobody else may steer it.
fn may_join(prompt: &Asked, turn: &Asked) -> bool {
    let is_same_user = prompt.user == turn.user && prompt.is_admin == turn.is_admin;
    let is_same_model =
        prompt.model == turn.model && prompt.server == turn.server && prompt.effort == turn.effort;
    prompt.steer && is_same_user && is_same_model
}
