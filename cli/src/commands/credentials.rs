//! `rewarm login` and `rewarm secret ...`. Neither takes its value as an argument, which other users could read.

use std::io::{BufRead, IsTerminal, Read, stdin};

use anyhow::{Context as _, Result};
use rewarm_api::{Login, LoginInfo, SecretInfo, SetSecret, SignIn, routes};

use crate::arguments::{LoginOptions, SecretCommand};
use crate::daemon::Connection;
use crate::output::{Printer, listing, printable, relative};
use crate::terminal::hide_typing;
use crate::{context, identity};

/// More than the daemon takes, so that it is the daemon that names the limit.
const MAX_VALUE_BYTES: u64 = 64 << 10;

pub(super) async fn login(
    connection: &Connection,
    printer: Printer,
    LoginOptions { forge, who, forget }: LoginOptions,
) -> Result<u8> {
    let forge = forge.context("name a forge")?;
    let token = if forget {
        String::new()
    } else {
        read_value(&format!("Your token for {forge}, or nothing to sign in with a code: "))?
    };
    let token = Some(token.trim().to_owned()).filter(|token| !token.is_empty());
    let request = SignIn {
        context: connection.context.clone(),
        login: Login { user: identity::user(who)?, forge, token },
    };
    if forget {
        printer.print(&connection.post(&routes::LOGOUT, &request).await?, |(): &()| String::new())?;
    } else {
        printer.print(
            &connection.follow(&routes::LOGIN, &request).await?,
            |LoginInfo { user, forge, profile }| {
                printable(&format!("{user} is signed in to {forge} as {}", profile.login))
            },
        )?;
    }
    Ok(0)
}

pub(super) async fn secret(connection: &Connection, printer: Printer, command: SecretCommand) -> Result<u8> {
    let request = match command {
        SecretCommand::Set { target, name } => SetSecret {
            subject: context::subject(connection.is_remote, &target, None)?,
            value: Some(read_value(&format!("The value of {name}: "))?),
            name,
        },
        SecretCommand::Rm { target, name } => {
            SetSecret { subject: context::subject(connection.is_remote, &target, None)?, name, value: None }
        }
        SecretCommand::List => {
            let row = |secret: &SecretInfo| {
                [secret.name.clone(), relative(secret.updated), secret.repository.clone()]
            };
            let list =
                |secrets: &Vec<SecretInfo>| listing(["NAME", "SET", "REPOSITORY"], secrets.iter().map(row));
            return printer.print(&connection.list(&routes::LIST_SECRETS).await?, list).map(|()| 0);
        }
    };
    printer.print(&connection.post(&routes::SET_SECRET, &request).await?, |_: &Option<SecretInfo>| {
        String::new()
    })?;
    Ok(0)
}

/// All of standard input but its last line's end or, on a terminal, one line that is not shown.
pub(super) fn read_value(prompt: &str) -> Result<String> {
    let mut input = stdin().lock().take(MAX_VALUE_BYTES);
    let mut bytes = Vec::new();
    if stdin().is_terminal() {
        let _hidden = hide_typing()?;
        eprint!("{prompt}");
        input.read_until(b'\n', &mut bytes)
    } else {
        input.read_to_end(&mut bytes)
    }
    .context("reading standard input")?;
    let text = context::text_of(bytes, "the value")?;
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).to_owned())
}
