//! Files to and from a guest, as tar streams through the agent's own tools. The daemon never looks inside.

use rewarm_api::{Channel, Code, Command, CopyIn, Event, Files};
use rewarm_guest::Process;
use rewarm_guest::protocol::{Stream, Tool};
use rewarm_images::{Reporter, Workspace};
use rewarm_machine::Machine;

use super::relay::feed;
use super::{for_guest, printable};
use crate::http::stream::{Peer, Sender};
use crate::{Error, Result};

/// How much of the end of a tool's standard error is shown.
const MAX_COMPLAINT_BYTES: usize = 4096;

pub(crate) async fn upload(workspace: &Workspace, files: Files, mut peer: Peer) -> Result<()> {
    let machine = workspace.machine();
    let Files { path, name, user } = files;
    let action = format!("copy to {path} in the VM");
    let argv = Tool::Receive.argv().map(str::to_owned).into_iter().chain([path]).chain(name).collect();
    let receive = for_guest(workspace, &Command { argv, user, ..Command::default() });
    let (input, process) = machine.checked(machine.guest().start(receive)).await?;
    let feeding = async {
        feed(input, &mut peer.input, &peer.sender).await;
        std::future::pending().await
    };
    tokio::select! {
        result = finish(machine, process, &peer.sender, &peer.report, &action) => result,
        never = feeding => never,
    }
}

/// Receives one of a run's files or folders, as `request`'s user.
pub(crate) async fn copy_in(
    workspace: &Workspace,
    request: &Command,
    CopyIn { path, name, bytes }: CopyIn,
    peer: &mut Peer,
) -> Result<()> {
    let machine = workspace.machine();
    let as_user = |argv: Vec<&str>| {
        let argv = argv.into_iter().map(str::to_owned).collect();
        for_guest(workspace, &Command { argv, user: request.user.clone(), ..Command::default() })
    };
    // If this fails, the copy says why.
    if let Some((folder, _)) = path.rsplit_once('/') {
        machine.run(as_user(vec!["mkdir", "-p", "--", folder]), None, |_, _| {}).await?;
    }
    let receive = as_user(Tool::Receive.argv().into_iter().chain([&*path]).chain(name.as_deref()).collect());
    let (mut input, process) = machine.checked(machine.guest().start(receive)).await?;
    let Peer { input: client, sender, report, .. } = peer;
    // All of it is taken even if the tool has ended, since the next copy follows it.
    let feeding = async {
        let mut received = 0;
        while received < bytes {
            sender.event(Event::FilesWanted).await;
            let Some(chunk) = client.recv().await else { break };
            received += chunk.len() as u64;
            input.write(&chunk).await;
        }
        input.close();
        Ok(())
    };
    let action = format!("copy to {path} in the VM");
    tokio::try_join!(finish(machine, process, sender, report, &action), feeding).map(drop)
}

pub(crate) async fn download(workspace: &Workspace, files: Files, peer: Peer) -> Result<()> {
    copy_out(workspace, &Command { user: files.user, ..Command::default() }, &files.path, &peer).await
}

/// Sends `path` as `request`'s user sees it from that command's directory.
pub(super) async fn copy_out(
    workspace: &Workspace,
    request: &Command,
    path: &str,
    peer: &Peer,
) -> Result<()> {
    let machine = workspace.machine();
    let argv = Tool::Pack.argv().into_iter().chain([path]).map(str::to_owned).collect();
    let pack = for_guest(workspace, &Command { argv, ..request.clone() });
    let (_, process) = machine.checked(machine.guest().start(pack)).await?;
    finish(machine, process, &peer.sender, &peer.report, &format!("copy {path} out of the VM")).await?;
    peer.sender.event(Event::Copied(path.to_owned())).await;
    Ok(())
}

/// Sends a tool's output as an archive. Its last complaint is the cause of a failure, and others are notes.
async fn finish(
    machine: &Machine,
    mut process: Process,
    sender: &Sender,
    report: &Reporter,
    action: &str,
) -> Result<()> {
    let mut complaints = Vec::new();
    let status = loop {
        match machine.checked(process.next().await).await? {
            rewarm_guest::Event::Output(Stream::Stdout, bytes) => sender.data(Channel::Archive, &bytes).await,
            rewarm_guest::Event::Output(Stream::Stderr, bytes) => {
                complaints.extend(bytes);
                complaints.drain(..complaints.len().saturating_sub(MAX_COMPLAINT_BYTES));
            }
            rewarm_guest::Event::Exited(status) => break status,
        }
    };
    let complaints = String::from_utf8_lossy(&complaints);
    let mut lines = complaints.lines().filter_map(|line| line.strip_prefix("rewarm: ")).map(printable);
    if status == 0 {
        lines.for_each(|line| report.note(line));
        return Ok(());
    }
    let cause = lines.next_back().unwrap_or_else(|| format!("the copy ended with status {status}"));
    Err(Error::new(Code::CopyFailed, format!("cannot {action}: {cause}")))
}
