//! The routes for memories.
//!
//! A member sees the memories that their sessions get, and changes only their own. The others steer other people's
//! sessions, so those are for an admin to change. A proposal is seen only by those who may decide on it, since it may come
//! from a private session.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rewarm_api::{
    Approval, Code, MemoryFolder, MemoryInfo, MemoryListing, Nothing, Page, Paging, ProposalId, Scope,
    SetMemory, User, routes,
};
use rewarm_records::{Order, Position};
use rewarm_sessions::Right;

use crate::access::Call;
use crate::access::rules::Use;
use crate::http::{Api, Paged};
use crate::{Error, Result};

/// How long a decision is listed.
const LISTED_FOR: Duration = Duration::from_hours(24);
/// What a member may write in their folder.
const MAX_MEMBERS_MEMORIES: usize = 100;
const MAX_MEMBERS_MEMORY_BYTES: usize = 64 << 10;

pub(super) fn add(api: &mut Api) {
    api.get(routes::LIST_MEMORIES, list);
    api.get(routes::LIST_MEMORY_FOLDERS, list_folders);
    api.post(routes::SET_MEMORY, set);
    api.post(routes::APPROVE_MEMORY, approve);
    api.post(routes::REJECT_MEMORY, reject);
    api.post(routes::UNDO_DECISION, undo);
}

fn own_folder(call: &Call) -> PathBuf {
    Path::new(Scope::User.name()).join(call.who.name().to_string())
}

fn may_change(call: &Call, folder: Option<&Path>) -> Result<bool> {
    Ok(call.who.is_admin || call.may(Use::ChangeMemory { is_own: folder == Some(&own_folder(call)) })?)
}

/// Everyone's, the caller's own, and that of each repository on which they may start a session.
async fn folders(call: &Call) -> Result<Vec<MemoryFolder>> {
    let describe = |folder: PathBuf, scope, repository| {
        Ok::<_, Error>(MemoryFolder { writable: may_change(call, Some(&folder))?, folder, scope, repository })
    };
    let mut folders = vec![
        describe(Scope::Everyone.name().into(), Scope::Everyone, None)?,
        describe(own_folder(call), Scope::User, None)?,
    ];
    for image in call.runtime.images().list() {
        let folder = Scope::Repository.folder(&User::admin(), &image.source);
        if !folders.iter().any(|known| known.folder == folder)
            && call.has_right(&image.source, Right::Write).await
        {
            folders.push(describe(folder, Scope::Repository, Some(image.source.to_string()))?);
        }
    }
    Ok(folders)
}

async fn list_folders(call: Call, paging: Paging) -> Result<Page<MemoryFolder>> {
    paging.page(folders(&call).await?, |each| each.folder.display().to_string())
}

async fn list(
    call: Call,
    MemoryListing { limit, cursor, decided }: MemoryListing,
) -> Result<Page<MemoryInfo>> {
    let paging = Paging { limit, cursor };
    let listing = paging.listing(None, Order::OldestFirst)?;
    let decided_since = decided.then(|| SystemTime::now() - LISTED_FOR);
    if call.who.is_admin {
        return paging.page_of(call.records.memories(&listing, decided_since).await?);
    }
    let mut rows = Vec::new();
    for (position, proposal) in call.records.proposals(decided_since).await? {
        if may_change(&call, proposal.file.parent())? {
            rows.push((position, proposal));
        }
    }
    for MemoryFolder { folder, .. } in folders(&call).await? {
        for memory in call.records.memories_in(&folder).await? {
            rows.push((Position::new(SystemTime::UNIX_EPOCH, memory.file.display()), memory));
        }
    }
    rows.retain(|(position, _)| listing.after.as_ref().is_none_or(|after| position > after));
    rows.sort_by(|(left, _), (right, _)| left.cmp(right));
    paging.page_of(rows)
}

async fn set(call: Call, SetMemory { file, text, seen }: SetMemory) -> Result<()> {
    if !may_change(&call, file.parent())? {
        call.who.require_admin(&format!("change a memory outside {}", own_folder(&call).display()))?;
    }
    if let Some(text) = text.as_ref().filter(|_| !call.who.is_admin) {
        require_room(&call, &file, text).await?;
    }
    call.sessions.set_memory(&file, text.as_deref(), seen.as_ref()).await?;
    call.objects.add(file.display().to_string());
    Ok(())
}

async fn require_room(call: &Call, file: &Path, text: &str) -> Result<()> {
    if text.len() > MAX_MEMBERS_MEMORY_BYTES {
        return Err(Error::new(Code::TooLarge, "the memory is longer than 64 KiB, the limit for a member"));
    }
    let own = call.records.memories_in(&own_folder(call)).await?;
    if own.len() >= MAX_MEMBERS_MEMORIES && !own.iter().any(|memory| memory.file == file) {
        let message = format!("a member may have {MAX_MEMBERS_MEMORIES} memories; delete one first");
        return Err(Error::new(Code::BadRequest, message));
    }
    Ok(())
}

/// The proposal that the path names. One that the caller may not decide on is answered like one that does not exist.
async fn proposal(call: &Call) -> Result<(ProposalId, MemoryInfo)> {
    let id = call.path_part("proposal").parse().map_err(|error| Error::new(Code::NotFound, error))?;
    match call.records.proposal(id).await? {
        Some(proposal) if may_change(call, proposal.file.parent())? => Ok((id, proposal)),
        _ => Err(Error::new(Code::NotFound, format!("there is no proposal `{id}`"))),
    }
}

/// The answer to a decision, which was not `made` if another came first.
async fn decided(call: &Call, is_made: bool) -> Result<MemoryInfo> {
    let (id, proposal) = proposal(call).await?;
    if is_made {
        return Ok(proposal);
    }
    let verb =
        if proposal.decision.is_some_and(|decision| decision.approved) { "approved" } else { "rejected" };
    Err(Error::new(
        Code::NotFound,
        format!("there is no proposal `{id}` that waits: it has been {verb} already"),
    ))
}

async fn approve(call: Call, Approval { seen }: Approval) -> Result<MemoryInfo> {
    let (id, _) = proposal(&call).await?;
    decided(&call, call.records.approve_proposal(id, seen).await?).await
}

async fn reject(call: Call, _: Nothing) -> Result<MemoryInfo> {
    let (id, _) = proposal(&call).await?;
    decided(&call, call.records.reject_proposal(id).await?).await
}

async fn undo(call: Call, _: Nothing) -> Result<MemoryInfo> {
    let (id, proposal) = proposal(&call).await?;
    if !call.records.undo_decision(id).await? {
        return Err(Error::new(Code::WrongState, format!("{id} still waits for a decision")));
    }
    Ok(MemoryInfo { decision: None, ..proposal })
}
