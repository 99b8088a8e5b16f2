//! Comments and reviews, as prompts.

use rewarm_api::{Code, Prompt, SessionId, SessionInfo, User};
use rewarm_daemon::access::{Call, Opening};
use rewarm_daemon::{Error, Result};
use rewarm_forge::{Account, LineComment, Standing, fenced, last_lines_of_hunk};

use super::{Event, ignored, replies, text};

impl Event<'_> {
    pub(super) async fn answer_comment(&self) -> Result<String> {
        let said = text(&self.payload.get("comment").unwrap_or(self.topic())["body"]);
        let Some(number) = self.number().filter(|_| mentions(said, &self.options.mention)) else {
            return ignored("no mention");
        };
        let sender = self.sender().await?;
        let account = replies::account(self.state, &self.options, &sender.0, &self.images[0].source).await?;
        let pull = if self.is_about_a_pull_request() {
            Some(account.standing(&self.project, number).await?)
        } else {
            None
        };
        self.pass_on(sender, &account, (number, pull), said.to_owned()).await
    }

    /// On a session's own pull request it needs no mention, unless it approves.
    pub(super) async fn answer_review(&self) -> Result<String> {
        let review = &self.payload["review"];
        let pull = Standing::of(&self.payload["pull_request"]);
        let Some(number) = self.number() else { return ignored("it names no pull request") };
        let sender = self.sender().await?;
        let account = replies::account(self.state, &self.options, &sender.0, &self.images[0].source).await?;
        let reviewer = self.payload["sender"]["id"].as_u64().unwrap_or_default();
        let comments =
            account.line_comments((&self.project, number), review["id"].as_u64(), reviewer).await?;
        let mut said = [&review["body"], &review["content"]].map(text).concat();
        let is_mention = [&said]
            .into_iter()
            .chain(comments.iter().map(|each| &each.body))
            .any(|each| mentions(each, &self.options.mention));
        let approves = review["state"] == "approved" || review["type"] == "pull_request_review_approved";
        for LineComment { path, diff_hunk, body } in comments {
            said += &format!(
                "\n\nOn the last of these lines of {path:?}:\n{}\n{body}",
                fenced(last_lines_of_hunk(&diff_hunk)),
                body = rewarm_forge::visible(&body),
            );
        }
        if said.trim().is_empty() || !(is_mention || (!approves && self.session_of(&pull).await?.is_some())) {
            return ignored("it asks nothing of a session");
        }
        self.pass_on(
            sender,
            &account,
            (number, Some(pull)),
            format!("A review of the pull request: {}", said.trim()),
        )
        .await
    }

    async fn pass_on(
        &self,
        (user, call): (User, Call),
        account: &Account,
        (number, pull): (u64, Option<Standing>),
        said: String,
    ) -> Result<String> {
        let prompt = |text| Prompt::new(user.clone(), text).caused_by(format!("forge {}", self.delivery.id));
        let own = match &pull {
            Some(pull) => self.session_of(pull).await?.filter(SessionInfo::takes_prompts),
            None => None,
        };
        let place = self.place(number);
        let new = self.delivery.session;
        let pass = async {
            if let Some(session) = own.map(|session| session.id).or(place.session(&call).await?) {
                require_joining(&call, session).await?;
                place.follow(&call, session, false).await?;
                return call.prompt_once(session, prompt(said)).await.map(|()| format!("prompted {session}"));
            }
            let (reference, background) = self.background(account, number).await?;
            let issue = pull.is_none().then_some(number);
            let prompt = Prompt { issue, ..prompt(format!("{said}\n\n{background}")) };
            let is_untrusted = self.is_outsiders_topic().await?;
            call.start_once(
                new,
                Opening { reference, is_untrusted, ..Opening::of(self.images[0].name.clone()) },
                prompt,
            )
            .await?;
            place.follow(&call, new, true).await.map(|()| format!("started {new}"))
        };
        let result = pass.await;
        if let Err(failure) = &result
            && !failure.may_pass()
        {
            account
                .comment(
                    &self.project,
                    number,
                    &rewarm_forge::inert(&format!("That did not work: {failure}")),
                )
                .await?;
        }
        result
    }
}

/// The answer is published, so a private session takes comments from its owner alone.
async fn require_joining(call: &Call, session: SessionId) -> Result<()> {
    call.require_session(session, true).await.map_err(|failure| {
        let private = format!("the session is private; its owner can run `rewarm session share {session}`");
        if failure.is_unknown() { Error::new(Code::Forbidden, private) } else { failure }
    })
}

/// A line that quotes another comment does not count.
fn mentions(text: &str, name: &str) -> bool {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('>'));
    let mut words =
        lines.flat_map(|line| line.split(|each: char| !each.is_alphanumeric() && !"@-_/`".contains(each)));
    words.any(|word| {
        word.strip_prefix('@').is_some_and(|word| word.eq_ignore_ascii_case(name.trim_start_matches('@')))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_name_outside_a_quotation_is_a_mention() {
        let is_mention = |text| mentions(text, "rewarm");
        assert_eq!(["@rewarm fix", "Please,\r\n@Rewarm.", "(@rewarm)"].map(is_mention), [true; 3]);
        assert_eq!(
            ["> @rewarm fix", "a@rewarm.test", "@rewarm-bot", "@rewarm/team", "`@rewarm`"].map(is_mention),
            [false; 5]
        );
    }
}
