//! A daemon in this process, with the image `app`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rewarm_api::{Client, Context, EngineChoice, NewToken, routes};
use rewarm_daemon::{Daemon, Listen, Options, Service};
use rewarm_machine::Programs;
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::clock::FakeClock;
use crate::scripted::Server;
use crate::user::{User, request};

pub(crate) const MINUTE: Duration = Duration::from_mins(1);
pub(crate) const DAY: Duration = Duration::from_hours(24);

/// The fields are dropped in this order, so the daemon ends before its folder goes.
pub(crate) struct Host {
    pub(crate) runtime: Runtime,
    pub(crate) clock: Arc<FakeClock>,
    pub(crate) model: Server,
    pub(crate) home: TempDir,
}

impl Host {
    pub(crate) fn new(settings: &str) -> Self {
        Self::start(settings, None, &[])
    }

    /// It runs automations, and takes webhooks.
    pub(crate) fn with_automations(settings: &str) -> Self {
        Self::start(settings, None, &[&rewarm_integrations::Integrations])
    }

    /// Its image is of the repository at `url`, and it takes webhooks and sign-ins.
    pub(crate) fn on_forge(url: &str) -> Self {
        Self::start("", Some(url), &[&rewarm_integrations::Integrations, &rewarm_web::Web])
    }

    fn start(settings: &str, url: Option<&str>, services: &'static [&'static dyn Service]) -> Self {
        // The stacks are as large as those of `rewarm serve`.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(8 << 20)
            .build()
            .unwrap();
        let host =
            Self { runtime, clock: Arc::default(), model: Server::start(), home: TempDir::new().unwrap() };
        host.runtime.block_on(crate::image::make(host.home.path(), &host.data_dir(), url));

        host.configure(settings);

        let options = Options {
            data_dir: host.data_dir(),
            context: Context { engine: EngineChoice::Qemu, ..Context::default() },
            keys: request(json!(BTreeMap::from(host.model.variables()))),
            programs: Programs { vm: env!("CARGO_BIN_EXE_fake-vm").into(), guest_init: &[] },
            on_demand: false,
            build: String::new(),
            listen: Some(Listen { address: "127.0.0.1:0".to_owned(), tls: None }),
            pause_on_exit: false,
            services,
            clock: host.clock.clone(),
        };
        let daemon = host.runtime.block_on(Daemon::start(options)).unwrap().unwrap();
        host.runtime.spawn(daemon.serve(std::future::pending));
        host
    }

    fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub(crate) fn configure(&self, settings: &str) {
        let own = "allow_no_landlock = true\napi.requests_per_second = 100000";
        let draft = self.data_dir().join("config.new");
        fs::write(&draft, format!("{own}\n{settings}\n")).unwrap();
        fs::rename(draft, self.data_dir().join("config.toml")).unwrap();
    }

    /// On the daemon's socket.
    pub(crate) fn admin(&self) -> User<'_> {
        User { host: self, client: Client::new(&self.data_dir(), String::new()) }
    }

    /// With a token of their own.
    pub(crate) fn member(&self, name: &str) -> User<'_> {
        let admin = self.admin();
        let request = NewToken { user: Some(name.parse().unwrap()), admin: false };
        let token = admin.post(&routes::CREATE_TOKEN, &request).unwrap().token;
        let url = admin.get(&routes::GET_STATUS).unwrap().url.unwrap();
        User { host: self, client: Client::remote(&url, &token).unwrap() }
    }

    /// The ids of the VMs that have a directory, warm ones too.
    pub(crate) fn vm_directories(&self) -> Vec<String> {
        let entries = fs::read_dir(self.data_dir().join("vms")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// Lets one second pass, slowly enough for the daemon to see it.
    fn tick(&self) {
        self.clock.skip(Duration::from_secs(1));
        std::thread::sleep(Duration::from_millis(10));
    }

    /// Lets `duration` pass at once, and then enough seconds for the daemon to act on that.
    pub(crate) fn pass(&self, duration: Duration) {
        self.clock.skip(duration);
        (0..20).for_each(|_| self.tick());
    }

    /// Lets seconds pass until something holds. The limit only keeps a failure from hanging.
    #[track_caller]
    pub(crate) fn eventually(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let started = Instant::now();
        while !holds() {
            assert!(started.elapsed() < MINUTE, "it never happened that {what}");
            self.tick();
        }
    }
}
