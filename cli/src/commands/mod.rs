//! One module for each group of commands. Each returns the status to exit with.

mod access;
mod automation;
mod backup;
mod bench;
mod builds;
mod credentials;
mod disk;
mod doctor;
#[cfg(feature = "host")]
mod github_app;
mod host;
mod image;
#[cfg(feature = "host")]
mod init;
mod login;
mod mcp;
mod memory;
mod model;
mod overview;
mod refresh;
mod run;
#[cfg(feature = "host")]
mod serve;
mod session;
mod snapshot;
mod status;
mod store;
mod tokens;
mod vm;

use std::path::Path;

use anyhow::{Context as _, Result, bail};
use clap::CommandFactory;
use rewarm_api::Client;

use crate::arguments::{Arguments, Command, Global};
use crate::daemon::{self, Connection};
use crate::output::Printer;
use crate::progress::ProgressDisplay;
use crate::server::{self, Server};

pub(crate) fn dispatch(global: Global, command: Command) -> Result<u8> {
    let printer = Printer { json: global.json };
    match command {
        Command::Login(options) if options.forge.is_none() => {
            as_client(login::run(&global, printer, &options))
        }
        Command::Doctor { vm: false, model: None } if let Some(server) = Server::chosen(&global)? => {
            as_client(doctor::examine_server(&server, printer))
        }
        #[cfg(not(feature = "host"))]
        Command::Doctor { vm: false, model: None } => bail!(server::none_is_known()),
        // These are about this host, whichever server is known.
        Command::Serve(_)
        | Command::GithubApp(_)
        | Command::Doctor { .. }
        | Command::Openapi
        | Command::Completions { .. }
        | Command::Manuals { .. } => run(&connect(&global, None)?, printer, command),
        _ => {
            let server = Server::chosen(&global)?;
            if server.is_none() && !cfg!(feature = "host") {
                bail!(server::none_is_known());
            }
            run(&connect(&global, server.as_ref())?, printer, command)
        }
    }
}

fn connect(global: &Global, server: Option<&Server>) -> Result<Connection> {
    let data_dir = crate::context::data_dir(global)?;
    Ok(Connection {
        client: server.map_or_else(|| Ok(Client::new(&data_dir, daemon::build())), Server::client)?,
        is_remote: server.is_some(),
        context: crate::context::context(global, server.is_some())?,
        progress: ProgressDisplay::new(global.verbose),
        data_dir,
    })
}

fn run(connection: &Connection, printer: Printer, command: Command) -> Result<u8> {
    match command {
        #[cfg(feature = "host")]
        Command::Doctor { vm, model } => doctor::examine_host(connection, printer, vm, model),
        #[cfg(feature = "host")]
        Command::Serve(options) => serve::serve(connection, options),
        Command::Host(command) => as_client(host::dispatch(connection, printer, command)),
        Command::Token(command) => as_client(tokens::dispatch(connection, printer, command)),
        Command::User(command) => as_client(tokens::users(connection, printer, command)),
        Command::Audit(options) => as_client(tokens::audit(connection, printer, options)),
        #[cfg(feature = "host")]
        Command::Openapi => Printer { json: true }
            .print(&rewarm_daemon::openapi(serve::SERVICES), |_| String::new())
            .map(|()| 0),
        Command::Completions { shell } => print_completions(printer, shell),
        Command::Manuals { folder } => write_manuals(printer, &folder),
        Command::Mcp => as_client(mcp::serve(connection)),
        Command::Acp(options) => as_client(session::acp::serve(connection, options)),
        Command::Run(run) => as_client(run::command(connection, printer, run)),
        Command::Test(test) => as_client(run::tests(connection, printer, test)),
        Command::Session(command) => as_client(session::dispatch(connection, printer, command)),
        Command::Login(options) => as_client(credentials::login(connection, printer, options)),
        #[cfg(feature = "host")]
        Command::GithubApp(options) => {
            as_client(github_app::register(&connection.data_dir, printer, options))
        }
        Command::Model(command) => as_client(model::dispatch(connection, printer, command)),
        Command::Secret(command) => as_client(credentials::secret(connection, printer, command)),
        Command::Memory(command) => as_client(memory::dispatch(connection, printer, command)),
        Command::Automation(command) => as_client(automation::dispatch(connection, printer, command)),
        #[cfg(feature = "host")]
        Command::Init(options) => as_client(init::run(connection, printer, options)),
        Command::Image(command) => as_client(image::dispatch(connection, printer, command)),
        Command::Vm(command) => as_client(vm::dispatch(connection, printer, command)),
        Command::Snapshot(command) => as_client(snapshot::dispatch(connection, printer, command)),
        Command::Disk(command) => as_client(disk::dispatch(connection, printer, command)),
        Command::Store(command) => as_client(store::dispatch(connection, printer, command)),
        Command::Bench(command) => as_client(bench::dispatch(connection, printer, command)),
        Command::Backup { folder } => as_client(backup::back_up(connection, printer, &folder)),
        #[cfg(feature = "host")]
        Command::Restore { folder } => as_client(backup::restore(connection, printer, folder)),
        Command::Overview => as_client(overview::show(connection, printer)),
        Command::Status => as_client(status::daemon(connection, printer)),
        Command::Shutdown { force } => as_client(status::shutdown(connection, printer, force)),
        #[cfg(not(feature = "host"))]
        Command::Doctor { .. }
        | Command::Serve(_)
        | Command::Openapi
        | Command::GithubApp(_)
        | Command::Init(_)
        | Command::Restore { .. } => needs_host(),
    }
}

#[cfg(not(feature = "host"))]
fn needs_host<T>() -> Result<T> {
    let message =
        "this build of rewarm is a client, and that command needs the whole program, on x86-64 Linux";
    bail!(rewarm_api::Failure::new(rewarm_api::Code::BadRequest, message))
}

fn print_completions(printer: Printer, shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "rewarm", &mut script);
    printer.print(&String::from_utf8(script)?, String::clone).map(|()| 0)
}

fn write_manuals(printer: Printer, folder: &Path) -> Result<u8> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder))
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    printer.print(&(), |()| String::new()).map(|()| 0)
}

/// A client needs one thread, and does not wait for a write that is stuck on a full pipe.
fn as_client(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(command);
    runtime.shutdown_background();
    status
}
