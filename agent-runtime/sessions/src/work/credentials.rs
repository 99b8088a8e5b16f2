//! Which credentials a session's git traffic tries, and how long it waits for a forge that is down or busy.

use std::time::Duration;

use rewarm_forge::{Error as ForgeError, Purpose};
use rewarm_project::Error as GitError;

use super::Work;
use crate::forge_access::Contact;
use crate::{Error, Result};

/// The waits between them double from a second.
const MAX_RETRIES: u32 = 5;
/// GitHub's rate limit starts anew each hour.
const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_mins(61);
/// A push cannot be cancelled, so it waits less.
const MAX_GIT_WAIT: Duration = Duration::from_mins(1);

/// The tokens to try, in order.
#[derive(Default)]
struct Tokens {
    tokens: Vec<String>,
    /// Why the GitHub App's is not among them.
    app_failure: Option<Error>,
}

impl Work {
    /// Repeats a request to the repository's server for about half a minute while that is down, and waits for a rate
    /// limit to end.
    pub(crate) async fn patiently<T, Request: Future<Output = Result<T>>>(
        &self,
        request: impl Fn() -> Request,
    ) -> Result<T> {
        self.retry(MAX_RATE_LIMIT_WAIT, request).await
    }

    async fn retry<T, Request: Future<Output = Result<T>>>(
        &self,
        mut patience: Duration,
        request: impl Fn() -> Request,
    ) -> Result<T> {
        for retry in 0..MAX_RETRIES {
            let error = match request().await {
                Err(error) if error.is_forge_outage() => error,
                result => return result,
            };
            let mut pause = Duration::from_secs(1 << retry);
            if let Error::Forge(ForgeError::RateLimited { wait, .. }) = error {
                let Some(rest) = patience.checked_sub(wait) else { return Err(error) };
                patience = rest;
                pause = pause.max(wait);
            }
            self.log.note(format!("Trying again in {} s: {error}", pause.as_secs())).await?;
            tokio::time::sleep(pause).await;
        }
        request().await
    }

    pub(super) async fn with_credentials<T: Send + 'static>(
        &self,
        purpose: Purpose,
        contact: Contact<T>,
    ) -> Result<T> {
        self.retry(MAX_GIT_WAIT, || self.with_each_credential(purpose, &contact)).await
    }

    /// Tries the repository's own token, the GitHub App's, the bot's, the user's, and then whatever git has on this host.
    async fn with_each_credential<T: Send + 'static>(
        &self,
        purpose: Purpose,
        contact: &Contact<T>,
    ) -> Result<T> {
        let source = &self.origin.source;
        let options = &self.environment.options;
        let Tokens { tokens, app_failure } = self.tokens(purpose).await?;
        let mut failures = Vec::new();
        for token in tokens.iter().map(|token| Some(token.as_str())).chain([None]) {
            match self.sessions.contact(source, options, token, contact).await {
                Err(error @ (GitError::Fetch { .. } | GitError::Push { .. } | GitError::Rejected { .. })) => {
                    failures.push(error);
                }
                result => return Ok(result?),
            }
        }
        // An outage is worth another try, and a rejection shows that its credential was good. Otherwise the first counts.
        let is_rejection = |error: &GitError| matches!(error, GitError::Rejected { .. });
        let cause = failures.into_iter().min_by_key(|error| (!error.may_pass(), !is_rejection(error)));
        let cause = cause.expect("git's own credentials were tried");
        if cause.may_pass() || is_rejection(&cause) {
            return Err(cause.into());
        }
        Err(match (app_failure, self.sessions.forge_of(source, options).await?) {
            (Some(app_failure), _) => app_failure,
            (None, Some(forge)) => Error::NoAccess {
                cause: Box::new(cause),
                user: self.asked.user.clone(),
                forge: forge.url().to_owned(),
            },
            (None, None) => cause.into(),
        })
    }

    async fn tokens(&self, purpose: Purpose) -> Result<Tokens> {
        let source = &self.origin.source;
        let mut found = Tokens::default();
        found.tokens.extend(self.environment.options.git_token(source));
        for (entry, project) in self.environment.options.forges_with(source) {
            match self.sessions.app_token(entry, &project, purpose).await {
                Ok(token) => found.tokens.extend(token),
                Err(error) => {
                    tracing::warn!("the GitHub App gets no token for {project}: {error}");
                    found.app_failure = Some(error);
                }
            }
            found.tokens.extend(entry.file_token().await?);
        }
        // A token that cannot be renewed is reported when the pull request needs it.
        found.tokens.extend(self.sessions.token(&self.asked.user, source).await.ok().flatten());
        self.log.conceal(found.tokens.iter().map(|token| ("FORGE_TOKEN", &**token)));
        Ok(found)
    }
}
