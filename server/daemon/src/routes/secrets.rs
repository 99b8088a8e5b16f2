//! The routes for repositories' secrets. No answer holds a value.

use rewarm_api::{Code, Page, Paging, SecretInfo, SecretScope, SetSecret, Source, Subject, routes};
use rewarm_images::MIN_BUILD_SECRET_BYTES;
use rewarm_sessions::{MAX_SECRETS, check_variable};

use crate::access::Call;
use crate::http::{Api, Paged};
use crate::settings::stored::secret_id;
use crate::{Error, Result};

const MAX_TOKEN_BYTES: usize = 4096;

pub(super) fn add(api: &mut Api) {
    api.get(routes::LIST_SECRETS, list);
    api.post(routes::SET_SECRET, set);
}

async fn list(call: Call, paging: Paging) -> Result<Page<SecretInfo>> {
    let mut secrets = call.records.secrets().await?;
    secrets.extend(call.stored().secrets().map(|(secret, _)| secret));
    let key =
        |secret: &SecretInfo| format!("{}\n{}\n{}", secret.repository, secret.name, secret.scope.name());
    paging.page(secrets, key)
}

async fn set(call: Call, SetSecret { subject, scope, name, value }: SetSecret) -> Result<Option<SecretInfo>> {
    let source = match subject {
        Subject::Image(image) => call.runtime.images().request_of(&image.name, None)?.source,
        Subject::Repository { source, .. } => source,
    };
    let id = secret_id(scope, &source, &name);
    let value = match (scope, value) {
        (SecretScope::Sessions, Some(value)) => {
            return Ok(Some(call.sessions.set_secret(&source, &name, &value).await?));
        }
        (SecretScope::Sessions, None) => {
            return Ok(call.sessions.remove_secret(&source, &name).await.map(|()| None)?);
        }
        (_, None) => return call.remove_stored(&id).await.map(|()| None),
        (SecretScope::Builds, Some(value)) => {
            check_build_secret(&call, &source, &name, &value).map(|()| value)?
        }
        (SecretScope::Git, Some(value)) => checked_token(&source, &name, &value)?,
    };
    let updated = call.store(id, &value).await?;
    Ok(Some(SecretInfo { repository: source.identity(), scope, name, is_unreadable: false, updated }))
}

fn check_build_secret(call: &Call, source: &Source, name: &str, value: &str) -> Result<()> {
    check_variable(name, value)?;
    let identity = source.identity();
    let is_another = |secret: &SecretInfo| {
        secret.scope == SecretScope::Builds && secret.repository == identity && secret.name != name
    };
    let problem = if value.len() < MIN_BUILD_SECRET_BYTES {
        format!("a build secret has {MIN_BUILD_SECRET_BYTES} bytes or more")
    } else if call
        .config()?
        .repositories
        .get(&identity)
        .is_some_and(|own| own.build_secrets.contains_key(name))
    {
        format!("config.toml names a file for {name}, which builds would use in place of this value")
    } else if call.stored().secrets().filter(|(secret, _)| is_another(secret)).count() >= MAX_SECRETS {
        format!("{source} has {MAX_SECRETS} build secrets, the limit")
    } else {
        return Ok(());
    };
    Err(Error::new(Code::BadRequest, problem))
}

fn checked_token(source: &Source, name: &str, value: &str) -> Result<String> {
    let token = value.trim();
    let problem = if !source.address().is_some_and(|address| matches!(&*address.scheme, "http" | "https")) {
        "a token works only with a repository's https:// or http:// address"
    } else if !name.is_empty() {
        "a repository has one token for git, which takes no name"
    } else if token.is_empty() || token.len() > MAX_TOKEN_BYTES || token.contains(char::is_control) {
        "a token is one line of at most 4 KiB"
    } else {
        return Ok(token.to_owned());
    };
    Err(Error::new(Code::BadRequest, problem))
}
