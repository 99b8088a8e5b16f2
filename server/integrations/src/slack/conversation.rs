//! A known person's message: it starts a session, goes on with the thread's, or is talk among people.

use rewarm_api::{Name, Prompt, SessionId, SessionInfo, SessionState, TurnOutcome, User};
use rewarm_daemon::access::{Call, Opening};
use rewarm_daemon::{PeerTask, Result, to_json};
use rewarm_sessions::Right;

use super::choice::{self, Choice};
use super::client::Slack;
use super::files::{self, Reader};
use super::message::Message;
use super::request::{Request, Unseen};
use super::text::escaped;
use crate::inbox::Delivery;

const NO_MENTION: &str = "ignored: no mention";
const MAX_NAMES_OFFERED: usize = 20;

pub(super) struct Conversation<'a> {
    /// It has the rights of `user`.
    pub(super) call: Call,
    pub(super) user: &'a User,
    pub(super) slack: &'a Slack,
    pub(super) message: &'a Message<'a>,
    pub(super) delivery: &'a Delivery,
}

/// A prompt, and a line for each file that it lacks.
struct Prepared {
    prompt: Prompt,
    left_out: Vec<String>,
}

impl Conversation<'_> {
    /// Returns what came of the message.
    pub(super) async fn handle(&self) -> Result<String> {
        if self.message.is_addressed_to_others() {
            return Ok(NO_MENTION.to_owned());
        }
        match self.message.place().session(&self.call).await? {
            Some(id) => self.go_on(self.call.sessions.show(id).await?).await,
            None => self.start().await,
        }
    }

    async fn go_on(&self, session: SessionInfo) -> Result<String> {
        let id = session.id;
        let is_stop = ["stop", "cancel"].contains(&&*self.message.text.to_lowercase());
        let is_answer = session.state != SessionState::Working
            && session.outcome == Some(TurnOutcome::Question)
            && session.users.contains(self.user);
        if !(self.message.is_addressed_to_rewarm() || is_stop || is_answer) {
            return Ok(NO_MENTION.to_owned());
        }
        self.require_access(id).await?;
        if is_stop {
            self.call.state.perform(PeerTask::Cancel(id)).await?;
            return Ok(format!("cancelled the turn of {id}"));
        }
        let request = Request::gather(self.slack, self.message, Unseen::SinceLastPrompt).await?;
        if request.is_empty() {
            return Ok("ignored: no text".to_owned());
        }
        let Prepared { prompt, left_out } =
            self.prepare(request, Reader::of(session.agent.as_deref())).await?;
        self.call.prompt_once(id, prompt).await?;
        self.report_left_out(&left_out).await;
        Ok(format!("prompted {id}"))
    }

    /// Those in a private conversation read all of its session's answers, and may speak in it.
    async fn require_access(&self, session: SessionId) -> Result<()> {
        match self.call.require_session(session, true).await {
            Err(failure) if failure.is_unknown() && self.is_private().await? => {
                self.call.require_right(&self.call.sessions.source(session).await?, Right::Write).await
            }
            joined => joined,
        }
    }

    async fn start(&self) -> Result<String> {
        let Self { call, user, slack, message, .. } = self;
        let key = to_json(&message.place());
        let request = match call.records.waiting_prompt(&key, user).await? {
            Some(stored) => Request::from_stored(stored),
            None if message.is_addressed_to_rewarm() => Request::gather(slack, message, Unseen::All).await?,
            None => return Ok(NO_MENTION.to_owned()),
        };
        if request.is_empty() {
            self.say("Mention me with what you want done, and I will work on it in this thread.").await?;
            return Ok("explained".to_owned());
        }
        match choice::choose(call, slack, message.at.channel, [&message.text, &request.text]).await? {
            Choice::One(image) => {
                let outcome = self.start_on(image, request).await?;
                call.records.remove_waiting_prompt(&key, user).await?;
                Ok(outcome)
            }
            Choice::Among(names) if names.is_empty() => {
                let advice = "Sign in to its forge in the web app.";
                self.say(&format!("There is no repository here that {user} may push to. {advice}")).await?;
                Ok(format!("refused: {user} has no repository"))
            }
            Choice::Among(names) => {
                call.records.keep_waiting_prompt(&key, user, &to_json(&request)).await?;
                let names: Vec<_> =
                    names.iter().take(MAX_NAMES_OFFERED).map(|name| format!("`{name}`")).collect();
                let names = names.join(", ");
                self.say(&format!("Which repository is this for? Answer here with its name: {names}"))
                    .await?;
                Ok("asked which repository".to_owned())
            }
        }
    }

    async fn start_on(&self, image: Name, request: Request) -> Result<String> {
        let id = self.delivery.session;
        let opening = Opening { is_shared: !self.is_private().await?, ..Opening::of(image) };
        let Prepared { prompt, left_out } = self.prepare(request, Reader::Model).await?;
        self.call.start_once(id, opening, prompt).await?;
        self.message.place().follow(&self.call, id, true).await?;
        self.report_left_out(&left_out).await;
        Ok(format!("started {id}"))
    }

    async fn prepare(&self, request: Request, reader: Reader) -> Result<Prepared> {
        let cause = format!("slack {}", self.delivery.id);
        let mut prompt = Prompt::new(self.user.clone(), request.text).caused_by(cause);
        let left_out = files::attach(self.slack, &request.files, reader, &mut prompt).await?;
        prompt.text = prompt.text.trim_start().to_owned();
        Ok(Prepared { prompt, left_out })
    }

    /// Tells the thread which files the prompt lacks. The prompt has been taken, so a failure here must not repeat it.
    async fn report_left_out(&self, left_out: &[String]) {
        if !left_out.is_empty()
            && let Err(failure) = self.say(&left_out.join("\n")).await
        {
            tracing::warn!("a thread is not told of files that were left out: {failure}");
        }
    }

    pub(super) async fn say(&self, text: &str) -> Result<()> {
        self.slack.post(self.message.at, &escaped(text)).await.map(drop)
    }

    /// Whether only some of the workspace can read the message. If Slack will not say, that is assumed.
    async fn is_private(&self) -> Result<bool> {
        // The event of a mention lacks the kind of conversation.
        let kind = self.message.field("channel_type");
        if !kind.is_empty() {
            return Ok(kind != "channel");
        }
        match self.slack.call("conversations.info", &[("channel", self.message.at.channel)]).await {
            Ok(about) => {
                Ok(["is_private", "is_im", "is_mpim"].iter().any(|field| about["channel"][field] == true))
            }
            Err(failure) if failure.may_pass() => Err(failure),
            Err(_) => Ok(true),
        }
    }
}
