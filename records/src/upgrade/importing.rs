//! Making rows of what the first release kept as files, and in a fleet's tables `records` and `vms`.
//!
//! Each record keeps its text. One that cannot be read stays that way, and so still keeps its data from collection.
//! These statements are for the tables as migration 0007 leaves them.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rewarm_types::session::{MemoryInfo, Scope, SessionInfo, plain_markdown};
use rewarm_types::{Name, ProposalId, SnapshotId, VmId};
use sqlx::AnyConnection;

use super::files::Files;
use crate::formats::VERSION;
use crate::sql::sql;
use crate::{Records, Result, SnapshotRecord, Terms, VmRecord, chart_key, versioned};

/// How many sessions are read at once.
const BATCH_ROWS: i64 = 1000;

pub(super) async fn import_fleet(database: &mut AnyConnection) -> Result<()> {
    let mut files: Files =
        sql!("SELECT path, body FROM records WHERE body IS NOT NULL").all(&mut *database).await?;
    let vms: Vec<(String, String)> = sql!("SELECT id, record FROM vms").all(&mut *database).await?;
    files.extend(vms.into_iter().map(|(id, record)| (format!("vms/{id}/vm.json"), record.into_bytes())));
    import(database, files).await?;
    let places = sql!(
        "UPDATE leased_vms SET unit = vms.unit, is_stopped = vms.is_stopped::INT, stored_ms = uploaded_ms
         FROM vms WHERE vms.id = leased_vms.id"
    );
    places.run(database).await.map(drop)
}

pub(super) async fn import(database: &mut AnyConnection, files: Files) -> Result<()> {
    index_sessions(database).await?;
    let mut revision = 0_i64;
    for (path, bytes) in files {
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let statement = match path.strip_suffix(".json").unwrap_or(&path).split('/').collect::<Vec<_>>()[..] {
            [table @ ("names" | "upkeep"), name] if path.ends_with(".json") => {
                let Ok(name) = name.parse::<Name>() else { continue };
                revision += 1;
                sql!(
                    format!("INSERT INTO {table} (name, record, revision) VALUES ($1, $2, $3)"),
                    name,
                    text,
                    revision
                )
            }
            ["snapshots", id] if path.ends_with(".json") => {
                let Ok(id) = id.parse::<SnapshotId>() else { continue };
                let record = versioned::decode::<SnapshotRecord>(VERSION, &bytes).ok();
                let created = record.as_ref().map_or(SystemTime::UNIX_EPOCH, |record| record.created);
                let vm = record.map(|record| record.vm);
                sql!(
                    "INSERT INTO snapshots (id, record, created_ms, vm) VALUES ($1, $2, $3, $4)",
                    id,
                    text,
                    created,
                    vm
                )
            }
            ["vms", id, "vm"] => {
                let Ok(id) = id.parse::<VmId>() else { continue };
                let record = versioned::decode::<VmRecord>(VERSION, &bytes).ok();
                let record = record.as_ref();
                // The next migration brings its own terms, if it has any.
                let lease = Terms::default().starting_at(SystemTime::now());
                sql!(
                    "INSERT INTO leased_vms
                         (id, record, created_ms, image, generation, paused_ms, origin_key, deadline_ms, ttl_ms, is_stopped, unit)
                     VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 0, COALESCE((SELECT MIN(COALESCE(root, id)) FROM sessions WHERE vm = $1), $1))",
                    id,
                    text,
                    record.map_or(SystemTime::UNIX_EPOCH, |record| record.created),
                    record.map(|record| &record.lineage.image.name),
                    record.and_then(|record| record.lineage.image.generation),
                    record.and_then(|record| record.paused),
                    record.map(|record| chart_key(&record.origin.parts())).unwrap_or_default(),
                    lease.deadline,
                    lease.terms.ttl,
                )
            }
            ["memories", ..] => {
                let file = &path["memories/".len()..];
                let folder = Path::new(file).parent().and_then(Path::to_str);
                sql!(
                    "INSERT INTO memories (file, folder, markdown) VALUES ($1, $2, $3)",
                    file,
                    folder,
                    plain_markdown(&bytes)
                )
            }
            ["logs", "images", image, file] => {
                let generation = file.strip_suffix(".log").and_then(|number| number.parse::<i64>().ok());
                sql!(
                    "INSERT INTO build_logs (image, generation, log) VALUES ($1, $2, $3)",
                    image,
                    generation.unwrap_or(0),
                    bytes
                )
            }
            _ => continue,
        };
        statement.run(&mut *database).await?;
    }
    sql!("UPDATE revisions SET latest = $1", revision).run(database).await.map(drop)
}

/// Fills in the columns that sessions are found by, from their summaries.
async fn index_sessions(database: &mut AnyConnection) -> Result<()> {
    loop {
        let batch =
            sql!("SELECT id, summary FROM sessions WHERE indexed_ms <> updated_ms LIMIT $1", BATCH_ROWS);
        let batch: Vec<(String, String)> = batch.all(&mut *database).await?;
        if batch.is_empty() {
            return Ok(());
        }
        for (id, summary) in batch {
            // A session whose summary is damaged is still listed, from its log.
            let info = serde_json::from_str::<SessionInfo>(&summary).ok();
            let info = info.as_ref();
            // That release gave the time of the first event as `created`, for forks too.
            sql!(
                "UPDATE sessions SET started_ms = COALESCE($2, updated_ms), first_event_ms = $2, repository = $3, vm = $4,
                     pushed_commit = $5, has_open_pull = $6, indexed_ms = updated_ms WHERE id = $1",
                id,
                info.map(|info| info.created),
                info.map(|info| &info.repository),
                info.and_then(|info| info.vm),
                info.and_then(|info| info.commit.as_ref()),
                info.is_some_and(SessionInfo::has_open_pull_request),
            )
            .run(&mut *database)
            .await?;
        }
    }
}

/// `path` is from the data directory.
pub(super) async fn propose_if_different(records: &Records, path: &str, bytes: &[u8]) -> Result<()> {
    let file = PathBuf::from(&path["memories/".len()..]);
    let text = Some(plain_markdown(bytes));
    let shared = records.memories_in(file.parent().unwrap_or(&file)).await?;
    let Some(scope) = Scope::of(&file) else { return Ok(()) };
    if shared.iter().any(|memory| memory.file == file && memory.text == text) {
        return Ok(());
    }
    // The same again after a kill, or from another host, is the same proposal.
    let digest = blake3::Hasher::new().update(path.as_bytes()).update(bytes).finalize();
    let id = ProposalId(digest.as_bytes()[..6].iter().fold(0, |id, byte| id << 8 | u64::from(*byte)));
    let reason = Some("it was on one host only, before the upgrade".to_owned());
    records
        .propose_memory(
            id,
            &MemoryInfo { id: Some(id), scope, file, text, reason, session: None, decision: None },
        )
        .await
}
