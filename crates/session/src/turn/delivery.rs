//! From the model's last word to a branch and a pull request.

use std::collections::BTreeMap;
use std::sync::Arc;

use rewarm_forge::{Account, Error as ForgeError, Proposal};
use rewarm_guest::protocol::Options;
use rewarm_machine::blocking;
use rewarm_project::{Push, Repository};

use super::{Ending, Turn, close_calls, description};
use crate::log::{Check, Start};
use crate::work::{Committed, Vm};
use crate::{Entry, Error, Outcome, Result};

/// How often the model is sent back to work in one turn.
const MAX_REFUSALS: usize = 5;
/// How often others may push between a fetch and the push that follows it.
const MAX_RACES: usize = 3;

/// How far a delivery got.
enum Delivery {
    Nothing,
    Done,
    /// `reason` is a line for people, and `details` the rest for the model.
    Refused {
        commit: String,
        reason: String,
        details: String,
    },
}

impl Turn {
    /// `None` if the model has been told to go on.
    pub(super) async fn deliver(&mut self, vm: &Vm, said: &str) -> Result<Option<Ending>> {
        match self.attempt_delivery(vm, said).await? {
            Delivery::Nothing => Ok(Some((Outcome::Answered, said.to_owned()))),
            Delivery::Done => Ok(Some((Outcome::Delivered, said.to_owned()))),
            Delivery::Refused { commit, reason, details } => {
                self.work.log.tell(format!("The work was not pushed: {reason}.\n\n{details}")).await?;
                let has_given_up = self.refused.last() == Some(&commit) || self.refused.len() == MAX_REFUSALS;
                self.refused.push(commit);
                Ok(has_given_up.then(|| (Outcome::Failed, format!("the work was not pushed: {reason}"))))
            }
        }
    }

    /// Delivers what a turn had when its budget ran out, if that passes the checks.
    pub(super) async fn keep_unfinished(&mut self, (outcome, message): Ending) -> Result<Ending> {
        close_calls(&self.work.sessions, &self.work.log, &message).await?;
        let Ok(vm) =
            tokio::time::timeout(self.work.asked.budget.max_time(), self.tools.hands.writable()).await
        else {
            return Ok((outcome, message));
        };
        let vm = vm?;
        let rest = match self.attempt_delivery(&vm, &format!("This work is unfinished: {message}.")).await {
            Ok(Delivery::Nothing) => String::new(),
            Ok(Delivery::Done) => "; what it had is pushed".to_owned(),
            Ok(Delivery::Refused { reason, .. }) => {
                format!("; what it had is kept in the VM, since {reason}")
            }
            Err(error) => format!("; {error}"),
        };
        Ok((outcome, message + &rest))
    }

    async fn attempt_delivery(&mut self, vm: &Vm, summary: &str) -> Result<Delivery> {
        self.tools.put_down().await?;
        let work = &self.work;
        let Some(start) = work.log.state().start.clone().filter(|_| !work.is_child()) else {
            return Ok(Delivery::Nothing);
        };
        let conflict = |details| Delivery::Refused {
            commit: String::new(),
            reason: "a merge has conflicts".to_owned(),
            details,
        };
        let mut head = match work.commit(vm).await? {
            Committed::At(head) => head,
            Committed::Conflict(details) => return Ok(conflict(details)),
        };
        let delivery = work.log.state().delivery.clone();
        let is_described = delivery.pull_request.is_some_and(|(_, commit)| commit == head);
        if is_described || (head == start.commit && delivery.pushed.is_none()) {
            return Ok(Delivery::Nothing);
        }

        for _ in 0..MAX_RACES {
            let repository = self.fetch_base(&start).await?;
            let remote = work.remote_head(&repository).await?;
            if let Some(remote) = &remote {
                match work.merge(vm, &repository, remote).await? {
                    None => {}
                    Some(Committed::At(merged)) => head = merged,
                    Some(Committed::Conflict(details)) => return Ok(conflict(details)),
                }
                work.follow_merges(vm).await?;
            }
            let is_new = remote.as_ref() != Some(&head);
            let mut commits = Vec::new();
            if is_new {
                if let Some((reason, details)) = self.check(vm, &repository, &head).await? {
                    return Ok(Delivery::Refused { commit: head, reason, details });
                }
                let known: Vec<_> = [&start.commit].into_iter().chain(&remote).map(String::as_str).collect();
                let (own, patches, pack) = vm.outgoing(&head, &known).await?;
                if let Some(secret) = work.log.redactor().find(&patches) {
                    let details = "Take it out of the files, and out of the commits with `git reset --soft`."
                        .to_owned();
                    return Ok(Delivery::Refused {
                        commit: head,
                        reason: format!("it holds the value of {secret}"),
                        details,
                    });
                }
                if work.push(Arc::clone(&repository), head.clone(), pack).await? == Push::Behind {
                    continue;
                }
                commits = own;
            }
            // Without a record of the push, an earlier daemon made it just before it ended.
            let is_news = is_new || delivery.pushed.is_none();
            if is_news {
                work.log
                    .append(Entry::Pushed { branch: work.log.id.branch(), commit: head, commits })
                    .await?;
            }
            let is_proposed = self.propose(&repository, summary).await?;
            return Ok(if is_news || is_proposed { Delivery::Done } else { Delivery::Nothing });
        }
        Err(Error::Invalid(
            "others keep pushing to the session's branch; prompt again once they have finished".to_owned(),
        ))
    }

    /// The branch that the work is for, as it is now. If that is gone or there was none, the default one.
    async fn fetch_base(&self, start: &Start) -> Result<Arc<Repository>> {
        if let Some(branch) = &start.branch
            && let Ok(repository) = self.work.fetch(Some(format!("refs/heads/{branch}"))).await
        {
            return Ok(repository);
        }
        self.work.fetch(Some("HEAD".to_owned())).await
    }

    /// Runs the checks of `base`, which the model cannot edit, and of the image's recipe if that came from elsewhere.
    /// Returns what failed, and its output.
    async fn check(&self, vm: &Vm, base: &Arc<Repository>, commit: &str) -> Result<Option<(String, String)>> {
        let (base, log) = (Arc::clone(base), &self.work.log);
        let mut checks = BTreeMap::new();
        let committed = blocking(move || base.committed_recipe()).await?;
        if committed.as_ref().is_none_or(|committed| committed.origin != vm.hold.recipe_origin()) {
            checks.clone_from(&vm.hold.recipe().checks);
        }
        checks.extend(committed.into_iter().flat_map(|committed| committed.recipe.checks));

        let timeout = vm.hold.recipe().build.timeout;
        let (mut failed, mut details) = (Vec::new(), String::new());
        for (name, command) in checks {
            let options = Options { timeout_ms: timeout.as_millis().try_into().ok(), ..Options::default() };
            let output = vm.collect(&mut vm.start("sh", &command, options).await?, timeout).await?;
            let status = output.status.unwrap_or(u8::MAX);
            if status != 0 {
                details += &format!(
                    "$ {command}\n{}\n[exit status {status}]\n\n",
                    output.shown(vm, log).await?.trim_end()
                );
                failed.push(format!("`{name}`"));
            }
            log.append(Entry::Check(Check { name, command, status, commit: commit.to_owned() })).await?;
        }
        Ok((!failed.is_empty()).then(|| (format!("the check {} failed", failed.join(" and ")), details)))
    }

    /// Opens the pull request as the prompting user, or adds to the one that is open. Returns whether there was need.
    async fn propose(&self, base: &Repository, summary: &str) -> Result<bool> {
        let work = &self.work;
        let (delivery, verified) = {
            let state = work.log.state();
            (state.delivery.clone(), state.conversation.verified.clone())
        };
        let (source, user) = (&work.origin.source, &work.asked.user);
        let Some(commit) = delivery
            .pushed
            .filter(|pushed| delivery.pull_request.is_none_or(|(_, described)| described != *pushed))
        else {
            return Ok(false);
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
            return Ok(false);
        };
        let sign_in = || Error::SignIn { user: user.clone(), forge: forge.url().to_owned() };
        let token = work.sessions.token(user, source).await?.ok_or_else(sign_in)?;
        let account = Account::new(forge.clone(), &token, work.sessions.http().await?.clone());

        let checks: Vec<_> = delivery.checks.values().filter(|check| check.commit == commit).collect();
        let mut text = description::of_work(summary, &commit, &checks, &verified);
        let (head, title) = (work.log.id.branch(), work.title());
        let proposal =
            Proposal { head: &head, base: base.branch().unwrap_or_default(), title: &title, body: &text };
        let (pull_request, is_new) = match account.propose(&project, proposal).await {
            Err(ForgeError::SignedOut { .. }) => return Err(sign_in()),
            result => result?,
        };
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
        Ok(true)
    }
}
