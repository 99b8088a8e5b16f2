//! The routes by which those in a session use its VM: its changed files, a terminal, previews and VS Code.

use std::time::{Duration, Instant};

use rewarm_api::{
    Caller, ChangedFiles, Code, Command, Listening, NewPreview, Nothing, Outcome, Preview, TerminalSize,
    VmInfo, routes,
};
use rewarm_leases::InUse;

use crate::access::Call;
use crate::command::{self, Visit, listening, port, whole};
use crate::http::Api;
use crate::http::stream::Peer;
use crate::{Error, Result, preview};

/// The terminal is xterm.js, or another that knows UTF-8 and 24-bit colours.
const SHELL: &str = r#"export TERM=xterm-256color COLORTERM=truecolor LANG="${LANG:-C.UTF-8}"
command -v bash >/dev/null && exec bash; exec sh"#;
const EDITOR_PORT: u16 = 49_984;
const EDITOR_PATIENCE: Duration = Duration::from_mins(3);

pub(super) fn add(api: &mut Api) {
    api.get(routes::GET_CHANGED_FILES, changed_files);
    api.stream(routes::TERMINAL, terminal);
    api.get(routes::GET_SESSION_PORTS, ports);
    api.post(routes::PREVIEW_SESSION, link);
    api.post(routes::OPEN_EDITOR, editor);
}

async fn changed_files(call: Call, _: Nothing) -> Result<ChangedFiles> {
    let environment = call.environment_for(Caller::default()).await?;
    Ok(call.sessions.changed_files(call.session()?, environment).await?)
}

async fn workspace(call: &Call) -> Result<(VmInfo, InUse)> {
    let session = call.sessions.show(call.session()?).await?;
    call.require_agent(&session).await?;
    let vm = session.vm.ok_or_else(|| Error::new(Code::WrongState, format!("{} has no VM", session.id)))?;
    Ok(call.runtime.use_vm(vm).await?)
}

fn script(text: &str) -> Command {
    Command { argv: ["sh", "-c", text].map(str::to_owned).into(), ..Command::default() }
}

async fn run(
    call: &Call,
    (vm, workspace): &(VmInfo, InUse),
    command: Command,
    peer: Peer,
) -> Result<Outcome> {
    let visit =
        Visit { vm: vm.clone(), workspace, requested: Instant::now(), stopping: &call.stopping, tests: None };
    command::run(visit, None, command, peer).await
}

async fn terminal(call: Call, size: TerminalSize, peer: Peer) -> Result<Outcome> {
    let held = workspace(&call).await?;
    let shell = run(&call, &held, Command { terminal: Some(size), ..script(SHELL) }, peer);
    // Whoever loses the session loses its shell.
    let lost = async {
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            call.require_session(call.session()?, true).await?;
        }
    };
    tokio::select! {
        ended = shell => ended,
        ended = lost => ended,
    }
}

async fn ports(call: Call, _: Nothing) -> Result<Listening> {
    let mut ports = listening::ports(workspace(&call).await?.1, &call.who.ended).await?;
    ports.retain(|port| *port != EDITOR_PORT);
    Ok(Listening { ports })
}

async fn link(call: Call, request: NewPreview) -> Result<Preview> {
    preview::link(&call, workspace(&call).await?.0.id, request).await
}

async fn editor(call: Call, _: Nothing) -> Result<Preview> {
    let held = workspace(&call).await?;
    let link = preview::link(&call, held.0.id, NewPreview { port: EDITOR_PORT, ttl: None }).await?;
    let is_up = async || {
        Ok::<_, Error>(
            port::open(workspace(&call).await?.1, EDITOR_PORT, call.who.ended.clone()).await.is_ok(),
        )
    };
    let start = async {
        if is_up().await? {
            return Ok(());
        }
        if whole::run(String::new(), |peer| run(&call, &held, script("command -v code-server"), peer))
            .await?
            .outcome
            .status
            != 0
        {
            return Err(Error::new(
                Code::NotFound,
                "this image has no `code-server`; install it in the recipe's `setup`",
            ));
        }
        // The preview's grant is what lets people in.
        let options = "--auth none --disable-telemetry --disable-update-check --disable-workspace-trust";
        let line = format!("unset PORT; exec code-server {options} --bind-addr 127.0.0.1:{EDITOR_PORT} .");
        command::start_detached(&held.1, script(&line)).await?;
        while !is_up().await? {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    };
    let late = |_| Error::new(Code::Timeout, "`code-server` did not listen within 3 minutes");
    call.attend(async { tokio::time::timeout(EDITOR_PATIENCE, start).await.map_err(late)? })
        .await
        .map(|()| link)
}
