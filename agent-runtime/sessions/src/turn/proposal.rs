//! The pull request for a pushed branch.

use rewarm_forge::{Account, Error as ForgeError, Project, Proposal};
use rewarm_project::Repository;
use rewarm_types::session::{Entry, Written};

use super::Turn;
use super::description::{self, Texts};
use crate::{Error, Result, digest};

/// What a turn says of itself when it delivers.
#[derive(Clone, Copy)]
pub(super) struct Report<'a> {
    /// The model's last reply, or why there is none.
    pub(super) said: &'a str,
    /// What was left out of the push.
    pub(super) caveat: Option<&'a str>,
    /// Whether its budget ran out first.
    pub(super) is_cut_short: bool,
}

/// An open pull request, as its user.
struct Open<'a> {
    account: &'a Account,
    project: &'a Project,
    number: u64,
}

impl Turn {
    /// Opens the pull request as the prompting user, or brings the one that is open up to date.
    pub(super) async fn propose(&self, base: &Repository, report: Report<'_>) -> Result<()> {
        let work = &self.work;
        let (delivery, has_new_text) = {
            let state = work.log.state();
            (state.delivery.clone(), state.turn.title.is_some())
        };
        let Some(commit) = delivery.pushed.clone() else { return Ok(()) };
        let has_new_commit = delivery.pull_request.as_ref().is_none_or(|(_, described)| *described != commit);
        if !has_new_commit && !has_new_text {
            return Ok(());
        }
        let source = &work.origin.source;
        let user = &work.asked.user;
        let forge = work.sessions.forge_of(source, &work.environment.options).await?;
        let Some((project, forge)) =
            forge.and_then(|forge| Some((forge.project(&source.to_string())?, forge)))
        else {
            if source.to_string().starts_with("http") {
                work.log
                    .note("To have pull requests opened, run `rewarm login` with the forge's URL")
                    .await?;
            }
            return Ok(());
        };
        let sign_in = || Error::SignIn { user: user.clone(), forge: forge.url().to_owned() };
        let token = work.sessions.token(user, source).await?.ok_or_else(sign_in)?;
        let account = Account::new(forge.clone(), &token, work.sessions.http().await?.clone());

        let texts = Texts::of(&work.log.state(), &commit, report);
        let head = work.log.id.branch();
        let title = texts.title.clone().unwrap_or_else(|| work.title());
        let proposal = Proposal {
            head: &head,
            base: base.branch().unwrap_or_default(),
            title: &title,
            body: &texts.whole,
            is_draft: texts.is_unfinished,
        };
        let propose = || async {
            match account.propose(&project, proposal).await {
                Err(ForgeError::SignedOut { .. }) => Err(sign_in()),
                result => Ok(result?),
            }
        };
        let (pull_request, is_new) = work.patiently(propose).await?;
        let open = Open { account: &account, project: &project, number: pull_request.number };
        let evidence = self.attach(&open, delivery.evidence).await?;

        let mut written = delivery.written;
        if is_new {
            written = Written { digest: Some(digest_of(&texts.whole)), ..Written::default() };
        }
        if is_new || delivery.pull_request.is_none() {
            written.is_draft = texts.is_unfinished;
        }
        written.evidence += &evidence;
        let update = async {
            let mut is_rewritten = is_new && evidence.is_empty();
            if !is_rewritten {
                let revise = || open.revise(proposal, written.clone(), texts.is_described || is_new);
                (written, is_rewritten) = work.patiently(revise).await?;
            }
            let comment = if !is_new && has_new_text && !is_rewritten {
                format!("{}{evidence}", texts.whole)
            } else if !is_new && has_new_commit {
                format!("{}{evidence}", texts.of_turn)
            } else {
                return Ok(());
            };
            work.patiently(|| async { Ok(account.comment(&project, open.number, &comment).await?) }).await
        };
        if let Err(error) = update.await {
            work.log.note(format!("The pull request's text is not up to date: {error}")).await?;
        }
        work.log.append(Entry::PullRequest { pull_request, commit, written }).await.map(drop)
    }

    /// Attaches the artifacts with these names, and returns the Markdown that shows them.
    async fn attach(&self, open: &Open<'_>, names: Vec<String>) -> Result<String> {
        let log = &self.work.log;
        let mut links = Vec::new();
        for name in names {
            match open.account.attach(open.project, open.number, &name, log.artifact(&name).await?).await {
                Ok(url) => links.push((name, url)),
                Err(error) => log.note(format!("{name} is not attached: {error}")).await?,
            }
        }
        Ok(description::of_evidence(&links))
    }
}

impl Open<'_> {
    /// Marks a draft as ready once it is. Replaces the text too, unless a person has edited it or the new one is only about
    /// the latest turn. Returns what stands written now, and whether it replaced the text.
    async fn revise(
        &self,
        proposal: Proposal<'_>,
        mut written: Written,
        is_whole: bool,
    ) -> Result<(Written, bool)> {
        let present = self.account.text_of(self.project, self.number).await?;
        // A draft's text says that it is unfinished, which even a poorer text should replace.
        let rewrites = written.digest == Some(digest_of(&present)) && (is_whole || written.is_draft);
        let body = if rewrites { format!("{}{}", proposal.body, written.evidence) } else { present };
        let is_draft = written.is_draft && proposal.is_draft;
        if rewrites || is_draft != written.is_draft {
            let revised = Proposal { body: &body, is_draft, ..proposal };
            self.account.revise(self.project, self.number, revised, written.is_draft).await?;
        }
        written.is_draft = is_draft;
        if rewrites {
            written.digest = Some(digest_of(&body));
        }
        Ok((written, rewrites))
    }
}

/// A forge may change a text's line ends, and trim it.
fn digest_of(text: &str) -> String {
    digest(text.replace("\r\n", "\n").trim().as_bytes())
}
