//! The routes for commands and connections in a VM.

use std::sync::Arc;
use std::time::Instant;

use rewarm_api::{
    Attach, Closed, Code, Command, CommandId, CommandInfo, Connect, Finished, Kill, Outcome, Page, Paging,
    Run, Ssh, VmId, Whole, routes,
};
use rewarm_images::{Reporter, Warmth};
use rewarm_machine::Locks;
use rewarm_records::OwnedKind;

use super::trees;
use crate::access::Call;
use crate::command::testing::TestRun;
use crate::command::{self, Visit, files, port, testing, whole};
use crate::http::stream::Peer;
use crate::http::{Api, Paged, by_time};
use crate::{Error, Result};

pub(super) fn add(api: &mut Api) {
    api.stream(routes::RUN, run);
    api.post(routes::RUN_WHOLE, run_whole);
    api.stream(routes::EXEC, exec);
    api.post(routes::EXEC_WHOLE, exec_whole);
    api.get(routes::LIST_COMMANDS, list);
    api.post(routes::START_COMMAND, start_detached);
    api.stream(routes::ATTACH, attach);
    api.post(routes::KILL_COMMAND, kill);
    api.stream(routes::CONNECT, connect);
    api.stream(routes::SSH, ssh);
}

async fn run(
    call: Call,
    Run { context, target, tree, command, test, cold, copy_in }: Run,
    mut peer: Peer,
) -> Result<Outcome> {
    let requested = Instant::now();
    let context = call.context(context)?;
    let target = call.permitted(target, &context, &peer.report).await?;
    let _counted = call.reserve(OwnedKind::Vm, 1).await?;
    let settings = call.settings_for(&target, context, &peer.report).await?;
    // The pages that a cold run touches are not those that were recorded.
    let is_for_tests = test && !cold;
    let mut repository = None;
    let (vm, workspace) = if let Some(tree) = tree {
        let mut found = Box::pin(trees::find(&call, &target, tree, &settings, &mut peer)).await?;
        found.is_for_tests = is_for_tests;
        repository = found.changes.as_ref().map(|changes| Arc::new(changes.repository().clone()));
        Box::pin(call.runtime.restore_found(found, &settings, &peer.report)).await?
    } else if is_for_tests {
        call.runtime.restore_for_tests(target.clone(), &settings, &peer.report).await?
    } else {
        call.runtime.restore(target.clone(), &settings, &peer.report).await?
    };
    let mut tests = None;
    if test {
        let found = testing::find(call.runtime.images(), &workspace, &target, repository, &settings).await?;
        tests = Some(TestRun { tests: found, warmth: if cold { Warmth::Cold } else { Warmth::Warm } });
    }
    for copy in copy_in {
        files::copy_in(&workspace, &command, copy, &mut peer).await?;
    }
    let visit = Visit { vm, workspace: &workspace, requested, stopping: &call.stopping, tests };
    command::run(visit, None, command, peer).await
}

async fn exec(call: Call, command: Command, peer: Peer) -> Result<Outcome> {
    let requested = Instant::now();
    let (vm, workspace) = call.runtime.use_vm(call.vm()).await?;
    let visit = Visit { vm, workspace: &workspace, requested, stopping: &call.stopping, tests: None };
    command::run(visit, Some(CommandId::random()), command, peer).await
}

async fn run_whole(call: Call, Whole { request, stdin }: Whole<Run>) -> Result<Finished> {
    refuse_copies(&request.command)?;
    if !request.copy_in.is_empty() || request.tree.is_some() {
        return Err(Error::new(Code::BadRequest, "`copy_in` and `tree` need a WebSocket"));
    }
    call.attend(whole::run(stdin, |peer| run(call.clone(), request, peer))).await
}

async fn exec_whole(call: Call, Whole { request, stdin }: Whole<Command>) -> Result<Finished> {
    refuse_copies(&request)?;
    call.attend(whole::run(stdin, |peer| exec(call.clone(), request, peer))).await
}

fn refuse_copies(command: &Command) -> Result<()> {
    if command.copy_out.is_empty() {
        Ok(())
    } else {
        Err(Error::new(Code::BadRequest, "`copy_out` needs a WebSocket"))
    }
}

async fn attach(call: Call, Attach { offset }: Attach, peer: Peer) -> Result<Outcome> {
    let requested = Instant::now();
    let (vm, workspace) = call.runtime.use_vm(call.vm()).await?;
    let visit = Visit { vm, workspace: &workspace, requested, stopping: &call.stopping, tests: None };
    command::attach(visit, call.path_part("command"), offset, peer).await
}

async fn start_detached(call: Call, command: Command) -> Result<CommandInfo> {
    command::start_detached(&*call.use_vm().await?, command).await
}

async fn list(call: Call, paging: Paging) -> Result<Page<CommandInfo>> {
    let commands = command::list(call.use_vm().await?.machine()).await?;
    paging.page(commands, |command| by_time(command.started, format!("{:010}{}", command.pid, command.id)))
}

async fn kill(call: Call, Kill { signal }: Kill) -> Result<CommandInfo> {
    command::kill(call.use_vm().await?.machine(), call.path_part("command"), signal).await
}

async fn connect(call: Call, Connect { port }: Connect, peer: Peer) -> Result<Closed> {
    port::connect(call.use_vm().await?.machine(), port, peer).await
}

/// By VM, held while its SSH server is set up.
#[derive(Default)]
struct SshSetUps(Locks<VmId>);

async fn ssh(call: Call, Ssh { context }: Ssh, peer: Peer) -> Result<Outcome> {
    let requested = Instant::now();
    let settings = call.settings(call.context(context)?, &Reporter::new(drop)).await?;
    let (vm, workspace) = call.runtime.use_vm(call.vm()).await?;
    let set_ups = call.part::<SshSetUps>();
    let only_one = set_ups.0.take(vm.id).await;
    workspace.set_up_ssh(&settings, &peer.report).await?;
    drop(only_one);
    let visit = Visit { vm, workspace: &workspace, requested, stopping: &call.stopping, tests: None };
    command::serve_ssh(visit, peer).await
}
