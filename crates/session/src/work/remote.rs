//! A session's git traffic. It all starts on the host, which has the credentials.

use std::sync::Arc;

use rewarm_imagebuilder::BuildRequest;
use rewarm_machine::blocking;
use rewarm_project::{Error as GitError, Push, Repository};

use super::{Committed, Vm, Work};
use crate::{Error, Result};

impl Work {
    pub(super) fn build_request(&self) -> BuildRequest {
        let origin = self.origin.clone();
        BuildRequest { source: origin.source, name: None, reference: origin.reference, recipe: origin.recipe }
    }

    /// The repository as far as it can be had at once, for the knowledge that the first request needs.
    pub(crate) async fn repository_at_hand(&self) -> Result<Option<Repository>> {
        let (images, origin) = (self.sessions.runtime.images(), self.origin.clone());
        let start = self.log.state().start.as_ref().map(|start| start.commit.clone());
        let image = match &origin.image {
            Some(image) => images.get(&image.name).ok(),
            None => images.built_for(&self.build_request())?,
        };
        let commit = start.clone().or_else(|| Some(image?.generation(None).ok()?.commit.clone()));
        let (reference, mirrors) = (start.or(origin.reference), images.mirrors_dir());
        Ok(blocking(move || {
            Repository::at_hand(&origin.source, reference.as_deref(), commit.as_deref(), &mirrors)
        })
        .await)
    }

    /// Fetches the repository, and resolves `reference` in it.
    pub(crate) async fn fetch(&self, reference: Option<String>) -> Result<Arc<Repository>> {
        let (source, mirrors) = (self.origin.source.clone(), self.sessions.runtime.images().mirrors_dir());
        let open =
            move |token: Option<&str>| Repository::open_with(&source, token, reference.as_deref(), &mirrors);
        self.with_credentials(open).await.map(Arc::new)
    }

    /// This is the only way in which anything of the guest's reaches the repository.
    pub(crate) async fn push(
        &self,
        repository: Arc<Repository>,
        commit: String,
        pack: Vec<u8>,
    ) -> Result<Push> {
        let (source, branch) = (self.origin.source.clone(), self.log.id.branch());
        let scratch = self.sessions.runtime.images().mirrors_dir();
        self.with_credentials(move |token| {
            repository.push((&source, token), (&commit, &pack), &branch, &scratch)
        })
        .await
    }

    /// Tries the operator's token, the user's, and then whatever git has on this host. Returns the first failure.
    async fn with_credentials<T: Send + 'static>(
        &self,
        contact: impl Fn(Option<&str>) -> Result<T, GitError> + Send + 'static,
    ) -> Result<T> {
        let (source, mut tokens) = (&self.origin.source, Vec::new());
        for entry in self.environment.options.forges.values() {
            if let (Some(file), Some(_)) = (&entry.token_file, entry.forge()?.project(&source.to_string())) {
                tokens.push(rewarm_network::read_secret(file)?);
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
            Err(cause @ (GitError::Fetch { .. } | GitError::Push { .. })) => {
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
        let (repository, branch) = (Arc::clone(repository), self.log.id.branch());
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
        let (repository, tip) = (Arc::clone(repository), head.to_owned());
        let pack = blocking(move || repository.pack(&tip, &base)).await?;
        let pushed = delivery.pushed.unwrap_or_default();
        if head != pushed {
            self.log.note(format!("Merging what others pushed, up to {head:.12}")).await?;
        }
        vm.merge((head, &pack), &pushed, &delivery.own_commits).await.map(Some)
    }
}
