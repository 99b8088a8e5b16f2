//! Acting for someone who spoke elsewhere: in Slack, on a forge, or through an automation. They count as a member.

use std::time::SystemTime;

use rewarm_api::{Audited, Name, Outline, Prompt, SessionId, Source, Subject};
use rewarm_records::OwnedKind;
use rewarm_sessions::Right;

use super::Call;
use super::rules::Use;
use crate::fleet::PeerTask;
use crate::{Error, Result};

/// How a session is started for someone.
pub struct Opening {
    /// What it starts from.
    pub image: Name,
    /// A branch, tag or commit other than the image's own.
    pub reference: Option<String>,
    /// An agent to work in the VM, in place of a model.
    pub agent: Option<String>,
    /// Whether others who may use its repository can join it.
    pub is_shared: bool,
    /// Whether its prompt has an outsider's text.
    pub is_untrusted: bool,
}

impl Opening {
    /// A shared session on the image's own branch.
    pub fn of(image: Name) -> Self {
        Self { image, reference: None, agent: None, is_shared: true, is_untrusted: false }
    }
}

impl Call {
    /// Starts a session, unless it is there already. It is of an image as that is, so nothing of its `reference` is ever
    /// built for others.
    pub async fn start_once(&self, id: SessionId, opening: Opening, prompt: Prompt) -> Result<()> {
        let Opening { image, reference, agent, is_shared, is_untrusted } = opening;
        let user = prompt.user.clone();
        if self.sessions.show(id).await.is_err_and(|error| Error::from(error).is_unknown()) {
            self.require_image(&image, Right::Write).await?;
            let _counted = self.reserve(OwnedKind::Session, 1).await?;
            let outline = Outline {
                id: Some(id),
                subject: Subject::Image(image.into()),
                reference,
                agent,
                untrusted: is_untrusted,
            };
            let cause = prompt.cause.clone();
            self.state.perform(PeerTask::Start(outline, prompt, cause.clone())).await?;
            self.note(id, cause).await;
        }
        Ok(self.records.adopt_session(id, &user, is_shared).await?)
    }

    /// Whether the caller may have the agent `name` work on `source`.
    pub fn may_use_agent(&self, name: &str, source: &Source) -> Result<bool> {
        self.may(Use::Agent { name, source })
    }

    /// Adds a prompt, unless the session has one with the same cause. The caller must be one who may join it.
    pub async fn prompt_once(&self, id: SessionId, prompt: Prompt) -> Result<()> {
        self.require_right(&self.sessions.source(id).await?, Right::Write).await?;
        let _counted = self.reserve_to_reopen(id).await?;
        let cause = prompt.cause.clone();
        self.state.perform(PeerTask::Prompt(id, prompt, cause.clone())).await?;
        self.note(id, cause).await;
        Ok(self.records.sync().await?)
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
