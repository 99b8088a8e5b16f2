//! `rewarm login` and `rewarm secret ...`. Neither takes its value as an argument, which other users could read.

use std::io::{BufRead, IsTerminal, Read, stdin};

use anyhow::{Context as _, Result, bail};
use rewarm_api::{Login, LoginInfo, SecretInfo, SecretScope, SetSecret, SignIn, routes};

use crate::arguments::{LoginOptions, SecretCommand, SecretScopeArgument};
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
    let is_removal = matches!(command, SecretCommand::Rm(_));
    let (SecretCommand::Set(which) | SecretCommand::Rm(which)) = command else {
        let row = |secret: &SecretInfo| {
            let scope = secret.scope.name().to_owned();
            let name = if secret.name.is_empty() { "-" } else { &secret.name }.to_owned();
            [name, relative(secret.updated), secret.repository.clone(), scope]
        };
        let list = |secrets: &Vec<SecretInfo>| {
            listing(["NAME", "SET", "REPOSITORY", "SCOPE"], secrets.iter().map(row))
        };
        return printer.print(&connection.list(&routes::LIST_SECRETS).await?, list).map(|()| 0);
    };
    let scope = match which.scope {
        SecretScopeArgument::Sessions => SecretScope::Sessions,
        SecretScopeArgument::Builds => SecretScope::Builds,
        SecretScopeArgument::Git => SecretScope::Git,
    };
    let subject = context::subject(connection.is_remote, &which.target, None)?;
    let prompt = match &which.name {
        Some(name) => format!("The value of {name}: "),
        None if scope == SecretScope::Git => "The token: ".to_owned(),
        None => bail!("give the name of the secret's variable after its image or repository"),
    };
    let value = if is_removal { None } else { Some(read_value(&prompt)?) };
    let request = SetSecret { subject, scope, name: which.name.unwrap_or_default(), value };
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
