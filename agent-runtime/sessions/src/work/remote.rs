//! A session's git traffic. It all starts on the host, which has the credentials.

use std::sync::Arc;

use rewarm_forge::Purpose;
use rewarm_images::Error::Project;
use rewarm_images::Fetch;
use rewarm_leases::Error::Image;
use rewarm_machine::{blocking, to_the_end};
use rewarm_project::{Error as GitError, Push, Repository};
use rewarm_types::Source;
use rewarm_types::image::BuildRequest;
use rewarm_types::session::{Entry, Pushing, Start};

use super::{Committed, Outgoing, Vm, Work};
use crate::forge_access::opening;
use crate::{Error, Result};

impl Work {
    pub(super) fn build_request(&self) -> BuildRequest {
        let origin = self.origin.clone();
        BuildRequest { source: origin.source, name: None, reference: origin.reference, recipe: origin.recipe }
    }

    /// The repository as far as it can be had at once, for the knowledge that the first request needs.
    pub(crate) async fn repository_at_hand(&self) -> Result<Option<Repository>> {
        let images = self.sessions.runtime.images();
        let origin = self.origin.clone();
        let start = self.log.state().start.as_ref().map(|start| start.commit.clone());
        let image = match &origin.image {
            Some(image) => images.get(&image.name).ok(),
            None => images.built_for(&self.build_request())?,
        };
        let commit = start.clone().or_else(|| Some(image?.generation(None).ok()?.commit.clone()));
        let reference = start.or(origin.reference);
        let mirrors = images.mirrors_dir();
        Ok(blocking(move || {
            Repository::at_hand(&origin.source, reference.as_deref(), commit.as_deref(), &mirrors)
        })
        .await)
    }

    /// Fetches the repository, and resolves `reference` in it.
    pub(crate) async fn fetch(&self, reference: Option<String>) -> Result<Arc<Repository>> {
        let source = &self.origin.source;
        let mirrors_dir = self.sessions.runtime.images().mirrors_dir();
        let open = opening(Fetch { source: source.clone(), reference, mirrors_dir });
        let repository = self.with_credentials(Purpose::Fetch, open).await?;
        // Only a merge that moves a submodule needs the other token, and that says what it could not fetch.
        let widened =
            self.sessions.reaching_submodules(repository.clone(), source, &self.environment.options);
        Ok(Arc::new(widened.await.unwrap_or(repository)))
    }

    /// The branch that the work is for, as it is now. If that is gone or there was none, the default one.
    pub(crate) async fn fetch_base(&self, start: &Start) -> Result<Arc<Repository>> {
        if let Some(branch) = &start.branch {
            match self.fetch(Some(format!("refs/heads/{branch}"))).await {
                Err(error) if !error.is_forge_outage() => {}
                fetched => return fetched,
            }
        }
        self.fetch(Some("HEAD".to_owned())).await
    }

    /// This and [`Self::push_large_files`] are the only ways in which anything of the guest's reaches the repository.
    ///
    /// The log has the push before it is made, so that [`Self::settle_push`] can find out what became of it. Once begun
    /// it goes on, even if the turn is cancelled.
    pub(crate) async fn push(
        self: &Arc<Self>,
        repository: Arc<Repository>,
        commit: String,
        outgoing: Outgoing,
    ) -> Result<Push> {
        let work = Arc::clone(self);
        to_the_end(async move {
            let Outgoing { commits, pack, .. } = outgoing;
            let pushing = Some(Pushing { commit: commit.clone(), commits: commits.clone() });
            work.log.append(Entry::Note { text: format!("Pushing {commit:.12}"), pushing }).await?;
            work.sessions.runtime.records().sync().await?;
            let branch = work.log.id.branch();
            let head = commit.clone();
            let scratch = work.sessions.runtime.images().mirrors_dir();
            let push = move |address: &Source, token: Option<&str>| {
                match repository.push((address, token), (&head, &pack), &branch, &scratch)? {
                    // Another credential may be allowed what this one is not, such as a change to a workflow.
                    Push::Rejected(reason) => Err(GitError::Rejected { repository: address.clone(), reason }),
                    pushed => Ok(pushed),
                }
            };
            let pushed = match work.with_credentials(Purpose::Push, Arc::new(push)).await {
                Err(Error::Runtime(Image(Project(GitError::Rejected { reason, .. })))) => {
                    Push::Rejected(reason)
                }
                pushed => pushed?,
            };
            if pushed == Push::Done {
                work.log.append(Entry::Pushed { branch: work.log.id.branch(), commit, commits }).await?;
            }
            Ok(pushed)
        })
        .await
    }

    /// Logs a push whose end nobody saw, if the branch in `repository` has it.
    pub(crate) async fn settle_push(&self, repository: &Arc<Repository>) -> Result<()> {
        let Some(pushing) = self.log.state().delivery.pushing.clone() else { return Ok(()) };
        let repository = Arc::clone(repository);
        let branch = self.log.id.branch();
        let commit = pushing.commit.clone();
        if blocking(move || repository.branch_has(&branch, &commit)).await? {
            let branch = self.log.id.branch();
            self.log
                .append(Entry::Pushed { branch, commit: pushing.commit, commits: pushing.commits })
                .await?;
        }
        Ok(())
    }

    /// The head of the session's branch in `repository`, if it has been pushed.
    pub(crate) async fn remote_head(&self, repository: &Arc<Repository>) -> Result<Option<String>> {
        let repository = Arc::clone(repository);
        let branch = self.log.id.branch();
        Ok(blocking(move || repository.head_of(&branch)).await?)
    }

    /// Commits what has changed, as the prompting user.
    pub(crate) async fn commit(&self, vm: &Vm) -> Result<Committed> {
        let (start, is_pushed) = {
            let state = self.log.state();
            (state.start.clone(), state.delivery.pushed.is_some())
        };
        let untouched =
            start.as_ref().filter(|_| !is_pushed).map_or(["", ""], |start| [start.head(), &start.tree]);
        let message = format!("{}\n\nRewarm-Session: {}", self.title(), self.log.id);
        vm.commit(&self.log.id.branch(), &message, untouched).await
    }

    pub(crate) fn title(&self) -> String {
        let state = self.log.state();
        // The log has an edit that came just as the turn began, which `asked` lacks.
        state.turn.title.clone().unwrap_or_else(|| state.prompt(state.turn.prompts[0]).title())
    }

    /// Makes the checkout descend from `head`, that of the remote branch. `None` if it did already.
    pub(crate) async fn merge(
        &self,
        vm: &Vm,
        repository: &Arc<Repository>,
        head: &str,
    ) -> Result<Option<Committed>> {
        if vm.contains(head).await? {
            return Ok(None);
        }
        if let conflict @ Committed::Conflict(_) = self.commit(vm).await? {
            return Ok(Some(conflict));
        }
        let (base, delivery) = {
            let state = self.log.state();
            (
                state.start.as_ref().map(|start| start.commit.clone()).unwrap_or_default(),
                state.delivery.clone(),
            )
        };
        let repository = Arc::clone(repository);
        let tip = head.to_owned();
        let pack = blocking(move || repository.pack(&tip, &base)).await?;
        let pushed = delivery.pushed.unwrap_or_default();
        if head != pushed {
            self.log.note(format!("Merging what others pushed, up to {head:.12}")).await?;
        }
        vm.merge((head, &pack), &pushed, &delivery.own_commits).await.map(Some)
    }
}
