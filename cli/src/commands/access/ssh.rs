//! `vm ssh`, `vm ssh-config` and `vm ssh-proxy`: OpenSSH's own client, with the API in place of a port.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, bail, ensure};
use rewarm_api::{Code, Failure, Ssh, routes};

use crate::commands::vm;
use crate::daemon::Connection;
use crate::output::Printer;
use crate::{server, terminal};

/// A VM's host name is its id and this.
const HOST_SUFFIX: &str = ".rewarm";

/// In every guest, this is another name of the image's user.
const LOGIN: &str = "rewarm-ssh";

/// Becomes `ssh`. The `arguments` are its options, and then a command.
pub(super) async fn open(connection: &Connection, id: &str, arguments: Vec<String>) -> Result<u8> {
    let vm = vm::parse(id)?;
    // Fails now, and plainly, for a VM that could never be reached.
    connection.get(&routes::GET_VM.at(vm)).await?;
    // In a file, unlike in options, the settings give way to the user's own options.
    let file = settings_folder()?.join("ssh-config");
    let settings = settings()?.join("\n");
    if std::fs::read_to_string(&file).ok().as_ref() != Some(&settings) {
        let mut new = tempfile::NamedTempFile::new_in(settings_folder()?)?;
        new.write_all(settings.as_bytes())?;
        new.persist(&file)?;
    }
    let mut ssh = Command::new("ssh");
    ssh.arg("-F").arg(file).arg("-o").arg(proxy_setting(connection)?);
    let error = ssh.arg(format!("{vm}{HOST_SUFFIX}")).args(arguments).exec();
    bail!(missing("ssh", &error))
}

pub(super) fn print_config(connection: &Connection, printer: Printer) -> Result<()> {
    let settings = [proxy_setting(connection)?].into_iter().chain(settings()?);
    let lines: String = settings.map(|setting| format!("    {setting}\n")).collect();
    printer.print(&format!("Host *{HOST_SUFFIX}\n{lines}"), String::clone)
}

/// Joins standard input and output to an SSH server in the VM.
pub(super) async fn proxy(connection: &Connection, host: &str) -> Result<u8> {
    let route = routes::SSH.at(vm::parse(host.strip_suffix(HOST_SUFFIX).unwrap_or(host))?);
    terminal::attach(
        connection,
        Printer { json: false },
        &route,
        &Ssh { context: connection.context.clone() },
    )
    .await
}

/// An editor starts `ssh` with another `PATH` and other variables than the user's shell has, so this names everything.
fn proxy_setting(connection: &Connection) -> Result<String> {
    let program = for_shell(&std::env::current_exe().context("finding this program")?.to_string_lossy())?;
    let daemon = match connection.client.address() {
        Some(address) => format!("--server {}", for_shell(&address)?),
        None => format!("--server= --data-dir {}", for_shell(&connection.data_dir.to_string_lossy())?),
    };
    Ok(format!("ProxyCommand {program} {daemon} vm ssh-proxy %h"))
}

/// The other lines of `ssh_config`. The API vouches for the VM, so its host key says nothing. A guest is hostile, so it
/// gets no agent and no display, whatever the user forwards to other hosts.
fn settings() -> Result<Vec<String>> {
    let key = key()?.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%");
    let fixed = [
        "IdentitiesOnly yes",
        "StrictHostKeyChecking no",
        "UserKnownHostsFile /dev/null",
        "UpdateHostKeys no",
        "ForwardAgent no",
        "ForwardX11 no",
        "LogLevel ERROR",
    ];
    let own = [format!("User {LOGIN}"), format!("IdentityFile \"{key}\"")];
    Ok(own.into_iter().chain(fixed.map(str::to_owned)).collect())
}

fn settings_folder() -> Result<PathBuf> {
    server::settings_folder().context("there is no home directory to keep an SSH key in")
}

/// One word of a `ProxyCommand`.
fn for_shell(word: &str) -> Result<String> {
    ensure!(!word.contains(char::is_control), "ssh_config cannot hold {word:?}");
    Ok(shlex::try_quote(word)?.replace('%', "%%"))
}

/// SSH needs a key to log in with. A guest takes any, so this one guards nothing.
fn key() -> Result<PathBuf> {
    let folder = settings_folder()?;
    let key = folder.join("ssh-key");
    if key.exists() {
        return Ok(key);
    }
    let cannot_write = || format!("cannot write in {}", folder.display());
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(cannot_write)?;
    let scratch = tempfile::tempdir_in(&folder).with_context(cannot_write)?;
    let new = scratch.path().join("key");
    let mut generate = Command::new("ssh-keygen");
    generate.args(["-q", "-t", "ed25519", "-N", "", "-C", "rewarm", "-f"]).arg(&new).stdin(Stdio::null());
    ensure!(generate.status().map_err(|error| missing("ssh-keygen", &error))?.success(), "ssh-keygen failed");
    // Of two commands that both make one, the first wins, since its `ssh` may have read it already.
    if let Err(error) = std::fs::hard_link(&new, &key)
        && !key.exists()
    {
        return Err(error).with_context(cannot_write);
    }
    Ok(key)
}

fn missing(program: &str, error: &std::io::Error) -> Failure {
    Failure::new(Code::BadRequest, format!("cannot run {program}: {error}; install OpenSSH's client"))
}
