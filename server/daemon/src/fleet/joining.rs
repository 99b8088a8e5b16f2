//! Moving a single host's data into a fleet. It can be run again after a failure, and changes nothing that the
//! single host needs until all is there.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::TryStreamExt;
use rewarm_fleet::{Claim, Fleet, SavedVm, Standing};
use rewarm_images::Reporter;
use rewarm_leases::{Database, unix_ms};
use rewarm_records::{Catalog, Record, VmRecord};
use sqlx::any::AnyRow;
use sqlx::{AnyPool, AssertSqlSafe, Column, Row, ValueRef};
use tokio_util::task::AbortOnDropHandle;

use super::entering;
use crate::api::{Context, Joined, SessionInfo, VmId};
use crate::config::Config;
use crate::{Code, Failure, daemon};

/// Fails if [`join`] would refuse this host's settings.
pub fn check_join(data_dir: &Path, context: &Context) -> Result<(), Failure> {
    settings(data_dir, context).map(drop)
}

fn settings(data_dir: &Path, context: &Context) -> Result<Config, Failure> {
    if Standing::of(data_dir)? == Standing::Member {
        return Err(Failure::new(Code::WrongState, "this host is a member already"));
    }
    let config = Config::load(data_dir, context.config.as_deref())?;
    entering::bucket(context, &config).map(|_| config)
}

/// Makes `data_dir`, which no daemon may be using, that of a member of the fleet that its settings name.
pub async fn join(data_dir: &Path, context: &Context, report: &Reporter) -> Result<Joined, Failure> {
    let _lock = daemon::take(data_dir)?
        .ok_or_else(|| Failure::new(Code::Busy, "a daemon is using the data directory"))?;
    let config = settings(data_dir, context)?;
    let (own, database) = (Catalog::open(data_dir)?, Database::new(data_dir, None));
    let fleet = entering::enter(data_dir, context, &config).await?;
    let alive = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&fleet).keep_alive()));
    let shared = Catalog::open_in(data_dir, Some(Arc::clone(&fleet)))?;
    let mut joined = Joined { host: fleet.host().to_owned(), ..Joined::default() };

    let records = own.records()?;
    for record in &records {
        require_free(&fleet, record).await?;
    }
    for record in records {
        report.step(format!("Sending {}", record.name()));
        // The catalog's own lock would replace the file here with the fleet's.
        let _claim = fleet.wait_for(&record.name().unit(), || {}).await?;
        if require_free(&fleet, &record).await? {
            shared.adopt(&record)?;
        }
        joined.names += 1;
    }
    report.step("Sending snapshots and VMs");
    for (_, record) in own.snapshots()? {
        shared.publish_snapshot(&record?)?;
        joined.snapshots += 1;
    }
    let _kept = send_vms(&fleet, data_dir, &database, &mut joined).await?;
    send_files(&fleet, data_dir).await?;
    if database.exists() {
        report.step("Copying the database");
        (joined.rows, joined.rows_kept) = copy_tables(database.pool().await?, fleet.link().pool()?).await?;
    }
    entering::finish(&fleet, data_dir).await?;
    drop(alive);
    // What is left of these is only litter.
    _ = fleet.release_dropped().await;
    own.snapshots()?.into_iter().for_each(|(id, _)| _ = own.remove_snapshot(id));
    Ok(joined)
}

/// Returns false if the fleet has this very record.
async fn require_free(fleet: &Fleet, record: &Record) -> Result<bool, Failure> {
    let name = record.name();
    match fleet.read(&format!("names/{name}.json")).await?.map(|body| Record::decode(&body)) {
        None => Ok(true),
        Some(Ok(theirs)) if theirs.to_json() == record.to_json() => Ok(false),
        Some(_) => Err(Failure::new(
            Code::NameTaken,
            format!("the fleet has another `{name}`; remove it there or here, and join again"),
        )),
    }
}

/// Returns the claims on those that are not paused, which only this host can go on with.
async fn send_vms(
    fleet: &Arc<Fleet>,
    data_dir: &Path,
    database: &Database,
    joined: &mut Joined,
) -> Result<Vec<Claim>, Failure> {
    let (mut sessions, mut kept) = (HashMap::new(), Vec::new());
    if database.exists() {
        let rows: Vec<(String, String)> = sqlx::query_as("SELECT COALESCE(root, id), summary FROM sessions")
            .fetch_all(database.pool().await?)
            .await?;
        let of_vm = |(unit, summary): (String, String)| {
            Some((serde_json::from_str::<SessionInfo>(&summary).ok()?.vm?, unit))
        };
        sessions.extend(rows.into_iter().filter_map(of_vm));
    }
    for directory in entries(&data_dir.join("vms"))? {
        let id = directory.file_name().and_then(|name| name.to_str()?.parse::<VmId>().ok());
        let Some((id, record)) = id.zip(VmRecord::read(&directory)?) else { continue };
        let (name, paused_ms) = (id.to_string(), record.paused.map(unix_ms));
        joined.vms += 1;
        if paused_ms.is_some() && fleet.vm(&name).await?.is_some() {
            continue;
        }
        let claim = fleet.claim(sessions.get(&id).unwrap_or(&name)).await?;
        let saved = SavedVm {
            record: record.encode(),
            parts: record.origin.parts(),
            paused_ms,
            is_stopped: paused_ms.is_none(),
        };
        fleet.save_vm(&name, &claim, saved).await?;
        kept.extend(paused_ms.is_none().then_some(claim));
    }
    Ok(kept)
}

/// Where the fleet has a file of the same path, that one stays.
async fn send_files(fleet: &Arc<Fleet>, data_dir: &Path) -> Result<(), Failure> {
    for (folder, is_mirrored) in [("upkeep", true), ("memories", true), ("logs/images", false)] {
        let mut paths = entries(&data_dir.join(folder))?;
        while let Some(path) = paths.pop() {
            let relative = path.strip_prefix(data_dir).ok().and_then(Path::to_str);
            let Some(relative) = relative.filter(|relative| !relative.contains("/.")) else { continue };
            if path.is_dir() {
                paths.extend(entries(&path)?);
                continue;
            }
            let body = fs::read(&path).map_err(rewarm_machine::Error::file(&path))?;
            if is_mirrored {
                fleet.change(relative, (&[], None), |theirs| Ok::<_, Failure>(theirs.or(Some(body)))).await?;
            } else {
                fleet.write(relative, &body, &[]).await?;
            }
        }
    }
    Ok(())
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    match fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        listed => Ok(listed.map_err(rewarm_machine::Error::file(folder))?),
    }
}

/// All or none. Returns how many rows were added, and how many the fleet had already.
async fn copy_tables(from: &AnyPool, to: &AnyPool) -> Result<(u64, u64), Failure> {
    // In the order of their making, each follows those that it refers to.
    let query =
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> '_sqlx_migrations' ORDER BY rowid";
    let tables: Vec<String> = sqlx::query_scalar(query).fetch_all(from).await?;
    let (mut transaction, mut added, mut seen) = (to.begin().await?, 0, 0);
    for table in tables {
        let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(from);
        while let Some(row) = rows.try_next().await? {
            added += insertion(&table, &row)?.execute(&mut *transaction).await?.rows_affected();
            seen += 1;
        }
    }
    transaction.commit().await?;
    Ok((added, seen - added))
}

fn insertion(
    table: &str,
    row: &AnyRow,
) -> sqlx::Result<sqlx::query::Query<'static, sqlx::Any, sqlx::any::AnyArguments>> {
    // A null has no type to bind it by, so its column is left out.
    let is_filled = |index: usize| row.try_get_raw(index).is_ok_and(|value| !value.is_null());
    let columns: Vec<_> = row.columns().iter().filter(|column| is_filled(column.ordinal())).collect();
    let names: Vec<_> = columns.iter().map(|column| column.name()).collect();
    let places: Vec<_> = (1..=names.len()).map(|number| format!("${number}")).collect();
    let statement = format!(
        "INSERT INTO {table} ({}) VALUES ({}) ON CONFLICT DO NOTHING",
        names.join(", "),
        places.join(", ")
    );
    columns.iter().try_fold(sqlx::query(AssertSqlSafe(statement)), |query, column| {
        let index = column.ordinal();
        Ok(match (row.try_get::<i64, _>(index), row.try_get::<String, _>(index)) {
            (Ok(number), _) => query.bind(number),
            (_, Ok(text)) => query.bind(text),
            _ => query.bind(row.try_get::<Vec<u8>, _>(index)?),
        })
    })
}
