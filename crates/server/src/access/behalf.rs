//! Acting for someone who spoke elsewhere: in Slack, on a forge, or through an automation. They count as a member.

use std::time::SystemTime;

use rewarm_session::Right;

use super::{Call, Kind};
use crate::Failure;
use crate::api::{Audited, Name, Outline, Prompt, SessionId, Subject};
use crate::fleet::Errand;

impl Call {
    /// Starts a shared session, unless it is there already. It is of an image as that is, so nothing of `reference`
    /// is ever built for others.
    pub(crate) async fn start_once(
        &self,
        id: SessionId,
        (image, reference): (Name, Option<String>),
        agent: Option<String>,
        prompt: Prompt,
    ) -> Result<(), Failure> {
        let user = prompt.user.clone();
        if self.sessions.show(id).await.is_err_and(|error| Failure::from(error).is_unknown()) {
            self.require_image(&image, Right::Write).await?;
            let _counted = self.reserve(Kind::Session, 1).await?;
            let outline = Outline { id: Some(id), subject: Subject::Image(image.into()), reference, agent };
            let cause = prompt.cause.clone();
            self.state.errand(Errand::Start(outline, prompt, cause.clone())).await?;
            self.note(id, cause).await;
        }
        self.record_shared(&id.to_string(), &user).await
    }

    /// Adds a prompt, unless the session has one with the same cause.
    pub(crate) async fn prompt_once(&self, id: SessionId, prompt: Prompt) -> Result<(), Failure> {
        self.require_right(&self.sessions.source(id).await?, Right::Write).await?;
        let cause = prompt.cause.clone();
        self.state.errand(Errand::Prompt(id, prompt, cause.clone())).await?;
        self.note(id, cause).await;
        Ok(self.runtime.database().sync().await?)
    }

    async fn note(&self, session: SessionId, cause: Option<String>) {
        let entry = Audited {
            time: SystemTime::now(),
            token: None,
            user: self.who.user.clone(),
            address: None,
            method: "PROMPT".to_owned(),
            path: cause.unwrap_or_default(),
            objects: vec![session.to_string()],
            status: 200,
        };
        self.audit(entry).await;
    }
}
