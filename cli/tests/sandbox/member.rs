//! Running a suite on PostgreSQL: with `REWARM_TEST_DATABASE=postgres`, each copy of a template is a fleet of one.

use std::fs;

use serde_json::Value;

use super::Sandbox;
use super::postgres::{self, Postgres};

/// The lines that each `config.toml` of a member starts with.
const MEMBERSHIP: &str = "membership.toml";

impl Sandbox {
    pub(super) fn join_if_asked(&self) {
        match std::env::var("REWARM_TEST_DATABASE").as_deref() {
            Ok("postgres") => {
                self.sh("mkdir bucket");
                self.name_fleet(
                    &Postgres::shared().database(),
                    &format!("file://{}", self.path("bucket").display()),
                );
                self.rewarm(&["host", "join"]).ok();
            }
            Ok("sqlite") | Err(_) => {}
            Ok(other) => panic!("REWARM_TEST_DATABASE is `sqlite` or `postgres`, not `{other}`"),
        }
    }

    pub(crate) fn name_fleet(&self, database: &str, remote: &str) {
        self.write(MEMBERSHIP, &format!("database_url = '{database}'\nremote = '{remote}'\n"));
        self.configure("");
    }

    pub(super) fn membership(&self) -> String {
        fs::read_to_string(self.path(MEMBERSHIP)).unwrap_or_default()
    }

    /// Runs statements on the daemon's database, in the first form on SQLite and in the second on PostgreSQL.
    pub(crate) fn own_sql(&self, on_sqlite: &str, on_postgres: &str) {
        match self.membership().split('\'').nth(1) {
            Some(url) => drop(postgres::sql(url, on_postgres)),
            None => self.sql(self.data("state/rewarm.sqlite"), on_sqlite),
        }
    }

    /// Changes the record of the image `app` behind the daemon's back.
    pub(crate) fn edit_image(&self, edit: impl FnOnce(&mut Value)) {
        let path = self.data("names/app.json");
        let mut record = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        edit(&mut record);
        self.write("record", &record.to_string());
        if let Some(url) = self.membership().split('\'').nth(1) {
            let update = format!(
                "UPDATE records SET body = convert_to($json${record}$json$, 'UTF8') WHERE path = 'names/app.json'"
            );
            postgres::sql(url, &update);
        }
        fs::rename(self.path("record"), path).unwrap();
    }
}
