//! Reaching a forge for everyone, as the operator's GitHub App or bot, and following a repository that was renamed.

use std::sync::{Arc, Weak};

use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use rewarm_forge::{Account, GitHubApp, Project, Purpose};
use rewarm_images::{Fetch, Fetcher};
use rewarm_machine::blocking;
use rewarm_project::{Error as GitError, Repository};
use rewarm_types::Source;

use crate::{Error, ForgeOptions, Options, Result, Sessions};

/// A git operation. It is given the repository's present address, and a token unless git is to use its own credentials.
pub(crate) type Contact<T> = Arc<dyn Fn(&Source, Option<&str>) -> Result<T, GitError> + Send + Sync>;

impl Options {
    /// The entries under `[forges]` that `source` is on, each with the repository's name there.
    pub(crate) fn forges_with(&self, source: &Source) -> Vec<(&ForgeOptions, Project)> {
        let address = source.to_string();
        self.forges
            .values()
            .filter_map(|entry| Some((entry, entry.forge().ok()?.project(&address)?)))
            .collect()
    }
}

impl ForgeOptions {
    /// The token in `token_file`.
    pub(crate) async fn file_token(&self) -> Result<Option<String>> {
        Ok(OptionFuture::from(self.token_file.as_deref().map(rewarm_network::load_secret))
            .await
            .transpose()?)
    }
}

impl Sessions {
    /// The operator's token for a repository: the GitHub App's if it is installed there, or else that in `token_file`.
    pub async fn operator_token(
        &self,
        entry: &ForgeOptions,
        project: &Project,
        purpose: Purpose,
    ) -> Result<Option<String>> {
        match self.app_token(entry, project, purpose).await? {
            None => entry.file_token().await,
            token => Ok(token),
        }
    }

    /// `None` if `entry` has no GitHub App, or that is not installed on the repository.
    pub(crate) async fn app_token(
        &self,
        entry: &ForgeOptions,
        project: &Project,
        purpose: Purpose,
    ) -> Result<Option<String>> {
        let (Some(id), Some(key_file)) = (entry.app_id, &entry.private_key_file) else { return Ok(None) };
        let app = GitHubApp { forge: entry.forge()?, id, key_file, issued: &entry.issued_tokens };
        Ok(app.token(project, purpose, self.http().await?).await?)
    }

    /// Runs `contact` with one credential. With a token, git follows no redirect, which could take that to another
    /// host. So the forge's API is asked where a renamed repository is.
    pub(crate) async fn contact<T: Send + 'static>(
        &self,
        source: &Source,
        options: &Options,
        token: Option<&str>,
        contact: &Contact<T>,
    ) -> Result<T, GitError> {
        let at = |address: Source| {
            let contact = Arc::clone(contact);
            let token = token.map(str::to_owned);
            blocking(move || contact(&address, token.as_deref()))
        };
        match (at(source.clone()).await, token) {
            (Err(error), Some(token)) if error.is_redirect() => {
                match self.present_address(source, options, token).await {
                    Ok(Some(address)) => at(address).await,
                    Ok(None) => Err(error),
                    Err(cause) => Err(GitError::Fetch {
                        repository: source.clone(),
                        message: format!("it has moved, and its forge does not say where to: {cause}"),
                    }),
                }
            }
            (result, _) => result,
        }
    }

    async fn present_address(
        &self,
        source: &Source,
        options: &Options,
        token: &str,
    ) -> Result<Option<Source>> {
        let Some(forge) = self.forge_of(source, options).await? else { return Ok(None) };
        let Some(project) = forge.project(&source.to_string()) else { return Ok(None) };
        let account = Account::new(forge.clone(), token, self.http().await?.clone());
        let present = account.repository(&project).await?.project;
        Ok(Some(Source::Url(format!("{}/{present}.git", forge.url()))))
    }

    /// A GitHub App's token for a repository reaches none of its private submodules, so this gives it one that does.
    pub(crate) async fn reaching_submodules(
        &self,
        repository: Repository,
        source: &Source,
        options: &Options,
    ) -> Result<Repository> {
        for (entry, project) in options.forges_with(source) {
            let copy = repository.clone();
            if entry.app_id.is_some()
                && blocking(move || copy.declares_submodules()).await?
                && let Some(token) = self.app_token(entry, &project, Purpose::FetchSubmodules).await?
            {
                return Ok(repository.with_token(token));
            }
        }
        Ok(repository)
    }

    /// What fetches repositories for images, with the operator's credentials in `options`.
    pub fn fetcher(self: &Arc<Self>, options: Options) -> Arc<dyn Fetcher> {
        Arc::new(OperatorFetcher { sessions: Arc::downgrade(self), options })
    }

    async fn fetch_as_operator(&self, fetch: Fetch, options: &Options) -> Result<Repository> {
        let source = fetch.source.clone();
        // A token is of no use over SSH, and a URL's own credentials come first.
        let takes_token = source.to_string().starts_with("http") && source == source.without_credentials();
        let mut token = options.git_token(&source).filter(|_| takes_token);
        for (entry, project) in options.forges_with(&source) {
            if takes_token && token.is_none() {
                token = self.operator_token(entry, &project, Purpose::Fetch).await?;
            }
        }
        let repository = self.contact(&source, options, token.as_deref(), &opening(fetch)).await?;
        if takes_token {
            self.reaching_submodules(repository, &source, options).await
        } else {
            Ok(repository)
        }
    }
}

/// The git operation that does `fetch`.
pub(crate) fn opening(Fetch { source, reference, mirrors_dir }: Fetch) -> Contact<Repository> {
    Arc::new(move |address, token| {
        Repository::open_at(&source, address, token, reference.as_deref(), &mirrors_dir)
    })
}

struct OperatorFetcher {
    /// The runtime keeps settings for its pools, and must not keep the sessions alive through them.
    sessions: Weak<Sessions>,
    options: Options,
}

impl std::fmt::Debug for OperatorFetcher {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("OperatorFetcher").finish_non_exhaustive()
    }
}

impl Fetcher for OperatorFetcher {
    fn fetch(&self, fetch: Fetch) -> BoxFuture<'_, Result<Repository, rewarm_images::Error>> {
        async move {
            let repository = fetch.source.without_credentials();
            let failed = |message: String| GitError::Fetch { repository: repository.clone(), message };
            let sessions =
                self.sessions.upgrade().ok_or_else(|| failed("the daemon has stopped".to_owned()))?;
            sessions.fetch_as_operator(fetch, &self.options).await.map_err(|error| match error {
                Error::Runtime(rewarm_leases::Error::Image(error)) => error,
                error if error.is_forge_outage() => failed(error.to_string()).into(),
                error => rewarm_images::Error::Setting(error.to_string()),
            })
        }
        .boxed()
    }
}
