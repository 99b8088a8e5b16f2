//! `rewarm login --server URL`: remembers a server and its token.

use anyhow::{Result, bail};
use rewarm_api::{Code, Failure, Identity, Nothing, routes};
use serde_json::json;

use super::credentials::read_value;
use crate::arguments::{Global, LoginOptions};
use crate::output::{Printer, printable};
use crate::progress::say;
use crate::server::Server;

pub(super) async fn run(global: &Global, printer: Printer, options: &LoginOptions) -> Result<u8> {
    if options.forget {
        Server::forget()?;
        return printer.print(&(), |()| String::new()).map(|()| 0);
    }
    let Some(address) = global.server.clone().filter(|address| !address.is_empty()) else {
        bail!(refusal(
            "name a server, as in `rewarm login --server URL`, or a forge, as in `rewarm login github`"
        ));
    };
    let mut server = Server { address, token: String::new() };
    // A bad address is refused before anything is asked.
    server.client()?;
    if server.is_in_the_clear() {
        say("warning: this address is not https, so the token will cross the network unencrypted");
    }
    server.token = read_value(&format!("Your token for {}: ", server.address))?.trim().to_owned();
    if server.token.is_empty() {
        bail!(refusal("no token was given; an admin makes one with `rewarm token create USER`"));
    }

    let identity: Identity = server.client()?.get(&routes::GET_IDENTITY, &Nothing {}).await?;
    server.remember()?;
    if cfg!(feature = "host") && global.data_dir.is_some() {
        say(
            "commands that name a data directory, as REWARM_DATA_DIR does, still use that and not the server",
        );
    }
    let result = json!({ "server": server.address, "user": identity.user, "admin": identity.admin });
    let sentence = format!("signed in to {} as {}", server.address, describe(&identity));
    printer.print(&result, |_| printable(&sentence)).map(|()| 0)
}

pub(super) fn describe(identity: &Identity) -> String {
    let role = if identity.admin { "an admin" } else { "a member" };
    identity.user.as_ref().map_or_else(|| role.to_owned(), |user| format!("{user}, {role}"))
}

fn refusal(message: &str) -> Failure {
    Failure::new(Code::BadRequest, message)
}
