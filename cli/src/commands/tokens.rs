//! `rewarm token ...` and `rewarm audit`.

use anyhow::Result;
use rewarm_api::{Audited, Code, Failure, IssuedToken, NewToken, Page, Paging, TokenId, TokenInfo, routes};

use crate::arguments::TokenCommand;
use crate::daemon::Connection;
use crate::output::{Printer, listing, printable, relative};

fn text(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: TokenCommand) -> Result<u8> {
    match command {
        TokenCommand::Create { user, admin } => {
            let issued = connection.post(&routes::CREATE_TOKEN, &NewToken { user, admin }).await?;
            printer.print(&issued, |issued: &IssuedToken| issued.token.clone())?;
        }
        TokenCommand::List => {
            let row = |TokenInfo { id, user, admin, created }: &TokenInfo| {
                let role = if *admin { "admin" } else { "member" };
                [id.to_string(), text(user.as_ref()), role.to_owned(), relative(*created)]
            };
            let tokens = connection.list(&routes::LIST_TOKENS).await?;
            printer.print(&tokens, |tokens| {
                listing(["ID", "USER", "ROLE", "CREATED"], tokens.iter().map(row))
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

pub(super) async fn audit(connection: &Connection, printer: Printer, count: u16) -> Result<u8> {
    let Page { mut items, .. } =
        connection.query(&routes::LIST_AUDIT, &Paging { limit: Some(count), cursor: None }).await?;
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
