//! `rewarm memory ...`.

use std::io::{Read, stdin};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, bail, ensure};
use rewarm_api::{
    Approval, Code, Failure, MemoryInfo, Nothing, ProposalId, Scope, SeenMemory, SetMemory, User, routes,
};

use crate::arguments::{MemoryCommand, MemoryFile};
use crate::context;
use crate::daemon::Connection;
use crate::output::{Printer, printable};

/// More than the daemon takes, so that it is the daemon that names the limit.
const MAX_INPUT_BYTES: u64 = 2 << 20;

pub(super) async fn dispatch(
    connection: &Connection,
    printer: Printer,
    command: MemoryCommand,
) -> Result<u8> {
    match command {
        MemoryCommand::List => {
            let memories = connection.list(&routes::LIST_MEMORIES).await?;
            printer.print(&memories, |memories| memories.iter().map(describe).collect())?;
        }
        MemoryCommand::Show(file) => {
            let file = path_of(connection, file)?;
            let missing = || Failure::new(Code::NotFound, format!("there is no memory {}", file.display()));
            let memory = find(connection, &file).await?.ok_or_else(missing)?;
            printer.print(&memory, |memory| printable(memory.text.as_deref().unwrap_or_default()))?;
        }
        MemoryCommand::Edit(file) => {
            edit(connection, path_of(connection, file)?).await?;
            printer.print(&(), |()| String::new())?;
        }
        MemoryCommand::Write(file) => {
            let file = path_of(connection, file)?;
            let mut bytes = Vec::new();
            stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes).context("reading standard input")?;
            let text = context::text_of(bytes, "the memory")?;
            // That is what a pipe gives when its first command has failed.
            ensure!(!text.trim().is_empty(), "standard input is empty; `rewarm memory rm` removes a memory");
            let request = SetMemory { file, text: Some(text), seen: None };
            printer.print(&connection.post(&routes::SET_MEMORY, &request).await?, |()| String::new())?;
        }
        MemoryCommand::Rm(file) => {
            let request = SetMemory { file: path_of(connection, file)?, text: None, seen: None };
            printer.print(&connection.post(&routes::SET_MEMORY, &request).await?, |()| String::new())?;
        }
        MemoryCommand::Approve { ids } => {
            let approve =
                async |id| connection.post(&routes::APPROVE_MEMORY.at(id), &Approval::default()).await;
            printer.print(&for_each(&ids, approve).await?, |_| String::new())?
        }
        MemoryCommand::Reject { ids } => {
            let reject = async |id| connection.post(&routes::REJECT_MEMORY.at(id), &Nothing {}).await;
            printer.print(&for_each(&ids, reject).await?, |_| String::new())?
        }
        MemoryCommand::Undo { ids } => {
            let undo = async |id| connection.post(&routes::UNDO_DECISION.at(id), &Nothing {}).await;
            printer.print(&for_each(&ids, undo).await?, |_| String::new())?
        }
    }
    Ok(0)
}

fn path_of(connection: &Connection, MemoryFile { file, repository }: MemoryFile) -> Result<PathBuf> {
    let path = match repository {
        Some(repo) => {
            let request = context::repository(connection.is_remote, &repo, None)?;
            let source = request.ok_or_else(|| context::not_a_repository(&repo))?.source;
            Scope::Repository.folder(&User::admin(), &source).join(file)
        }
        None => file,
    };
    if Scope::of(&path).is_none() {
        let message = "name a memory as everyone/NAME.md, user/USER/NAME.md, or NAME.md with --repository";
        bail!(Failure::new(Code::BadRequest, message));
    }
    Ok(path)
}

async fn find(connection: &Connection, file: &Path) -> Result<Option<MemoryInfo>> {
    let memories = connection.list(&routes::LIST_MEMORIES).await?;
    Ok(memories.into_iter().find(|memory| memory.id.is_none() && memory.file == file))
}

/// Opens a memory in the user's editor. An edit that cannot be stored stays in its file, which the error names.
async fn edit(connection: &Connection, file: PathBuf) -> Result<()> {
    let seen = SeenMemory { text: find(connection, &file).await?.and_then(|memory| memory.text) };
    let before = seen.text.clone().unwrap_or_default();
    let draft = tempfile::Builder::new().prefix("rewarm-memory-").suffix(".md").tempfile()?.into_temp_path();
    std::fs::write(&draft, &before)?;

    let mut editors = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
    let editor = editors.find(|editor| !editor.is_empty()).unwrap_or_else(|| "vi".to_owned());
    // As in git, the variable is a command line, and may have options.
    let status = Command::new("sh").args(["-c", &format!(r#"{editor} "$0""#)]).arg(&draft).status()?;
    ensure!(status.success(), "`{editor}` ended with {status}, so nothing was stored");

    let store = async {
        let text = context::text_of(std::fs::read(&draft)?, "the memory")?;
        if text != before {
            connection
                .post(&routes::SET_MEMORY, &SetMemory { file, text: Some(text), seen: Some(seen) })
                .await?;
        }
        anyhow::Ok(())
    };
    match store.await {
        Ok(()) => Ok(()),
        Err(error) => Err(error.context(format!("your edit is kept in {}", draft.keep()?.display()))),
    }
}

async fn for_each(
    ids: &[String],
    decide: impl AsyncFn(ProposalId) -> Result<MemoryInfo>,
) -> Result<Vec<MemoryInfo>> {
    let mut decided = Vec::new();
    for id in ids {
        let id: ProposalId = id.parse().map_err(|error| Failure::new(Code::NotFound, error))?;
        decided.push(decide(id).await?);
    }
    Ok(decided)
}

/// A memory is shown by its path. A proposal is shown whole, since that is what gets approved.
fn describe(MemoryInfo { id, file, text, reason, session, .. }: &MemoryInfo) -> String {
    let Some(id) = id else { return printable(&format!("{}\n", file.display())) };
    let proposer = session.map_or_else(|| "a host's own file".to_owned(), |session| session.to_string());
    let verb = if text.is_some() { "save" } else { "remove" };
    let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let content: String =
        text.iter().flat_map(|text| text.lines()).map(|line| format!("    {line}\n")).collect();
    printable(&format!("\n{id}  {proposer} proposes to {verb} {}{reason}\n{content}", file.display()))
}
