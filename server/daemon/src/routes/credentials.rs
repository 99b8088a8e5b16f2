//! The routes for logins.

use std::collections::BTreeMap;

use rewarm_api::{Code, ForgeAccount, Login, LoginInfo, Page, Paging, SignIn, routes};
use rewarm_forge::Forge;

use crate::access::Call;
use crate::http::stream::Peer;
use crate::http::{Api, Paged};
use crate::{Error, Result};

pub(super) fn add(api: &mut Api) {
    api.long(routes::LOGIN, login);
    api.post(routes::LOGOUT, logout);
    api.get(routes::LIST_FORGE_ACCOUNTS, forge_accounts);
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

/// GitHub needs no settings, so it is always there.
async fn forge_accounts(call: Call, paging: Paging) -> Result<Page<ForgeAccount>> {
    let mut accounts = BTreeMap::new();
    let unconnected = |url: &str| ForgeAccount { url: url.to_owned(), sign_in_name: None, profile: None };
    let github = Forge::github();
    accounts.insert(github.url().to_owned(), unconnected(github.url()));
    for (name, entry) in &call.config()?.forges {
        let forge = entry.forge()?;
        let account = accounts.entry(forge.url().to_owned()).or_insert_with(|| unconnected(forge.url()));
        if entry.client_secret_file.is_some() {
            account.sign_in_name = Some(name.clone());
        }
    }
    for login in call.sessions.logins_of(&call.who.name()).await? {
        let account = accounts.entry(login.forge).or_insert_with_key(|url| unconnected(url));
        account.profile = Some(login.profile);
    }
    paging.page(accounts.into_values(), |account| account.url.clone())
}
