//! Copying a single host's database: to a file, or into a fleet's.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use futures_util::TryStreamExt;
use rewarm_machine::blocking;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Column, Row, ValueRef};

use crate::sql::{Statement, sql};
use crate::{Error, Records, Result};

/// The tables that name nothing in the store, each after those that it refers to.
const PLAIN_TABLES: [&str; 30] = [
    "sessions",
    "session_words",
    "session_people",
    "events",
    "artifacts",
    "logins",
    "secrets",
    "retired_secrets",
    "credentials",
    "offered_models",
    "memories",
    "memory_proposals",
    "tokens",
    "browsers",
    "audit",
    "idempotent_results",
    "deliveries",
    "dropped_webhooks",
    "runs",
    "bookings",
    "milestones",
    "threads",
    "questions",
    "build_logs",
    "e2b_sandboxes",
    "e2b_snapshots",
    "e2b_builds",
    "e2b_build_logs",
    "e2b_tags",
    "e2b_cache",
];

/// What [`Records::copy_rows_to`] did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Copied {
    /// The rows that it added.
    pub added: u64,
    /// The rows that the other database had its own of, which stay as they are there.
    pub kept: u64,
}

impl Records {
    /// Writes a single host's database, as it is at one moment, to `file`. It replaces that file only once it is whole.
    pub async fn copy_to(&self, file: &Path) -> Result<()> {
        let partial = file.with_extension("partial");
        let name =
            partial.to_str().ok_or_else(|| Error::file(file)(io::ErrorKind::InvalidFilename.into()))?;
        _ = tokio::fs::remove_file(&partial).await;
        if let Err(error) = sql!("VACUUM INTO $1", name).run(self.pool()?).await {
            _ = tokio::fs::remove_file(&partial).await;
            return Err(error);
        }
        let target = file.to_owned();
        blocking(move || rename_durably(&partial, &target)).await.map_err(Error::file(file))
    }

    /// Whether it has no record of any kind.
    pub async fn is_empty(&self) -> Result<bool> {
        let tables = PLAIN_TABLES.iter().chain(&["names", "upkeep", "snapshots", "leased_vms"]);
        let selects: Vec<_> = tables.map(|table| format!("SELECT 1 FROM {table}")).collect();
        Ok(sql!(selects.join(" UNION ALL ") + " LIMIT 1").find::<i64>(self.pool()?).await?.is_none())
    }

    /// Adds to `fleet` all rows but those of names, snapshots and VMs, which it must have already. It copies all or none.
    pub async fn copy_rows_to(&self, fleet: &Records) -> Result<Copied> {
        let mut transaction = fleet.begin(None).await?;
        let mut copied = Copied::default();
        for table in PLAIN_TABLES {
            let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(self.pool()?);
            while let Some(row) = rows.try_next().await? {
                let added = insertion(table, &row)?.run(transaction.connection()).await?;
                copied.added += added;
                copied.kept += 1 - added;
            }
        }
        transaction.commit().await.map(|()| copied)
    }
}

/// Gives a database that is closed another name, once all of it is durable.
pub fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    File::open(from)?.sync_all()?;
    fs::rename(from, to)?;
    File::open(to.with_file_name("."))?.sync_all()
}

fn insertion(table: &str, row: &AnyRow) -> sqlx::Result<Statement> {
    // A null has no type to bind it by, so its column is left out.
    let is_filled = |index: usize| row.try_get_raw(index).is_ok_and(|value| !value.is_null());
    let columns: Vec<_> = row.columns().iter().filter(|column| is_filled(column.ordinal())).collect();
    let names: Vec<_> = columns.iter().map(|column| column.name()).collect();
    let places: Vec<_> = (1..=names.len()).map(|number| format!("${number}")).collect();
    let text = format!(
        "INSERT INTO {table} ({}) VALUES ({}) ON CONFLICT DO NOTHING",
        names.join(", "),
        places.join(", ")
    );
    columns.iter().try_fold(sql!(text), |statement, column| {
        let index = column.ordinal();
        Ok(match (row.try_get::<i64, _>(index), row.try_get::<String, _>(index)) {
            (Ok(number), _) => statement.with(&number),
            (_, Ok(text)) => statement.with(&text),
            _ => statement.with(&row.try_get::<Vec<u8>, _>(index)?),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn joining_a_fleet_leaves_no_table_behind() {
        let folder = tempfile::tempdir().unwrap();
        let records = Records::of_copy(&folder.path().join("new.sqlite")).await.unwrap();
        let tables = sql!("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name");
        let mut others: Vec<String> = tables.all(records.pool().unwrap()).await.unwrap();
        others.retain(|table| !PLAIN_TABLES.contains(&&**table));
        assert_eq!(others, ["_sqlx_migrations", "leased_vms", "names", "revisions", "snapshots", "upkeep"]);
    }
}
