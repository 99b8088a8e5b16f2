//! One module for each group of commands. Each returns the status to exit with.

mod access;
mod automation;
mod backup;
mod bench;
mod credentials;
mod disk;
mod doctor;
mod github_app;
mod host;
mod image;
mod init;
mod mcp;
mod memory;
mod refresh;
mod run;
mod serve;
mod session;
mod snapshot;
mod status;
mod store;
mod tokens;
mod vm;

use anyhow::Result;
use clap::CommandFactory;
use rewarm_api::{Client, Code, Failure};

use crate::arguments::{Arguments, Command, Global};
use crate::daemon::{self, Connection};
use crate::output::Printer;
use crate::progress::ProgressDisplay;

pub(crate) fn dispatch(global: Global, command: Command) -> Result<u8> {
    let data_dir = crate::context::data_dir(&global)?;
    let printer = Printer { json: global.json };
    // These are about this host, whichever server the environment names.
    let is_local = matches!(
        command,
        Command::Serve(_)
            | Command::GithubApp(_)
            | Command::Doctor { .. }
            | Command::Openapi
            | Command::Completions { .. }
    );
    let server = global.server.as_deref().filter(|server| !server.is_empty() && !is_local);
    let connection = Connection {
        client: server.map_or_else(|| Ok(Client::new(&data_dir, daemon::build())), remote_client)?,
        is_remote: server.is_some(),
        context: crate::context::context(&global, server.is_some())?,
        progress: ProgressDisplay::new(global.verbose),
        data_dir,
    };
    let connection = &connection;
    match command {
        Command::Doctor { vm, model } => doctor::examine(connection, printer, vm, model),
        Command::Serve(options) => serve::serve(connection, options),
        Command::Host(command) => as_client(host::dispatch(connection, printer, command)),
        Command::Token(command) => as_client(tokens::dispatch(connection, printer, command)),
        Command::Audit { count } => as_client(tokens::audit(connection, printer, count)),
        Command::Openapi => Printer { json: true }
            .print(&rewarm_daemon::openapi(serve::SERVICES), |_| String::new())
            .map(|()| 0),
        Command::Completions { shell } => print_completions(printer, shell),
        Command::Mcp => as_client(mcp::serve(connection)),
        Command::Acp(options) => as_client(session::acp::serve(connection, options)),
        Command::Run(run) => as_client(run::command(connection, printer, run)),
        Command::Test(test) => as_client(run::tests(connection, printer, test)),
        Command::Session(command) => as_client(session::dispatch(connection, printer, command)),
        Command::Login(options) => as_client(credentials::login(connection, printer, options)),
        Command::GithubApp(options) => {
            as_client(github_app::register(&connection.data_dir, printer, options))
        }
        Command::Secret(command) => as_client(credentials::secret(connection, printer, command)),
        Command::Memory(command) => as_client(memory::dispatch(connection, printer, command)),
        Command::Automation(command) => as_client(automation::dispatch(connection, printer, command)),
        Command::Init(options) => as_client(init::run(connection, printer, options)),
        Command::Image(command) => as_client(image::dispatch(connection, printer, command)),
        Command::Vm(command) => as_client(vm::dispatch(connection, printer, command)),
        Command::Snapshot(command) => as_client(snapshot::dispatch(connection, printer, command)),
        Command::Disk(command) => as_client(disk::dispatch(connection, printer, command)),
        Command::Store(command) => as_client(store::dispatch(connection, printer, command)),
        Command::Bench(command) => as_client(bench::dispatch(connection, printer, command)),
        Command::Backup { folder } => as_client(backup::back_up(connection, printer, &folder)),
        Command::Restore { folder } => as_client(backup::restore(connection, printer, folder)),
        Command::Status => as_client(status::daemon(connection, printer)),
        Command::Shutdown { force } => as_client(status::shutdown(connection, printer, force)),
    }
}

fn print_completions(printer: Printer, shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "rewarm", &mut script);
    printer.print(&String::from_utf8(script)?, String::clone).map(|()| 0)
}

/// The token is no argument, which other users could read.
fn remote_client(server: &str) -> Result<Client, Failure> {
    let token = std::env::var("REWARM_TOKEN")
        .map_err(|_| Failure::new(Code::Unauthorized, "--server needs a token in REWARM_TOKEN"))?;
    Client::remote(server, token.trim())
}

/// A client needs one thread, and does not wait for a write that is stuck on a full pipe.
fn as_client(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(command);
    runtime.shutdown_background();
    status
}
