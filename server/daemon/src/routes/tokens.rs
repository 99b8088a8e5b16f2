//! The routes for tokens, and for the users who have them.

use std::time::SystemTime;

use rewarm_api::{
    Code, IssuedToken, ListedToken, NewToken, Nothing, Page, Paging, TokenInfo, UserInfo, routes,
};
use rewarm_records::{Order, Position};

use crate::access::Call;
use crate::http::{Api, Paged};
use crate::{Error, Result};

pub(super) fn add(api: &mut Api) {
    api.get(routes::LIST_TOKENS, list);
    api.post(routes::CREATE_TOKEN, create);
    api.delete(routes::REVOKE_TOKEN, revoke);
    api.get(routes::LIST_USERS, users);
    api.post(routes::SIGN_OUT_USER, sign_out);
}

async fn list(call: Call, paging: Paging) -> Result<Page<ListedToken>> {
    let tokens = call.records.tokens(&paging.listing(None, Order::OldestFirst)?, SystemTime::now()).await?;
    paging.page_of(tokens.into_iter().map(|token| {
        let position = Position::new(token.info.created, token.info.id);
        (position, ListedToken { current: call.who.token == Some(token.info.id), ..token })
    }))
}

async fn create(call: Call, request: NewToken) -> Result<IssuedToken> {
    call.create_token(request).await.inspect(|issued| call.objects.add(issued.info.id.to_string()))
}

async fn revoke(call: Call, _: Nothing) -> Result<TokenInfo> {
    let id = call.path_part("token");
    let unknown = || Error::new(Code::NotFound, format!("there is no token `{id}`"));
    call.revoke_token(id.parse().map_err(|_| unknown())?).await?.ok_or_else(unknown)
}

async fn users(call: Call, paging: Paging) -> Result<Page<UserInfo>> {
    let users = call.records.users(paging.after()?, paging.limit()? + 1, SystemTime::now()).await?;
    paging.page_of(users.into_iter().map(|info| (info.user.clone(), info)))
}

/// A name with no token is refused, since a misspelt one would otherwise pass for a person who is locked out.
async fn sign_out(call: Call, _: Nothing) -> Result<Vec<TokenInfo>> {
    let user = call.path_part("user").parse().map_err(|error| Error::new(Code::NotFound, error))?;
    let revoked = call.revoke_tokens_of(&user).await?;
    if revoked.is_empty() {
        return Err(Error::new(Code::NotFound, format!("there is no token of `{user}`")));
    }
    revoked.iter().for_each(|token| call.objects.add(token.id.to_string()));
    Ok(revoked)
}
