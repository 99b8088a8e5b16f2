//! The pull request for a pushed branch.

use rewarm_forge::{Account, Error as ForgeError, Proposal};
use rewarm_project::Repository;
use rewarm_types::session::Entry;

use super::{Turn, description};
use crate::{Error, Result};

impl Turn {
    /// Opens the pull request as the prompting user, or adds to the one that is open.
    pub(super) async fn propose(&self, base: &Repository, summary: &str) -> Result<()> {
        let work = &self.work;
        let (delivery, verified) = {
            let state = work.log.state();
            (state.delivery.clone(), state.conversation.verified.clone())
        };
        let source = &work.origin.source;
        let user = &work.asked.user;
        let Some(commit) = delivery
            .pushed
            .filter(|pushed| delivery.pull_request.is_none_or(|(_, described)| described != *pushed))
        else {
            return Ok(());
        };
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

        let checks: Vec<_> = delivery.checks.values().filter(|check| check.commit == commit).collect();
        let mut text = description::of_work(summary, &commit, &checks, &verified);
        let head = work.log.id.branch();
        let title = work.title();
        let propose = || async {
            let proposal =
                Proposal { head: &head, base: base.branch().unwrap_or_default(), title: &title, body: &text };
            match account.propose(&project, proposal).await {
                Err(ForgeError::SignedOut { .. }) => Err(sign_in()),
                result => Ok(result?),
            }
        };
        let (pull_request, is_new) = work.patiently(propose).await?;
        let mut links = Vec::new();
        for name in delivery.evidence {
            match account.attach(&project, pull_request.number, &name, work.log.artifact(&name).await?).await
            {
                Ok(url) => links.push((name, url)),
                Err(error) => work.log.note(format!("{name} is not attached: {error}")).await?,
            }
        }
        text += &description::of_evidence(&links);
        let added = match (is_new, links.is_empty()) {
            (true, true) => Ok(()),
            (true, false) => account.describe(&project, pull_request.number, &text).await,
            (false, _) => account.comment(&project, pull_request.number, &text).await,
        };
        if let Err(error) = added {
            work.log.note(format!("The pull request's text is not up to date: {error}")).await?;
        }
        work.log.append(Entry::PullRequest { pull_request, commit }).await?;
        Ok(())
    }
}
