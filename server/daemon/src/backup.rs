//! Backups of a single host, and the copy of its database that the daemon keeps unasked.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rewarm_api::{BackupInfo, Code, NewBackup, VmState};
use rewarm_fleet::Standing;
use rewarm_images::Reporter;
use rewarm_machine::{Host, Programs, blocking};
use rewarm_records::DatabaseFiles;

use crate::access::Call;
use crate::http::metered;
use crate::http::stream::Peer;
use crate::{Error, Result, State, daemon};

/// The least time between two copies, which is also how soon a lost database is noticed.
const COPY_INTERVAL: Duration = Duration::from_secs(10);
/// Copies take at most this small a part of the time, so a large database is copied less often.
const COPY_SHARE: u32 = 500;

fn of_a_member() -> Error {
    Error::new(
        Code::WrongState,
        "a fleet's records are in PostgreSQL and its blocks in the bucket; back those up, with `pg_dump`",
    )
}

pub(crate) async fn back_up(call: Call, NewBackup { folder }: NewBackup, peer: Peer) -> Result<BackupInfo> {
    if call.peering.is_some() {
        return Err(of_a_member());
    }
    let storage = Arc::clone(&call.storage);
    let backup = blocking(move || storage.open_backup(&folder)).await?;
    call.runtime.store_running(&peer.report).await?;
    let vms = call.runtime.list_here().into_iter();
    let stopped: Vec<_> = vms.filter(|vm| vm.state == VmState::Stopped).map(|vm| vm.id).collect();
    let storage = Arc::clone(&call.storage);
    metered::run(&peer.sender, "Copying".to_owned(), move |meter| storage.back_up(backup, &stopped, meter))
        .await
}

/// Restores `data_dir`, which no daemon may be using, from the backup in `folder` or else from the daemon's own copy.
pub async fn restore(
    data_dir: &Path,
    folder: Option<&Path>,
    programs: Programs,
    report: &Reporter,
) -> Result<BackupInfo> {
    let busy =
        || Error::new(Code::Busy, "a daemon is using the data directory; end it with `rewarm shutdown`");
    let _lock = daemon::take(data_dir)?.ok_or_else(busy)?;
    if Standing::of(data_dir)? != Standing::Single {
        return Err(of_a_member());
    }
    let open_host = || Host::open(data_dir, programs);
    Ok(rewarm_storage::restore(data_dir, folder, open_host, |note| report.note(note)).await?)
}

/// Keeps the copy up to date, and stops the daemon if its database is lost. A fleet has no copy, so there it returns at once.
pub(crate) async fn keep_copy(state: &State) {
    let mut due = Instant::now();
    while state.peering.is_none() {
        tokio::time::sleep(COPY_INTERVAL).await;
        if let Err(error) = state.records.check_in_place().await {
            // All that it would write from now on would be lost. It still has the file open, and copies it as it exits.
            tracing::error!("{error}");
            return state.stopping.cancel();
        } else if Instant::now() >= due {
            let started = Instant::now();
            copy_if_changed(state).await;
            due = Instant::now() + started.elapsed() * COPY_SHARE;
        }
    }
}

pub(crate) async fn copy_if_changed(state: &State) {
    if state.peering.is_none()
        && let Err(error) = copy(state).await
    {
        tracing::warn!("cannot keep a copy of the database: {error}");
    }
}

async fn copy(state: &State) -> Result<()> {
    let started = SystemTime::now();
    let copy = DatabaseFiles::kept_copy(&state.options.data_dir);
    let files = DatabaseFiles::of(&state.options.data_dir);
    let earlier = copy.clone();
    if blocking(move || is_worth_copying(&files, &earlier)).await? {
        state.records.copy_to(&copy).await?;
        // A write during the copy then counts as after it.
        _ = blocking(move || File::open(copy)?.set_modified(started - Duration::from_secs(1))).await;
    }
    Ok(())
}

fn is_worth_copying(files: &DatabaseFiles, copy: &Path) -> Result<bool> {
    let copied = copy.metadata().and_then(|copy| copy.modified()).ok();
    let Ok(room) = nix::sys::statvfs::statvfs(&copy.with_file_name("")) else { return Ok(false) };
    if files.modified().is_some_and(|modified| Some(modified) < copied) {
        return Ok(false);
    }
    let needed_bytes = 2 * files.path().metadata().map_or(0, |file| file.len());
    if room.blocks_available().saturating_mul(room.fragment_size()) < needed_bytes {
        return Err(Error::new(Code::NoSpace, "the disk has too little room for one"));
    }
    Ok(true)
}
