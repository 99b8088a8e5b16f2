//! Bringing a database up to date. An upgrade is one transaction, so a kill at any step leaves all as it was.

mod files;
mod importing;

use std::path::Path;

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, AnyPool, SqlSafeStr};

pub(crate) use self::files::{block_earlier_release, has_files, is_of_files, retire_files};
use crate::database::has_data;
use crate::sql::sql;
use crate::{Error, Result};

/// Never change a migration that is released: add the next.
const SHARED: Series = Series {
    table: "_sqlx_migrations",
    statements: &[
        include_str!("../../migrations/0001_start.sql"),
        include_str!("../../migrations/0002_access.sql"),
        include_str!("../../migrations/0003_clients.sql"),
        include_str!("../../migrations/0004_roots.sql"),
        include_str!("../../migrations/0005_retired_secrets.sql"),
        include_str!("../../migrations/0006_session_index.sql"),
        include_str!("../../migrations/0007_records.sql"),
        include_str!("../../migrations/0008_owners.sql"),
        include_str!("../../migrations/0009_templates.sql"),
    ],
};

const FLEET: Series = Series {
    table: "_fleet_migrations",
    statements: &[
        include_str!("../../migrations/fleet/0001_fleet.sql"),
        include_str!("../../migrations/fleet/0002_feed.sql"),
    ],
};

/// The records that an earlier release kept elsewhere are imported right after this shared migration.
const IMPORT_AFTER: usize = 7;

/// Hosts that start together upgrade one after the other, under the advisory lock with this number.
const UPGRADE_LOCK: i64 = 0x7265_7761_726d;

/// Migrations, as versions from 1 on.
struct Series {
    /// Where the applied ones are noted.
    table: &'static str,
    statements: &'static [&'static str],
}

impl Series {
    /// Applies those up to `version`, or all.
    async fn apply(&self, database: &mut AnyConnection, version: Option<usize>) -> Result<()> {
        let migration = |(version, text): (i64, &&'static str)| {
            Migration::new(version, "".into(), MigrationType::Simple, (*text).into_sql_str(), false)
        };
        let wanted = &self.statements[..version.unwrap_or(self.statements.len())];
        let mut migrator = Migrator::with_migrations((1..).zip(wanted).map(migration).collect());
        migrator.dangerous_set_table_name(self.table);
        migrator.set_ignore_missing(version.is_some()).set_locking(false);
        migrator.run(database).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => Error::NewerDatabase,
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
            error => sqlx::Error::from(error).into(),
        })
    }
}

/// Applies the shared migrations up to the import, and returns whether that is still to be done.
async fn prepare_import(database: &mut AnyConnection) -> Result<bool> {
    SHARED.apply(database, Some(IMPORT_AFTER)).await?;
    Ok(sql!("SELECT MAX(version) FROM _sqlx_migrations").one::<usize>(database).await? == IMPORT_AFTER)
}

/// `data_dir` is where an earlier release's files may be.
pub(crate) async fn sqlite(pool: &AnyPool, data_dir: Option<&Path>) -> Result<()> {
    let mut transaction = pool.begin().await?;
    if prepare_import(&mut transaction).await? {
        if data_dir.is_some_and(|dir| has_data(dir) && !is_of_files(dir)) {
            return Err(Error::DamagedDatabase("it is from before the data directory's upgrade".to_owned()));
        }
        let files = data_dir.map(files::read_all).transpose()?.unwrap_or_default();
        importing::import(&mut transaction, files).await?;
    }
    SHARED.apply(&mut transaction, None).await?;
    Ok(transaction.commit().await?)
}

pub(crate) async fn postgres(pool: &AnyPool) -> Result<()> {
    let mut transaction = pool.begin().await?;
    sql!("SELECT 1 FROM pg_advisory_xact_lock($1)", UPGRADE_LOCK).run(&mut *transaction).await?;
    FLEET.apply(&mut transaction, Some(1)).await?;
    if sql!("SELECT MAX(version) FROM _fleet_migrations").one::<i64>(&mut *transaction).await? == 1 {
        refuse_beside_earlier_hosts(&mut transaction).await?;
    }
    if prepare_import(&mut transaction).await? {
        importing::import_fleet(&mut transaction).await?;
    }
    SHARED.apply(&mut transaction, None).await?;
    FLEET.apply(&mut transaction, None).await?;
    Ok(transaction.commit().await?)
}

/// A daemon of an earlier release would go on writing to the tables that are about to be replaced.
async fn refuse_beside_earlier_hosts(database: &mut AnyConnection) -> Result<()> {
    let live = sql!(
        "SELECT COALESCE(report->>'name' || ' (' || id || ')', id) FROM hosts
         WHERE seen_ms + timeout_ms > now_ms() AND report->>'duty' IS DISTINCT FROM 'stopped' ORDER BY 1"
    );
    let live: Vec<String> = live.all(&mut *database).await?;
    if !live.is_empty() {
        return Err(Error::EarlierHosts(live.join(", ")));
    }
    // One that is only cut off must not write between the import and the commit.
    sql!("LOCK TABLE records, vms").run(database).await.map(drop)
}

impl crate::Records {
    /// Moves away the copies of the fleet's records that an earlier release kept in a member's data directory. A memory
    /// among them that was written by hand on this host alone becomes a proposal, for a person to approve.
    pub async fn retire_copies(&self, data_dir: &Path) -> Result<()> {
        for (file, bytes) in files::read_memories(data_dir)? {
            importing::propose_if_different(self, &file, &bytes).await?;
        }
        retire_files(data_dir)
    }
}

#[cfg(test)]
mod tests {
    use sqlx::Connection;

    use super::*;
    use crate::Records;

    #[tokio::test]
    async fn a_sandboxs_snapshot_from_before_templates_keeps_its_name_and_its_variables() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("earlier.sqlite");
        sqlx::any::install_default_drivers();
        let mut earlier =
            AnyConnection::connect(&format!("sqlite://{}?mode=rwc", file.display())).await.unwrap();
        SHARED.apply(&mut earlier, Some(8)).await.unwrap();
        for text in [
            "INSERT INTO snapshots (id, record, created_ms, vm) VALUES ('snap000000000001', '', 0, '')",
            r#"INSERT INTO e2b_snapshots VALUES ('snap000000000001', 'ann', 'saved', '{"A": "b"}')"#,
        ] {
            sql!(text).run(&mut earlier).await.unwrap();
        }
        earlier.close().await.unwrap();

        let records = Records::of_copy(&file).await.unwrap();
        let (id, kept) = records.sandbox_snapshot("saved", "ann").await.unwrap().unwrap();
        assert_eq!((id.0, &*kept.variables["A"], kept.user, kept.workdir), (1, "b", None, None));
        assert!(records.template_builds::<()>(None).await.unwrap().is_empty());
    }
}
