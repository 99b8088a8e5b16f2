//! Bringing a database up to date. An upgrade is one transaction, so a kill at any step leaves all as it was.

mod booking;
mod files;
mod importing;

use std::path::Path;

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, AnyPool, SqlSafeStr};

pub(crate) use self::files::{block_earlier_release, has_files, is_of_files, retire_files};
use crate::database::has_data;
use crate::sql::sql;
use crate::tables::index_sessions;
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
        include_str!("../../migrations/0010_session_search.sql"),
        include_str!("../../migrations/0011_ledger.sql"),
        include_str!("../../migrations/0012_credentials.sql"),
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

/// The shared migration that makes the ledger.
const LEDGER_VERSION: usize = 11;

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

/// Applies the shared migrations after the import. A new ledger starts with what the stored sessions have spent.
async fn apply_the_rest(database: &mut AnyConnection) -> Result<()> {
    let version: usize = sql!("SELECT MAX(version) FROM _sqlx_migrations").one(&mut *database).await?;
    SHARED.apply(database, None).await?;
    if version < LEDGER_VERSION { booking::book_stored_sessions(database).await } else { Ok(()) }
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
    apply_the_rest(&mut transaction).await?;
    index_sessions(&mut transaction).await?;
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
    apply_the_rest(&mut transaction).await?;
    FLEET.apply(&mut transaction, None).await?;
    index_sessions(&mut transaction).await?;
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

    /// A database as the migration `version` left it, after `statements`, and then upgraded.
    pub(super) async fn upgraded(
        folder: &Path,
        version: usize,
        statements: Vec<crate::sql::Statement>,
    ) -> std::sync::Arc<Records> {
        let file = folder.join("earlier.sqlite");
        sqlx::any::install_default_drivers();
        let mut earlier =
            AnyConnection::connect(&format!("sqlite://{}?mode=rwc", file.display())).await.unwrap();
        SHARED.apply(&mut earlier, Some(version)).await.unwrap();
        for statement in statements {
            statement.run(&mut earlier).await.unwrap();
        }
        earlier.close().await.unwrap();
        Records::of_copy(&file).await.unwrap().close().await;
        // A second start must change nothing.
        Records::of_copy(&file).await.unwrap()
    }

    #[tokio::test]
    async fn a_session_from_before_the_search_is_found_though_its_summary_and_an_event_are_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let id = rewarm_types::SessionId(1);
        let session = "INSERT INTO sessions (id, state, started_ms, updated_ms, summary, context) VALUES ($1, 'idle', 1, 2, '', '')";
        let prompt = r#"{"seq":2,"time":"2026-01-01T00:00:00Z","type":"prompt","user":"ann","text":"Mend the Café",
            "author":{"name":"ann","email":"ann@localhost"},"budget":{}}"#;
        let events = r#"INSERT INTO events VALUES ($1, 1, '{"type":"prompt"'), ($1, 2, $2)"#;
        let records = upgraded(folder.path(), 8, vec![sql!(session, id), sql!(events, id, prompt)]).await;
        let filter = crate::SessionFilter {
            search: "cafe".to_owned(),
            person: "ann".parse().ok(),
            ..Default::default()
        };
        let found = records.sessions(&Default::default(), &filter, crate::SessionTime::Active).await.unwrap();
        assert_eq!((found[0].row.id, found[0].position.time_ms), (id, 2));
    }

    #[tokio::test]
    async fn a_sandboxs_snapshot_from_before_templates_keeps_its_name_and_its_variables() {
        let folder = tempfile::tempdir().unwrap();
        let statements = vec![
            sql!("INSERT INTO snapshots (id, record, created_ms, vm) VALUES ('snap000000000001', '', 0, '')"),
            sql!(r#"INSERT INTO e2b_snapshots VALUES ('snap000000000001', 'ann', 'saved', '{"A": "b"}')"#),
        ];
        let records = upgraded(folder.path(), 8, statements).await;
        let (id, kept) = records.sandbox_snapshot("saved", "ann").await.unwrap().unwrap();
        assert_eq!((id.0, &*kept.variables["A"], kept.user, kept.workdir), (1, "b", None, None));
        assert!(records.template_builds::<()>(None).await.unwrap().is_empty());
    }
}
