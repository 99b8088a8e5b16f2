//! `rewarm token ...`, `rewarm user ...` and `rewarm audit`.

use anyhow::Result;
use rewarm_api::{
    AuditListing, Audited, Code, Failure, IssuedToken, ListedToken, NewToken, Nothing, Page, TokenId,
    TokenInfo, UserInfo, routes,
};

use crate::arguments::{AuditOptions, TokenCommand, UserCommand};
use crate::daemon::Connection;
use crate::output::{Printer, listing, printable, relative};

fn text(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn role(is_admin: bool) -> String {
    if is_admin { "admin" } else { "member" }.to_owned()
}

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: TokenCommand) -> Result<u8> {
    match command {
        TokenCommand::Create { user, admin } => {
            let issued = connection.post(&routes::CREATE_TOKEN, &NewToken { user, admin }).await?;
            printer.print(&issued, |issued: &IssuedToken| issued.token.clone())?;
        }
        TokenCommand::List => {
            let row = |ListedToken { info, browsers, .. }: &ListedToken| {
                let TokenInfo { id, user, admin, created } = info;
                [id.to_string(), text(user.as_ref()), role(*admin), relative(*created), browsers.to_string()]
            };
            let tokens = connection.list(&routes::LIST_TOKENS).await?;
            printer.print(&tokens, |tokens| {
                listing(["ID", "USER", "ROLE", "CREATED", "BROWSERS"], tokens.iter().map(row))
            })?;
        }
        TokenCommand::Rm { ids } => {
            let mut revoked: Vec<TokenInfo> = Vec::new();
            for id in ids {
                // What was given may be the secret, so it is not repeated.
                let id: TokenId = id.parse().map_err(|_| {
                    Failure::new(Code::NotFound, "name a token by its id, from `rewarm token list`")
                })?;
                revoked.push(connection.delete(&routes::REVOKE_TOKEN.at(id)).await?);
            }
            printer.print(&revoked, |_| String::new())?;
        }
    }
    Ok(0)
}

pub(super) async fn users(connection: &Connection, printer: Printer, command: UserCommand) -> Result<u8> {
    match command {
        UserCommand::List => {
            let row = |UserInfo { user, admin, tokens, browsers, forges, vms, sessions }: &UserInfo| {
                let [tokens, browsers, vms, sessions] =
                    [tokens, browsers, vms, sessions].map(usize::to_string);
                [
                    user.to_string(),
                    role(*admin),
                    tokens,
                    browsers,
                    vms,
                    sessions,
                    printable(&forges.join(" ")),
                ]
            };
            let headings = ["USER", "ROLE", "TOKENS", "BROWSERS", "VMS", "SESSIONS", "FORGES"];
            let users = connection.list(&routes::LIST_USERS).await?;
            printer.print(&users, |users| listing(headings, users.iter().map(row)))?;
        }
        UserCommand::SignOut { user } => {
            let revoked = connection.post(&routes::SIGN_OUT_USER.at(user), &Nothing {}).await?;
            printer.print(&revoked, |_| String::new())?;
        }
    }
    Ok(0)
}

pub(super) async fn audit(connection: &Connection, printer: Printer, options: AuditOptions) -> Result<u8> {
    let AuditOptions { count, user, search, failed, before } = options;
    let query = AuditListing { limit: Some(count), cursor: None, user, search, failed, before };
    let Page { mut items, .. } = connection.query(&routes::LIST_AUDIT, &query).await?;
    items.reverse();
    let row = |Audited { time, token, user, address, method, path, objects, status }: &Audited| {
        let time = humantime::format_rfc3339_seconds(*time);
        let request = format!("{method} {path} {}", objects.join(" "));
        [
            time.to_string(),
            text(user.as_ref()),
            text(*token),
            text(address.as_ref()),
            status.to_string(),
            printable(&request),
        ]
    };
    printer.print(&items, |items| {
        listing(["TIME", "USER", "TOKEN", "FROM", "STATUS", "REQUEST"], items.iter().map(row))
    })?;
    Ok(0)
}
