//! The routes for commands and connections in a VM.

use std::time::Instant;

use crate::access::{Call, Kind};
use crate::api::{
    Attach, Closed, Command, CommandId, CommandInfo, Connect, Finished, Kill, Outcome, Page, Run, Whole,
};
use crate::command::{self, Visit, port, whole};
use crate::http::{Api, Paging, by_time, member};
use crate::stream::Peer;
use crate::{Code, Failure};

pub(super) fn add(api: &mut Api) {
    let runs = member("/v1/runs", "run", "Restore a private VM, run a command and discard the VM");
    api.stream(runs, run);
    api.post(runs, run_whole);
    let execs = member("/v1/vms/{vm}/exec", "exec", "Run a command to its end");
    api.stream(execs, exec);
    api.post(execs, exec_whole);
    api.get(member("/v1/vms/{vm}/commands", "listCommands", "List commands, running or lately ended"), list);
    api.post(
        member("/v1/vms/{vm}/commands", "startCommand", "Start a detached command").creating(),
        start_detached,
    );
    api.stream(
        member("/v1/vms/{vm}/commands/{command}/attach", "attach", "Follow a command's output"),
        attach,
    );
    api.post(member("/v1/vms/{vm}/commands/{command}/kill", "killCommand", "Signal a command"), kill);
    api.stream(member("/v1/vms/{vm}/connect", "connect", "Connect to a guest's TCP port"), connect);
}

async fn run(call: Call, Run { context, target, command }: Run, peer: Peer) -> Result<Outcome, Failure> {
    let requested = Instant::now();
    let context = call.context(context)?;
    let target = call.permitted(target, &context, &peer.report).await?;
    let _counted = call.reserve(Kind::Vm, 1).await?;
    let settings = call.settings_for(&target, context, &peer.report).await?;
    let (vm, hold) = call.runtime.restore(target, &settings, &peer.report).await?;
    command::run(Visit { vm, workspace: &hold, requested, stopping: &call.stopping }, None, command, peer)
        .await
}

async fn exec(call: Call, command: Command, peer: Peer) -> Result<Outcome, Failure> {
    let requested = Instant::now();
    let (vm, hold) = call.runtime.hold(call.vm()).await?;
    let visit = Visit { vm, workspace: &hold, requested, stopping: &call.stopping };
    command::run(visit, Some(CommandId::random()), command, peer).await
}

async fn run_whole(call: Call, Whole { request, stdin }: Whole<Run>) -> Result<Finished, Failure> {
    refuse_copies(&request.command)?;
    call.attend(whole::run(stdin, |peer| run(call.clone(), request, peer))).await
}

async fn exec_whole(call: Call, Whole { request, stdin }: Whole<Command>) -> Result<Finished, Failure> {
    refuse_copies(&request)?;
    call.attend(whole::run(stdin, |peer| exec(call.clone(), request, peer))).await
}

fn refuse_copies(command: &Command) -> Result<(), Failure> {
    if command.copy_out.is_empty() {
        Ok(())
    } else {
        Err(Failure::new(Code::BadRequest, "`copy_out` needs a WebSocket"))
    }
}

async fn attach(call: Call, Attach { offset }: Attach, peer: Peer) -> Result<Outcome, Failure> {
    let requested = Instant::now();
    let (vm, hold) = call.runtime.hold(call.vm()).await?;
    let visit = Visit { vm, workspace: &hold, requested, stopping: &call.stopping };
    command::attach(visit, call.part("command"), offset, peer).await
}

async fn start_detached(call: Call, command: Command) -> Result<CommandInfo, Failure> {
    command::start_detached(&*call.hold().await?, command).await
}

async fn list(call: Call, paging: Paging) -> Result<Page<CommandInfo>, Failure> {
    let commands = command::list(call.hold().await?.machine()).await?;
    paging.page(commands, |command| by_time(command.started, format!("{:010}{}", command.pid, command.id)))
}

async fn kill(call: Call, Kill { signal }: Kill) -> Result<CommandInfo, Failure> {
    command::kill(call.hold().await?.machine(), call.part("command"), signal).await
}

async fn connect(call: Call, Connect { port }: Connect, peer: Peer) -> Result<Closed, Failure> {
    port::connect(call.hold().await?.machine(), port, peer).await
}
