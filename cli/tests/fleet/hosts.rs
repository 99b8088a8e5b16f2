//! A fleet's services, its repository, and its hosts.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::SIGKILL;
use serde_json::Value;

use crate::fixture::built;
use crate::relay::Relay;
use crate::sandbox::postgres::{self, Postgres};
use crate::sandbox::{Ran, Sandbox, eventually};
use crate::scripted::Server;
use crate::seaweedfs::{BUCKET, Seaweedfs};

/// Short for the tests' sake, and long enough for a machine that they keep busy.
const RULES: &str = "fleet.host_timeout = '8s'\n";

pub(crate) struct Fleet<'a> {
    postgres: &'a Postgres,
    s3: &'a Seaweedfs,
    pub(crate) database: String,
    pub(crate) remote: String,
    /// The URL of the image `app`'s repository, which `origin` has as `app.git` beside a checkout.
    pub(crate) repository: String,
    pub(crate) origin: Sandbox,
    model: [(&'static str, String); 4],
}

pub(crate) struct Host {
    sandbox: Sandbox,
    pub(crate) id: String,
    pub(crate) url: String,
    pub(crate) to_database: Relay,
    pub(crate) to_bucket: Relay,
    /// More for its daemon's environment.
    pub(crate) variables: Vec<(&'static str, String)>,
    pub(crate) daemon: Option<Child>,
}

impl<'a> Fleet<'a> {
    /// With the model that its daemons have the key of.
    pub(crate) fn new() -> (Self, Server) {
        Self::on(Postgres::shared(), Seaweedfs::shared())
    }

    pub(crate) fn on(postgres: &'a Postgres, s3: &'a Seaweedfs) -> (Self, Server) {
        let (database, origin, model) = (postgres.database(), built(), Server::start());
        origin.sh("git clone -q --bare app app.git");
        let remote = format!("s3://{BUCKET}/{}", database.rsplit('/').next().unwrap());
        let repository = format!("file://{}", origin.path("app.git").display());
        (Self { postgres, s3, database, remote, repository, origin, model: model.variables() }, model)
    }

    /// A host with the image `app`, which is in no fleet yet.
    pub(crate) fn single(&self) -> Host {
        let sandbox = built();
        sandbox.move_image_to(&self.repository);
        self.around(sandbox)
    }

    /// The member that brings the image. Its settings are in `config.toml`'s dotted form.
    pub(crate) fn founder(&self, settings: &str) -> Host {
        let mut host = self.single();
        self.enrol(&host, settings);
        Ran(host.with_keys(&["host", "join"]).output().unwrap()).ok();
        host.serve();
        host
    }

    /// An empty one that is not started.
    pub(crate) fn empty(&self, settings: &str) -> Host {
        let host = self.around(Sandbox::new(Path::new(env!("CARGO_BIN_EXE_rewarm"))));
        self.enrol(&host, settings);
        host
    }

    pub(crate) fn member(&self, settings: &str) -> Host {
        let mut host = self.empty(settings);
        host.serve();
        host
    }

    /// One that has fetched the image.
    pub(crate) fn warm_member(&self, settings: &str) -> Host {
        let host = self.member(settings);
        eventually("the image is fetched", || host.seen(&host)["images"][0] == "app");
        host
    }

    pub(crate) fn enrol(&self, host: &Host, settings: &str) {
        let [from, to] = [self.postgres.port, host.to_database.port].map(|port| format!(":{port}/"));
        host.name_fleet(&self.database.replace(&from, &to), &self.remote);
        host.configure(&format!("{RULES}{settings}"));
    }

    fn around(&self, sandbox: Sandbox) -> Host {
        let (to_database, to_bucket) = (Relay::to(self.postgres.port), Relay::to(self.s3.port));
        let mut variables = [&self.model[..], &self.s3.variables()].concat();
        variables.push(("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", to_bucket.port)));
        Host {
            sandbox,
            id: String::new(),
            url: String::new(),
            to_database,
            to_bucket,
            variables,
            daemon: None,
        }
    }

    pub(crate) fn sql(&self, statements: &str) -> String {
        postgres::sql(&self.database, statements)
    }

    /// Pushes a commit that the image's `update` copies to `/var/installed`.
    pub(crate) fn commit(&self, text: &str) {
        self.origin.sh(&format!(
            "cd app; echo {text} >requirements.txt; git commit -qam {text}; git push -q ../app.git main"
        ));
    }

    /// The address of the bucket's objects on the filer, which asks for no signature.
    pub(crate) fn objects_url(&self) -> String {
        format!(
            "http://127.0.0.1:{}/buckets/{}/fleet/objects",
            self.s3.filer_port,
            &self.remote["s3://".len()..]
        )
    }

    /// The names of the objects that are in the bucket, in order.
    pub(crate) fn objects(&self) -> Vec<String> {
        let listing = self
            .origin
            .sh(&format!("curl -sf -H 'Accept: application/json' '{}/?limit=100000'", self.objects_url()));
        let listing: Value = serde_json::from_str(&listing).unwrap();
        let paths = listing["Entries"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|entry| entry["FullPath"].as_str().unwrap());
        paths.map(|path| path.rsplit('/').next().unwrap().to_owned()).collect()
    }
}

impl Deref for Host {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Host {
    pub(crate) fn with_keys(&self, arguments: &[&str]) -> Command {
        let mut command = self.rewarm_command(arguments);
        command.envs(self.variables.clone());
        command
    }

    pub(crate) fn serve(&mut self) {
        let log = fs::File::create(self.path("served.log")).unwrap();
        let mut serve = self.with_keys(&["serve", "--listen", "127.0.0.1:0", "--pause-on-exit"]);
        let mut daemon = serve.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        eventually("the daemon listens", || {
            assert!(daemon.try_wait().unwrap().is_none(), "{}", self.log());
            self.log().contains("listening on http")
        });
        let status = self.json(&["status"]);
        [self.id, self.url] =
            ["host", "url"].map(|field| status[field].as_str().unwrap_or_default().to_owned());
        self.daemon = Some(daemon);
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("served.log")).unwrap_or_default()
    }

    /// Ends the daemon and its VMs at once, as a loss of power would.
    pub(crate) fn kill(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            _ = daemon.kill();
            daemon.wait().unwrap();
        }
        for pid in self.vm_processes() {
            _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.parse().unwrap()), SIGKILL);
        }
    }

    /// Its row in this host's `host list`.
    pub(crate) fn seen(&self, other: &Host) -> Value {
        row(self.json(&["host", "list"]), &other.id)
    }

    /// Where a VM is, by this host's `vm list`.
    pub(crate) fn host_of(&self, vm: &str) -> Value {
        row(self.json(&["vm", "list"]), vm)["host"].clone()
    }

    /// Runs a script whose `rewarm` is a remote client of this host.
    pub(crate) fn remotely(&self, token: &str, script: &str) -> Ran {
        let mut shell = self.command("sh");
        shell.env("REWARM_SERVER", &self.url).env("REWARM_TOKEN", token.trim());
        shell.env("REWARM_DATA_DIR", "/nonexistent").env("REWARM_ENGINE", "auto");
        Ran(shell.args(["-ec", script]).output().unwrap())
    }
}

fn row(list: Value, id: &str) -> Value {
    list.as_array().unwrap().iter().find(|row| row["id"] == id).cloned().unwrap_or_default()
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("The log of {}:\n{log}", self.id);
        } else {
            assert!(!log.contains("panicked") && !log.contains(postgres::PASSWORD), "{log}");
        }
    }
}

/// Starts a process that a reboot would end, and leaves a file that is not synced.
pub(crate) const MARK: &str = "echo kept >/root/mark; setsid sleep 98765 >/dev/null 2>&1 </dev/null &";
pub(crate) const IS_MARKED: &str = "grep -q kept /root/mark && grep -qs '9876[5]' /proc/*/cmdline";
