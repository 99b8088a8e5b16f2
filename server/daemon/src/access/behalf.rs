//! Acting for someone who spoke elsewhere: in Slack, on a forge, or through an automation. They count as a member.

use std::time::SystemTime;

use rewarm_sessions::Right;

use super::{Call, Kind};
use crate::Failure;
use crate::api::{Audited, Name, Outline, Prompt, SessionId, Subject};
use crate::fleet::Errand;

/// How a session is started for someone.
pub(crate) struct Opening {
    pub(crate) image: Name,
    pub(crate) reference: Option<String>,
    pub(crate) agent: Option<String>,
    /// Whether others who may use its repository can join it.
    pub(crate) is_shared: bool,
    /// Whether its prompt has an outsider's text.
    pub(crate) is_untrusted: bool,
}

impl Opening {
    /// A shared session on the image's own branch.
    pub(crate) fn of(image: Name) -> Self {
        Self { image, reference: None, agent: None, is_shared: true, is_untrusted: false }
    }
}

impl Call {
    /// Starts a session, unless it is there already. It is of an image as that is, so nothing of its `reference` is ever
    /// built for others.
    pub(crate) async fn start_once(
        &self,
        id: SessionId,
        opening: Opening,
        prompt: Prompt,
    ) -> Result<(), Failure> {
        let Opening { image, reference, agent, is_shared, is_untrusted } = opening;
        let user = prompt.user.clone();
        if self.sessions.show(id).await.is_err_and(|error| Failure::from(error).is_unknown()) {
            self.require_image(&image, Right::Write).await?;
            let _counted = self.reserve(Kind::Session, 1).await?;
            let outline = Outline {
                id: Some(id),
                subject: Subject::Image(image.into()),
                reference,
                agent,
                untrusted: is_untrusted,
            };
            let cause = prompt.cause.clone();
            self.state.errand(Errand::Start(outline, prompt, cause.clone())).await?;
            self.note(id, cause).await;
        }
        self.record_session(&id.to_string(), &user, is_shared).await
    }

    /// Adds a prompt, unless the session has one with the same cause. The caller must be one who may join it.
    pub(crate) async fn prompt_once(&self, id: SessionId, prompt: Prompt) -> Result<(), Failure> {
        self.require_right(&self.sessions.source(id).await?, Right::Write).await?;
        let _counted = self.reserve_to_reopen(id).await?;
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
