//! `doctor --vm`: a tiny guest goes through all that an image's VMs do.
//!
//! It has a store of its own and no daemon, so it disturbs nothing. Its disk is empty: all that it runs is built into
//! the guest init.

mod clock;
mod guest;
mod jail;

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rewarm_daemon::MachineSettings;
use rewarm_machine::{Machine, Snapshot};
use rewarm_vmm::Platform;

use self::clock::Reading;
use self::guest::{TinyGuest, probe};
use super::Diagnosis;
use crate::context::nearest_existing;
use crate::percentiles::Percentiles;
use crate::programs::Embedded;

/// Restores are timed until either is reached.
const MAX_RESTORES: usize = 50;
const RESTORES_LIMIT: Duration = Duration::from_secs(5);
/// Lets the previous VM end, so that each restore has the host to itself.
const PAUSE_BETWEEN_RESTORES: Duration = Duration::from_millis(50);

/// A step that takes longer has hung.
const STEP_LIMIT: Duration = Duration::from_secs(120);

const GREETING: &str = "hello from the host";

/// Adds a check for each step. The first that fails is the last.
pub(super) fn run(
    diagnosis: &mut Diagnosis,
    data_dir: &Path,
    platform: Platform,
    settings: MachineSettings,
) -> Result<()> {
    let parent = nearest_existing(data_dir);
    let scratch = tempfile::Builder::new().prefix("rewarm-doctor-").tempdir_in(parent);
    let scratch = scratch.with_context(|| format!("making a folder in {}", parent.display()))?;
    let embedded = Embedded::load(data_dir)?;
    let listener = TcpListener::bind("127.0.0.1:0").context("listening on loopback")?;
    let guest = match TinyGuest::prepare(scratch.path(), embedded.programs(), platform, settings, &listener) {
        Ok(guest) => guest,
        Err(error) => {
            diagnosis.record("guest", Err(format!("{error:#}")));
            return Ok(());
        }
    };
    std::thread::spawn(move || {
        listener.accept().and_then(|(mut client, _)| client.write_all(GREETING.as_bytes()))
    });

    let mut trial = Trial { diagnosis, guest: &guest };
    tokio::runtime::Runtime::new()?.block_on(async {
        let result = tokio::select! {
            _ = trial.all_steps() => Ok(()),
            _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        };
        guest.host.wait_for_machines().await;
        result
    })
}

struct Trial<'a> {
    diagnosis: &'a mut Diagnosis,
    guest: &'a TinyGuest,
}

/// The VMs that share one moment.
struct Family {
    parent: Machine,
    fork: Machine,
    restored: Machine,
}

impl Trial<'_> {
    /// Records how `work` went, in the words that it returns beside its result.
    async fn step<T>(
        &mut self,
        name: &'static str,
        work: impl Future<Output = Result<(T, String)>>,
    ) -> Option<T> {
        let hung = |_| Err(anyhow!("it did not finish in {} s", STEP_LIMIT.as_secs()));
        match tokio::time::timeout(STEP_LIMIT, work).await.unwrap_or_else(hung) {
            Ok((value, detail)) => {
                self.diagnosis.record(name, Ok(detail));
                Some(value)
            }
            Err(error) => {
                self.diagnosis.record(name, Err(format!("{error:#}")));
                None
            }
        }
    }

    async fn all_steps(&mut self) -> Option<()> {
        let guest = self.guest;
        let image = self.step("boot", guest.build()).await?;
        let percentiles = self.step("restore", time_restores(guest, &image.snapshot)).await?;
        self.diagnosis.restore = Some(percentiles);
        let parent = self.step("jail", jail::check(guest, &image.snapshot)).await?;

        let take = async {
            for (_, what) in guest.held_states() {
                probe(&parent, &["hold", what]).await?;
            }
            probe(&parent, &["write", "before"]).await?;
            let clock_before = Reading::take(&parent).await?;
            let capture = parent.capture(&image.snapshot).await?;
            let stored = parent.store(&capture).await?;
            let restored = guest.host.restore(&stored.snapshot, guest.launch.clone()).await?;
            let detail = format!("paused for {} ms, stored and restored", capture.pause.as_millis());
            Ok(((capture, restored, clock_before), detail))
        };
        let (capture, restored, clock_before) = self.step("snapshot", take).await?;
        let branch = async {
            let started = Instant::now();
            let fork = parent.fork(&capture, guest.launch.clone()).await?;
            probe(&fork, &[]).await?;
            Ok((fork, format!("ran its first command after {} ms", started.elapsed().as_millis())))
        };
        let fork = self.step("fork", branch).await?;

        let family = Family { parent, fork, restored };
        for (name, what) in guest.held_states() {
            self.step(name, family.check_held(what)).await?;
        }
        self.step("disk", family.check_disks()).await?;
        let Family { restored, parent, fork } = family;
        drop((parent, fork));
        self.step("clock", clock::check(&restored, &clock_before, &guest.launch.platform)).await?;
        let fetch = async {
            let received = probe(&restored, &["fetch", &guest.server_address]).await?;
            ensure!(received == GREETING, "the guest received {received:?}");
            Ok(((), "a restored guest reached a server on this host's loopback".to_owned()))
        };
        self.step("network", fetch).await
    }
}

async fn time_restores(guest: &TinyGuest, image: &Snapshot) -> Result<(Percentiles, String)> {
    let begun = Instant::now();
    let mut times_ms = Vec::new();
    while times_ms.len() < MAX_RESTORES && begun.elapsed() < RESTORES_LIMIT {
        tokio::time::sleep(PAUSE_BETWEEN_RESTORES).await;
        let started = Instant::now();
        let machine = guest.host.restore(image, guest.launch.clone()).await?;
        probe(&machine, &[]).await?;
        times_ms.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    let count = times_ms.len();
    let times = Percentiles::of(times_ms);
    let Percentiles { p50_ms, p90_ms, p99_ms, .. } = times;
    Ok((
        times,
        format!(
            "p50 {p50_ms:.1} ms, p90 {p90_ms:.1} ms, p99 {p99_ms:.1} ms of {count}, to a first command's end"
        ),
    ))
}

impl Family {
    fn members(&self) -> [(&'static str, &Machine); 3] {
        [("the snapshotted VM", &self.parent), ("the fork", &self.fork), ("the restored VM", &self.restored)]
    }

    async fn check_held(&self, what: &str) -> Result<((), String)> {
        let mut state = String::new();
        for (name, machine) in self.members() {
            state = probe(machine, &["ask", what]).await.with_context(|| format!("in {name}"))?;
        }
        Ok(((), format!("{state} came through a snapshot, a fork and a restore")))
    }

    async fn check_disks(&self) -> Result<((), String)> {
        probe(&self.parent, &["write", "after"]).await?;
        for ((name, machine), expected) in self.members().into_iter().zip(["after", "before", "before"]) {
            let found = probe(machine, &["read"]).await.with_context(|| format!("in {name}"))?;
            ensure!(found == expected, "{name} read {found:?} in place of {expected:?}");
        }
        Ok(((), "each copy has what was written before it, and nothing later".to_owned()))
    }
}
