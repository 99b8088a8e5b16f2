//! Whether a server can be used from here.

use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use rewarm_api::{Code, Identity, Nothing, Status, routes};

use super::Diagnosis;
use crate::commands::login;
use crate::output::{Printer, printable};
use crate::server::Server;

pub(crate) async fn examine_server(server: &Server, printer: Printer) -> Result<u8> {
    let mut diagnosis = Diagnosis::default();
    diagnosis.check_server(server).await?;
    if server.is_in_the_clear() {
        diagnosis.note("transport", "the address is not https, so the token crosses the network unencrypted");
    }
    for (program, version_flag, purpose) in
        [("git", "--version", "sending a working tree"), ("ssh", "-V", "`vm ssh`")]
    {
        match Command::new(program).arg(version_flag).output() {
            Ok(_) => diagnosis.record(program, Ok("installed".to_owned())),
            Err(_) => diagnosis.note(program, format!("not found, and {purpose} needs it")),
        }
    }
    let advice = if diagnosis.all_hold() {
        "Ready. In a clone of a repository that the server has an image of, try: rewarm test ."
    } else {
        "Mend what failed above, then run `rewarm doctor` again."
    };
    diagnosis.print(printer, advice)
}

impl Diagnosis {
    async fn check_server(&mut self, server: &Server) -> Result<()> {
        let client = server.client()?;
        let address = &server.address;
        let asked = Instant::now();
        let identity: Identity = match client.get(&routes::GET_IDENTITY, &Nothing {}).await {
            Ok(identity) => identity,
            Err(failure) if failure.code == Code::Unauthorized => {
                self.record("server", Ok(format!("{address} answers")));
                let remedy =
                    format!("get a new one from an admin, and run `rewarm login --server {address}`");
                self.record("token", Err(printable(&format!("{}; {remedy}", failure.message))));
                return Ok(());
            }
            Err(failure) => {
                self.record("server", Err(printable(&failure.message)));
                return Ok(());
            }
        };
        self.record("server", Ok(format!("{address} answers in {} ms", asked.elapsed().as_millis())));
        self.record("token", Ok(login::describe(&identity)));

        let status: Status = client.get(&routes::GET_STATUS, &Nothing {}).await?;
        let own_version = env!("CARGO_PKG_VERSION");
        if status.version == own_version {
            self.record("version", Ok(status.version));
        } else {
            self.note(
                "version",
                printable(&format!("the server has {}, and this is {own_version}", status.version)),
            );
        }
        match status.images {
            0 => self
                .note("images", "the server has none yet; an admin builds one with `rewarm image build URL`"),
            count => self.record("images", Ok(count.to_string())),
        }
        match identity.model {
            Some(model) => self.record("model", Ok(model.to_string())),
            None => self.note("model", "the server has no default, so a session needs --model or --agent"),
        }
        for forge in identity.unconnected {
            self.note(
                "forge",
                printable(&format!("for pull requests in your name, run `rewarm login {forge}`")),
            );
        }
        Ok(())
    }
}
