//! Running a suite on PostgreSQL: with `REWARM_TEST_DATABASE=postgres`, each copy of a template is a fleet of one.

use std::fs;

use super::Sandbox;
use super::postgres::Postgres;

/// The lines that each `config.toml` of a member starts with.
const MEMBERSHIP: &str = "membership.toml";

impl Sandbox {
    pub(super) fn join_if_asked(&self) {
        match std::env::var("REWARM_TEST_DATABASE").as_deref() {
            Ok("postgres") => self.join_own_fleet(),
            Ok("sqlite") | Err(_) => {}
            Ok(other) => panic!("REWARM_TEST_DATABASE is `sqlite` or `postgres`, not `{other}`"),
        }
    }

    /// Makes this host a fleet of one, unless it is in a fleet already.
    pub(crate) fn join_own_fleet(&self) {
        if self.postgres_url().is_none() {
            self.sh("mkdir bucket");
            let bucket = format!("file://{}", self.path("bucket").display());
            self.name_fleet(&Postgres::shared().database(), &bucket);
            self.rewarm(&["host", "join"]).ok();
        }
    }

    pub(crate) fn name_fleet(&self, database: &str, remote: &str) {
        self.write(MEMBERSHIP, &format!("database_url = '{database}'\nremote = '{remote}'\n"));
        self.configure("");
    }

    /// The database of a member.
    pub(crate) fn postgres_url(&self) -> Option<String> {
        self.membership().split('\'').nth(1).map(str::to_owned)
    }

    pub(super) fn membership(&self) -> String {
        fs::read_to_string(self.path(MEMBERSHIP)).unwrap_or_default()
    }
}
