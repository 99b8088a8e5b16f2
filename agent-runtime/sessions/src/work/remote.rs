//! A session's git traffic. It all starts on the host, which has the credentials.

use std::sync::Arc;
use std::time::Duration;

use rewarm_machine::{blocking, to_the_end};
use rewarm_project::{Error as GitError, Push, Repository};
use rewarm_types::image::BuildRequest;
use rewarm_types::session::{Entry, Pushing, Start};

use super::{Committed, Outgoing, Vm, Work};
use crate::{Error, Result};

/// The waits between them double from a second.
const MAX_RETRIES: u32 = 5;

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
        let source = self.origin.source.clone();
        let mirrors = self.sessions.runtime.images().mirrors_dir();
        let open =
            move |token: Option<&str>| Repository::open_with(&source, token, reference.as_deref(), &mirrors);
        self.with_credentials(open).await.map(Arc::new)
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
            let source = work.origin.source.clone();
            let branch = work.log.id.branch();
            let head = commit.clone();
            let scratch = work.sessions.runtime.images().mirrors_dir();
            let push = move |token: Option<&str>| {
                repository.push((&source, token), (&head, &pack), &branch, &scratch)
            };
            let pushed = work.with_credentials(push).await?;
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

    /// Repeats a request to the repository's server for about half a minute, while that is down or busy.
    pub(crate) async fn patiently<T, Request: Future<Output = Result<T>>>(
        &self,
        request: impl Fn() -> Request,
    ) -> Result<T> {
        for retry in 0..MAX_RETRIES {
            match request().await {
                Err(error) if error.is_forge_outage() => {
                    let seconds = 1 << retry;
                    self.log.note(format!("Trying again in {seconds} s: {error}")).await?;
                    tokio::time::sleep(Duration::from_secs(seconds)).await;
                }
                result => return result,
            }
        }
        request().await
    }

    pub(super) async fn with_credentials<T: Send + 'static>(
        &self,
        contact: impl Fn(Option<&str>) -> Result<T, GitError> + Send + Sync + 'static,
    ) -> Result<T> {
        let contact = Arc::new(contact);
        self.patiently(|| self.with_each_credential(Arc::clone(&contact))).await
    }

    /// Tries the operator's token, the user's, and then whatever git has on this host. Returns the first failure.
    async fn with_each_credential<T: Send + 'static>(
        &self,
        contact: Arc<impl Fn(Option<&str>) -> Result<T, GitError> + Send + Sync + 'static>,
    ) -> Result<T> {
        let source = &self.origin.source;
        let mut tokens = Vec::new();
        for entry in self.environment.options.forges.values() {
            if let (Some(file), Some(_)) = (&entry.token_file, entry.forge()?.project(&source.to_string())) {
                tokens.push(rewarm_network::load_secret(file).await?);
            }
        }
        // A token that cannot be renewed is reported when the pull request needs it.
        tokens.extend(self.sessions.token(&self.asked.user, source).await.ok().flatten());
        self.log.conceal(tokens.iter().map(|token| ("FORGE_TOKEN", &**token)));
        let attempts = move || {
            let mut first_failure = None;
            for token in tokens {
                match contact(Some(&token)) {
                    Err(error @ (GitError::Fetch { .. } | GitError::Push { .. })) => {
                        first_failure = first_failure.or(Some(error))
                    }
                    result => return result,
                }
            }
            contact(None).map_err(|error| first_failure.unwrap_or(error))
        };
        match blocking(attempts).await {
            Err(cause @ (GitError::Fetch { .. } | GitError::Push { .. })) if !cause.may_pass() => {
                Err(match self.sessions.forge_of(source, &self.environment.options).await? {
                    Some(forge) => Error::NoAccess {
                        cause: Box::new(cause),
                        user: self.asked.user.clone(),
                        forge: forge.url().to_owned(),
                    },
                    None => cause.into(),
                })
            }
            result => Ok(result?),
        }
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
            start.as_ref().filter(|_| !is_pushed).map_or(["", ""], |start| [&start.commit, &start.tree]);
        let message = format!("{}\n\nRewarm-Session: {}", self.title(), self.log.id);
        vm.commit(&self.log.id.branch(), &message, untouched).await
    }

    pub(crate) fn title(&self) -> String {
        self.log.state().turn.title.clone().unwrap_or_else(|| self.asked.title())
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
