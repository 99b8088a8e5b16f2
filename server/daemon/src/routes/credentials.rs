//! The routes for tokens, logins, secrets and memories.

use rewarm_api::{
    Code, IssuedToken, Login, LoginInfo, MemoryInfo, NewToken, Nothing, Page, Paging, ProposalId, SecretInfo,
    SetMemory, SetSecret, SignIn, Subject, TokenInfo, routes,
};
use rewarm_records::{Order, Position};

use crate::access::Call;
use crate::http::stream::Peer;
use crate::http::{Api, Paged};
use crate::{Error, Result};

pub(super) fn add(api: &mut Api) {
    api.get(routes::LIST_TOKENS, tokens);
    api.post(routes::CREATE_TOKEN, create_token);
    api.delete(routes::REVOKE_TOKEN, revoke_token);
    api.long(routes::LOGIN, login);
    api.post(routes::LOGOUT, logout);
    api.get(routes::LIST_SECRETS, secrets);
    api.post(routes::SET_SECRET, set_secret);
    api.get(routes::LIST_MEMORIES, memories);
    api.post(routes::SET_MEMORY, set_memory);
    api.post(routes::APPROVE_MEMORY, approve);
    api.post(routes::REJECT_MEMORY, reject);
}

async fn tokens(call: Call, paging: Paging) -> Result<Page<TokenInfo>> {
    let tokens = call.records.tokens(&paging.listing(None, Order::OldestFirst)?).await?;
    paging.page_of(tokens.into_iter().map(|token| (Position::new(token.created, token.id), token)))
}

async fn create_token(call: Call, request: NewToken) -> Result<IssuedToken> {
    call.create_token(request).await.inspect(|issued| call.objects.add(issued.info.id.to_string()))
}

async fn revoke_token(call: Call, _: Nothing) -> Result<TokenInfo> {
    let id = call.path_part("token");
    let unknown = || Error::new(Code::NotFound, format!("there is no token `{id}`"));
    call.revoke_token(id.parse().map_err(|_| unknown())?).await?.ok_or_else(unknown)
}

/// A member signs in as themselves, and cannot have the host call an address of their choice.
async fn settle(call: &Call, SignIn { context, login }: SignIn) -> Result<(Login, rewarm_sessions::Options)> {
    let options = call.config_for(call.context(context)?.config.as_deref()).await?.for_sessions();
    let is_it = |url: &str| url.trim_end_matches('/') == login.forge.trim_end_matches('/');
    if login.forge != "github"
        && !is_it("https://github.com")
        && !options.forges.iter().any(|(name, forge)| *name == login.forge || is_it(&forge.url))
    {
        call.who.require_admin("name a forge that is not under [forges] in config.toml")?;
    }
    Ok((Login { user: call.who.user.clone().unwrap_or(login.user), ..login }, options))
}

async fn login(call: Call, request: SignIn, peer: Peer) -> Result<LoginInfo> {
    let (login, options) = settle(&call, request).await?;
    if login.token.is_none() && peer.sender.is_absent() {
        return Err(Error::new(Code::BadRequest, "give a token, or open a WebSocket to be given a code"));
    }
    Ok(call.sessions.login(login, &options, &peer.report).await?)
}

async fn logout(call: Call, request: SignIn) -> Result<()> {
    let (login, options) = settle(&call, request).await?;
    Ok(call.sessions.logout(&login.user, &login.forge, &options).await?)
}

async fn secrets(call: Call, paging: Paging) -> Result<Page<SecretInfo>> {
    let secrets = call.records.secrets(paging.after()?, paging.limit()? + 1).await?;
    paging
        .page_of(secrets.into_iter().map(|secret| ((secret.repository.clone(), secret.name.clone()), secret)))
}

async fn set_secret(call: Call, SetSecret { subject, name, value }: SetSecret) -> Result<Option<SecretInfo>> {
    let source = match subject {
        Subject::Image(image) => call.runtime.images().get(&image.name)?.source,
        Subject::Repository { source, .. } => source,
    };
    Ok(match value {
        Some(value) => Some(call.sessions.set_secret(&source, &name, &value).await?),
        None => call.sessions.remove_secret(&source, &name).await.map(|()| None)?,
    })
}

async fn memories(call: Call, paging: Paging) -> Result<Page<MemoryInfo>> {
    paging.page_of(call.records.memories(&paging.listing(None, Order::OldestFirst)?).await?)
}

async fn set_memory(call: Call, SetMemory { file, text }: SetMemory) -> Result<()> {
    Ok(call.sessions.set_memory(&file, text.as_deref()).await?)
}

async fn approve(call: Call, _: Nothing) -> Result<MemoryInfo> {
    call.records.approve_proposal(proposal(&call)?).await?.ok_or_else(|| unknown_proposal(&call))
}

async fn reject(call: Call, _: Nothing) -> Result<MemoryInfo> {
    call.records.reject_proposal(proposal(&call)?).await?.ok_or_else(|| unknown_proposal(&call))
}

fn proposal(call: &Call) -> Result<ProposalId> {
    call.path_part("proposal").parse().map_err(|error| Error::new(Code::NotFound, error))
}

fn unknown_proposal(call: &Call) -> Error {
    Error::new(Code::NotFound, format!("there is no proposal `{}`", call.path_part("proposal")))
}
