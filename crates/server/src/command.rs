//! One command, relayed between a client and a guest.

use std::path::Path;
use std::time::{Duration, Instant};

use rewarm_guest::Process;
use rewarm_guest::protocol::{Stream, Tool};
use rewarm_imagebuilder::Workspace;
use rewarm_machine::Machine;

use crate::api::{Channel, Command, Event, Outcome, Phases, VmInfo};
use crate::stream::{Peer, Sender};
use crate::{Code, Failure};

const DENIAL_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) async fn relay(
    vm: VmInfo,
    workspace: &Workspace,
    command: Command,
    peer: Peer,
    requested: Instant,
) -> Result<Outcome, Failure> {
    let Peer { report, sender, input: mut client_input, mut signals } = peer;
    let machine = workspace.machine();
    let restored = Instant::now();
    let (mut input, mut process) =
        machine.checked(machine.guest().start(for_guest(workspace, &command))).await?;
    let signal = process.signaller();

    let mut woke = restored;
    let output = async {
        machine.ready().await?;
        woke = Instant::now();
        forward(machine, &mut process, &sender, Channel::Stdout).await
    };
    let alongside = async {
        let feed = async {
            sender.event(Event::InputWanted).await;
            while let Some(bytes) = client_input.recv().await
                && input.write(&bytes).await
            {
                sender.event(Event::InputWanted).await;
            }
            drop(input);
        };
        let pass_signals = async {
            while let Some(number) = signals.recv().await {
                signal(number);
            }
        };
        let show_denials = async {
            loop {
                tokio::time::sleep(DENIAL_INTERVAL).await;
                workspace.report_denials(&report);
            }
        };
        tokio::join!(feed, pass_signals, show_denials).2
    };
    let limit = command.timeout.unwrap_or(Duration::MAX);
    let ended = tokio::select! {
        ended = tokio::time::timeout(limit, output) => ended,
        never = alongside => never,
    };
    workspace.report_denials(&report);
    let too_long =
        |_| format!("the command was killed after its timeout, {}", humantime::format_duration(limit));
    let status = ended.map_err(|elapsed| Failure::new(Code::Timeout, too_long(elapsed)))??;
    let milliseconds = |from: Instant, to: Instant| (to - from).as_secs_f64() * 1000.0;
    let phases = Phases {
        restore_ms: milliseconds(requested, restored),
        wake_ms: milliseconds(restored, woke),
        command_ms: milliseconds(woke, Instant::now()),
    };

    for path in &command.copy_out {
        match copy_out(workspace, &command, path, &sender).await {
            // A command that failed may well have left no result, and its own status says more.
            Err(failure) if status != 0 => report.note(failure.message),
            copied => copied?,
        }
    }
    Ok(Outcome { status, vm, phases })
}

fn for_guest(workspace: &Workspace, request: &Command) -> rewarm_guest::protocol::Command {
    let mut command = workspace.command(request.argv.iter().map(String::as_str));
    command.env.extend(request.env.clone());
    command.user = request.user.clone().or(command.user);
    if let (Some(checkout), Some(workdir)) = (&mut command.workdir, &request.workdir) {
        *checkout = Path::new(checkout).join(workdir).display().to_string();
    }
    command
}

/// Sends a process's standard output on `channel` and its standard error on its own, until it ends.
async fn forward(
    machine: &Machine,
    process: &mut Process,
    sender: &Sender,
    channel: Channel,
) -> Result<u8, Failure> {
    loop {
        match machine.checked(process.next().await).await? {
            rewarm_guest::Event::Output(Stream::Stdout, bytes) => sender.data(channel, &bytes).await,
            rewarm_guest::Event::Output(Stream::Stderr, bytes) => sender.data(Channel::Stderr, &bytes).await,
            rewarm_guest::Event::Exited(status) => return Ok(status),
        }
    }
}

async fn copy_out(
    workspace: &Workspace,
    request: &Command,
    path: &str,
    sender: &Sender,
) -> Result<(), Failure> {
    let machine = workspace.machine();
    let argv = Tool::Pack.argv().into_iter().chain([path]).map(str::to_owned).collect();
    let pack = for_guest(workspace, &Command { argv, ..request.clone() });
    let (_, mut process) = machine.checked(machine.guest().start(pack)).await?;
    if forward(machine, &mut process, sender, Channel::Archive).await? != 0 {
        return Err(Failure::new(Code::CopyFailed, format!("cannot copy {path} out of the VM")));
    }
    sender.event(Event::Copied(path.to_owned())).await;
    Ok(())
}
