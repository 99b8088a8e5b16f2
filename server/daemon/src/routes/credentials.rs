//! The routes for tokens, logins, secrets and memories.

use crate::access::Call;
use crate::api::{
    IssuedToken, Login, LoginInfo, MemoryInfo, NewToken, Page, SecretInfo, SetSecret, SignIn, Subject,
    TokenInfo,
};
use crate::http::{Api, Nothing, Paging, admin, by_time, member};
use crate::stream::Peer;
use crate::{Code, Failure};

pub(super) fn add(api: &mut Api) {
    api.get(admin("/v1/tokens", "listTokens", "List tokens, without their secrets"), tokens);
    // It takes no idempotency key, whose result would keep the secret.
    api.post(admin("/v1/tokens", "createToken", "Make a token"), create_token);
    api.delete(admin("/v1/tokens/{token}", "revokeToken", "Revoke a token"), revoke_token);
    api.long(
        member("/v1/logins", "login", "Sign in to a forge. Signing in with a code needs the WebSocket"),
        login,
    );
    api.post(member("/v1/logouts", "logout", "Forget a forge's token"), logout);
    api.get(admin("/v1/secrets", "listSecrets", "List secrets, without their values"), secrets);
    api.post(admin("/v1/secrets", "setSecret", "Set or remove a repository's secret"), set_secret);
    api.get(admin("/v1/memories", "listMemories", "List memories and proposals"), memories);
    let approve = admin("/v1/memories/{proposal}/approve", "approveMemory", "Carry out a proposal");
    api.post(approve, |call, _: Nothing| decide(call, true));
    let reject = admin("/v1/memories/{proposal}/reject", "rejectMemory", "Drop a proposal");
    api.post(reject, |call, _: Nothing| decide(call, false));
}

async fn tokens(call: Call, paging: Paging) -> Result<Page<TokenInfo>, Failure> {
    paging.page(call.tokens().await?, |token| by_time(token.created, token.id))
}

async fn create_token(call: Call, request: NewToken) -> Result<IssuedToken, Failure> {
    call.create_token(request).await.inspect(|issued| call.objects.add(issued.info.id.to_string()))
}

async fn revoke_token(call: Call, _: Nothing) -> Result<TokenInfo, Failure> {
    call.revoke_token(call.part("token")).await
}

/// A member signs in as themselves, and cannot have the host call an address of their choice.
fn settle(
    call: &Call,
    SignIn { context, login }: SignIn,
) -> Result<(Login, rewarm_sessions::Options), Failure> {
    let options = call.config(call.context(context)?.config.as_deref())?.for_sessions();
    let is_it = |url: &str| url.trim_end_matches('/') == login.forge.trim_end_matches('/');
    if login.forge != "github"
        && !is_it("https://github.com")
        && !options.forges.iter().any(|(name, forge)| *name == login.forge || is_it(&forge.url))
    {
        call.who.require_admin("name a forge that is not under [forges] in config.toml")?;
    }
    Ok((Login { user: call.who.user.clone().unwrap_or(login.user), ..login }, options))
}

async fn login(call: Call, request: SignIn, peer: Peer) -> Result<LoginInfo, Failure> {
    let (login, options) = settle(&call, request)?;
    if login.token.is_none() && peer.sender.is_absent() {
        return Err(Failure::new(Code::BadRequest, "give a token, or open a WebSocket to be given a code"));
    }
    Ok(call.sessions.login(login, &options, &peer.report).await?)
}

async fn logout(call: Call, request: SignIn) -> Result<(), Failure> {
    let (login, options) = settle(&call, request)?;
    Ok(call.sessions.logout(&login.user, &login.forge, &options).await?)
}

async fn secrets(call: Call, paging: Paging) -> Result<Page<SecretInfo>, Failure> {
    paging.page(call.sessions.secrets().await?, |secret| format!("{}\0{}", secret.repository, secret.name))
}

async fn set_secret(
    call: Call,
    SetSecret { subject, name, value }: SetSecret,
) -> Result<Option<SecretInfo>, Failure> {
    let source = match subject {
        Subject::Image(image) => call.runtime.images().get(&image.name)?.source,
        Subject::Repository { source, .. } => source,
    };
    Ok(match value {
        Some(value) => Some(call.sessions.set_secret(&source, &name, &value).await?),
        None => call.sessions.remove_secret(&source, &name).await.map(|()| None)?,
    })
}

async fn memories(call: Call, paging: Paging) -> Result<Page<MemoryInfo>, Failure> {
    let key = |memory: &MemoryInfo| match memory.id {
        None => format!("0{}", memory.file.display()),
        Some(id) => format!("1{}\0{id}", memory.file.display()),
    };
    paging.page(call.sessions.memories().await?, key)
}

async fn decide(call: Call, approves: bool) -> Result<MemoryInfo, Failure> {
    let id = call.part("proposal").parse().map_err(|error| Failure::new(Code::NotFound, error))?;
    Ok(call.sessions.decide(id, approves).await?)
}
