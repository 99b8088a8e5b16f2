//! Daemons on loopback that share a PostgreSQL and a SeaweedFS, each through relays that count its traffic.

use std::fs;
use std::ops::Deref;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;

use super::postgres::{self, Postgres};
use super::relay::Relay;
use super::seaweedfs::{BUCKET, Seaweedfs};
use crate::rebuilds::Bench;
use crate::scripted::Server;
use crate::subject::Subject;

pub(super) struct Fleet<'a> {
    subject: &'a Subject,
    database: String,
    pub(super) model: Server,
}

pub(super) struct Host {
    pub(super) bench: Bench,
    pub(super) to_database: Relay,
    pub(super) to_bucket: Relay,
    variables: Vec<(&'static str, String)>,
    daemon: Option<Child>,
}

impl<'a> Fleet<'a> {
    pub(super) fn new(subject: &'a Subject) -> Self {
        Self { subject, database: Postgres::shared().database(), model: Server::start() }
    }

    /// One with an empty data directory, which is in no fleet yet.
    pub(super) fn single(&self, name: &str) -> Result<Host> {
        let (to_database, to_bucket) =
            (Relay::to(Postgres::shared().port), Relay::to(Seaweedfs::shared().port));
        let mut variables = [&self.model.variables()[..], &Seaweedfs::shared().variables()].concat();
        variables.push(("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", to_bucket.port)));
        let bench = Bench::new(self.subject, &format!("fleet/{name}"))?;
        Ok(Host { bench, to_database, to_bucket, variables, daemon: None })
    }

    /// Moves a host's data into the fleet, and starts its daemon.
    pub(super) fn join(&self, mut host: Host, settings: &str) -> Result<Host> {
        let [from, to] = [Postgres::shared().port, host.to_database.port].map(|port| format!(":{port}/"));
        let (url, prefix) =
            (self.database.replace(&from, &to), self.database.rsplit('/').next().unwrap_or_default());
        fs::create_dir_all(host.data_dir())?;
        let config = format!("database_url = '{url}'\nremote = 's3://{BUCKET}/{prefix}'\n{settings}");
        fs::write(host.data_dir().join("config.toml"), config)?;
        let joined = host.command(&["host", "join"]).envs(host.variables.clone()).output()?;
        ensure!(joined.status.success(), "{}", String::from_utf8_lossy(&joined.stderr));

        let (log, mut serve) =
            (host.work.join("served.log"), host.command(&["serve", "--listen", "127.0.0.1:0"]));
        serve.envs(host.variables.clone()).stdout(Stdio::null()).stderr(fs::File::create(&log)?);
        host.daemon = Some(serve.spawn()?);
        until("the daemon listens", || Ok(fs::read_to_string(&log)?.contains("listening on http")))?;
        Ok(host)
    }

    /// One that fetches an image only when it is asked for.
    pub(super) fn empty(&self, name: &str) -> Result<Host> {
        self.join(self.single(name)?, "fleet.prefetch = 'used'")
    }

    /// One that has fetched the fleet's image.
    pub(super) fn warm(&self, name: &str) -> Result<Host> {
        let host = self.join(self.single(name)?, "")?;
        let id = host.json(&["status"])?["host"].clone();
        until("the image is fetched", || {
            let hosts = host.json(&["host", "list"])?;
            let hosts = hosts.as_array().context("hosts are a list")?;
            Ok(hosts.iter().any(|row| row["id"] == id && row["images"][0].is_string()))
        })?;
        Ok(host)
    }

    pub(super) fn record_of(&self, image: &str) -> Result<serde_json::Value> {
        let record =
            postgres::sql(&self.database, &format!("SELECT record FROM names WHERE name = '{image}'"));
        Ok(serde_json::from_str(&record)?)
    }

    /// Of its tables and indexes, without dead rows.
    pub(super) fn database_bytes(&self) -> Result<f64> {
        postgres::sql(&self.database, "VACUUM FULL");
        let query = "SELECT SUM(pg_total_relation_size(relid)) FROM pg_stat_user_tables";
        Ok(postgres::sql(&self.database, query).parse()?)
    }
}

pub(super) fn until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_so()? {
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

impl Host {
    /// Ends the daemon and its VMs at once, as a loss of power would.
    pub(super) fn kill(&mut self) -> Result<()> {
        let Some(mut daemon) = self.daemon.take() else { return Ok(()) };
        daemon.kill()?;
        daemon.wait()?;
        let vms = self.data_dir().join("vms");
        for process in fs::read_dir("/proc")?.flatten() {
            if fs::read_link(process.path().join("cwd")).is_ok_and(|folder| folder.starts_with(&vms)) {
                _ = kill(Pid::from_raw(process.file_name().to_string_lossy().parse()?), SIGKILL);
            }
        }
        Ok(())
    }
}

impl Deref for Host {
    type Target = Subject;

    fn deref(&self) -> &Subject {
        &self.bench.0
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        _ = self.kill();
        _ = fs::remove_dir_all(self.data_dir());
    }
}
