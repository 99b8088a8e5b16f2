//! Reading and changing a sandbox's database behind its daemon's back.

use std::path::Path;

use serde_json::{Value, json};

use super::{Ran, Sandbox, postgres};

/// A row that holds a versioned record.
#[derive(Clone, Copy)]
pub(crate) enum Row<'a> {
    Name(&'a str),
    Snapshot(&'a str),
    Vm(&'a str),
}

impl Row<'_> {
    fn table_and_condition(self) -> (&'static str, String) {
        match self {
            Self::Name(name) => ("names", format!("name = '{name}'")),
            Self::Snapshot(id) => ("snapshots", format!("id = '{id}'")),
            Self::Vm(id) => ("leased_vms", format!("id = '{id}'")),
        }
    }
}

/// Runs statements, and prints what the last one selects.
const SQLITE: &str = r#"
import sqlite3, sys
database, statements = sqlite3.connect(sys.argv[1], timeout=60), sys.argv[2]
if statements.startswith("SELECT"):
    print("\n".join("|".join(map(str, row)) for row in database.execute(statements)))
else:
    database.executescript(statements)
"#;

impl Sandbox {
    /// Runs one `SELECT`, or any other statements, on a SQLite database.
    pub(crate) fn sql(&self, database: impl AsRef<Path>, statements: &str) -> String {
        let mut python = self.command("python3");
        python.args(["-c", SQLITE]).arg(database.as_ref()).arg(statements);
        Ran(python.output().unwrap()).ok().trim_end().to_owned()
    }

    /// The same on the daemon's database, in the first form on SQLite and in the second on PostgreSQL.
    pub(crate) fn own_sql(&self, on_sqlite: &str, on_postgres: &str) -> String {
        match self.postgres_url() {
            Some(url) => postgres::sql(&url, on_postgres),
            None => self.sql(self.data("state/rewarm.sqlite"), on_sqlite),
        }
    }

    pub(crate) fn record(&self, row: Row<'_>) -> Value {
        let (table, condition) = row.table_and_condition();
        let select = format!("SELECT record FROM {table} WHERE {condition}");
        serde_json::from_str(&self.own_sql(&select, &select)).unwrap()
    }

    /// A daemon that runs keeps what it has in memory of the row.
    pub(crate) fn set_record(&self, row: Row<'_>, text: &str) {
        let (table, condition) = row.table_and_condition();
        let mut update =
            format!("UPDATE {table} SET record = '{}' WHERE {condition}", text.replace('\'', "''"));
        if let Row::Name(_) = row {
            update += "; UPDATE revisions SET latest = latest + 1;";
            update +=
                &format!("UPDATE names SET revision = (SELECT latest FROM revisions) WHERE {condition}");
        }
        self.own_sql(&update, &update);
    }

    pub(crate) fn edit_record(&self, row: Row<'_>, edit: impl FnOnce(&mut Value)) {
        let mut record = self.record(row);
        edit(&mut record);
        self.set_record(row, &record.to_string());
    }

    /// Changes the record of the image `app`.
    pub(crate) fn edit_image(&self, edit: impl FnOnce(&mut Value)) {
        self.edit_record(Row::Name("app"), edit);
        if self.data("run/daemon.sock").exists() {
            // To take a name's lock, the daemon reads its row again.
            self.rewarm(&["image", "release", "app"]).ok();
        }
    }

    /// Makes the image `app` one of `url`, which has the same commits.
    pub(crate) fn move_image_to(&self, url: &str) {
        self.edit_image(|record| record["source"] = json!({ "url": url }));
    }

    /// Makes a paused VM one that was paused in 2001.
    pub(crate) fn age_pause(&self, id: &str) {
        self.edit_record(Row::Vm(id), |record| record["paused"] = "2001-01-01T00:00:00Z".into());
        let update = format!("UPDATE leased_vms SET paused_ms = 978307200000 WHERE id = '{id}'");
        self.own_sql(&update, &update);
    }
}
