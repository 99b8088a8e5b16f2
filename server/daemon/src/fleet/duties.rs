//! What a member does unasked: for itself, and as the one host that sees to the fleet's chores.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::post;
use futures_util::StreamExt;
use rewarm_fleet::{Holder, Peer, Report};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::placement::platform_of;
use super::{Errand, errands, mirror, peers, run_errand};
use crate::api::{Duty, HostInfo, SessionId, VmState};
use crate::config::Config;
use crate::state::State;
use crate::{Failure, metered};

const TICK: Duration = Duration::from_secs(1);
const CHORES: &str = "chores";
/// A session that lacks its model's key stays an orphan.
const ORPHAN_RETRY_INTERVAL: Duration = Duration::from_secs(10);
const RESCUES_AT_ONCE: usize = 16;
/// How long a silent host's store can still count on the bucket.
const HOST_LIFE: Duration = Duration::from_hours(24);

/// Makes this host known, with the fleet's records at hand.
pub(crate) async fn begin(state: &State) -> Result<(), Failure> {
    if state.member.is_some() {
        mirror::catch_up(state).await?;
        state.report_now().await?;
    }
    Ok(())
}

/// Starts a member's own work, which ends with the result. Each has a task, so that none waits for another.
pub(crate) fn start(state: &Arc<State>, router: &Router, connections: &TaskTracker) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    let Some(member) = &state.member else { return tasks };
    let own = || Arc::clone(state);
    let (fleet, stopping) = (Arc::clone(&member.fleet), state.stopping.clone());
    tasks.spawn(async move {
        fleet.keep_alive().await;
        tracing::error!("{}", rewarm_fleet::Error::Forgotten);
        stopping.cancel();
    });
    let router = Router::new()
        .route(errands::PATH, post(run_errand))
        .with_state(own())
        .fallback_service(router.clone());
    let serve = peers::serve(own(), router, connections.clone());
    tasks.spawn(async move { _ = serve.await.inspect_err(|failure| tracing::error!("{failure}")) });
    tasks.spawn(mirror::follow(own()));
    let state = own();
    tasks.spawn(async move { mirror::fetch_present(&state).await });
    tasks
}

/// It never returns.
pub(crate) async fn keep_reporting(state: &State) {
    while let Some(member) = &state.member {
        _ = tokio::time::timeout(TICK, member.news.notified()).await;
        _ = state.report().await;
    }
    std::future::pending().await
}

/// It never returns.
pub(crate) async fn keep_store(state: &State) {
    let (mut collected, mut owes_release) = (Instant::now(), true);
    while let Some(member) = &state.member {
        sleep(2 * TICK).await;
        let fleet = &member.fleet;
        let work = async {
            state.end_revoked().await?;
            fleet.mend().await?;
            // The defaults could free what the settings keep.
            let Ok(Config { fleet: rules, .. }) = state.config(None) else { return Ok(()) };
            fleet.trim(rules.store_size.0).await?;
            if collected.elapsed() > rules.collect_every {
                let storage = Arc::clone(&state.storage);
                (collected, owes_release) = (Instant::now(), true);
                metered::unattended(move |meter| storage.collect(meter)).await?;
            }
            owes_release = owes_release && !fleet.release_objects().await?;
            Ok::<_, Failure>(())
        };
        if fleet.link().pool().is_ok() {
            _ = work.await.inspect_err(|failure| tracing::warn!("cannot look after the store: {failure}"));
        }
    }
    std::future::pending().await
}

/// Runs `chores`, which never return: in a fleet on one host at a time, which hands them on when it drains.
pub(crate) async fn as_leader<Chores: Future>(state: &State, chores: impl Fn() -> Chores) {
    let Some(member) = &state.member else { return drop(chores().await) };
    let (fleet, is_ready) = (&member.fleet, || state.duty() == Duty::Ready);
    loop {
        let is_taken = |holder| matches!(holder, Holder::Live(host) if host != fleet.host());
        if is_ready()
            && fleet.holder(CHORES).await.is_ok_and(|holder| !is_taken(holder))
            && let Ok(claim) = fleet.claim(CHORES).await
        {
            let relieved = async {
                while is_ready() && !claim.lost().is_cancelled() {
                    sleep(TICK / 4).await;
                }
            };
            tokio::select! {
                _ = chores() => {}
                () = relieved => {}
            }
        }
        sleep(TICK / 2).await;
    }
}

/// Has each turn go on whose host is lost or has handed it over. It never returns.
pub(crate) async fn rescue_sessions(state: &Arc<State>) {
    let mut tried = HashMap::<SessionId, Instant>::new();
    while let Some(member) = &state.member {
        let orphans = member.fleet.orphaned_sessions().await.unwrap_or_default();
        let orphans: Vec<SessionId> = orphans.iter().flat_map(|id| id.parse()).collect();
        tried.retain(|id, time| time.elapsed() < ORPHAN_RETRY_INTERVAL && orphans.contains(id));
        let rescue = |id| async move {
            let rescued = state.errand(Errand::GoOn(id)).await;
            rescued
                .inspect_err(|failure| tracing::warn!("{id} cannot go on yet: {failure}"))
                .is_ok()
                .then(|| (id, Instant::now()))
        };
        let rescues: Vec<_> = orphans.into_iter().filter(|id| !tried.contains_key(id)).map(rescue).collect();
        let rescued: Vec<_> =
            futures_util::stream::iter(rescues).buffer_unordered(RESCUES_AT_ONCE).collect().await;
        tried.extend(rescued.into_iter().flatten());
        sleep(TICK).await;
    }
    std::future::pending().await
}

/// It never returns.
pub(crate) async fn keep_bucket(state: &State) {
    let mut collected = Instant::now();
    while let Some(member) = &state.member {
        sleep(TICK).await;
        let Ok(Config { fleet: rules, .. }) = state.config(None) else { continue };
        if collected.elapsed() < rules.collect_every {
            continue;
        }
        collected = Instant::now();
        let work = async {
            let fleet = &member.fleet;
            fleet.forget_old(HOST_LIFE).await?;
            Ok::<_, Failure>(fleet.collect(rules.keep_deleted).await?)
        };
        _ = work.await.inspect_err(|failure| tracing::warn!("cannot collect the bucket: {failure}"));
    }
    std::future::pending().await
}

/// Lets go of all but the VMs that only this host can go on with, whose claims stay for the next daemon.
pub(crate) async fn leave(state: &State) -> Result<(), Failure> {
    let Some(member) = &state.member else { return Ok(()) };
    // Whatever happens below, a claim that is dropped with the runtime's table must not be released.
    let keep = || {
        state
            .runtime
            .claimed()
            .into_iter()
            .filter_map(|(_, unit)| member.fleet.held(&unit))
            .collect::<Vec<_>>()
    };
    let mut kept = std::mem::ManuallyDrop::new(keep());
    for (vm, _) in state.runtime.claimed().into_iter().filter(|(vm, _)| vm.state == VmState::Paused) {
        state.runtime.hand_over(&vm.id.to_string()).await?;
    }
    *kept = keep();
    member.fleet.release_dropped().await?;
    state.report_now().await
}

impl State {
    async fn report(&self) -> Result<(), Failure> {
        let (member, store) = (self.member()?, self.storage.store());
        let memories = self
            .runtime
            .images()
            .list()
            .unwrap_or_default()
            .into_iter()
            .flat_map(|image| image.generations)
            .map(|each| each.snapshot.memory);
        let cached = memories
            .filter(|&memory| store.is_materialized(memory))
            .map(|memory| memory.to_string())
            .collect();
        member.fleet.set_report(Report {
            name: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            address: member.peers.address.to_string(),
            certificate: hex::encode(&member.peers.certificate),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            platform: serde_json::to_value(self.platform().await).expect("it is plain data"),
            duty: self.duty(),
            vms: self.runtime.load(),
            max_vms: self.runtime.rules().max_vms,
            cached,
            revision: member.revision.load(Ordering::SeqCst),
        });
        Ok(())
    }

    pub(crate) async fn report_now(&self) -> Result<(), Failure> {
        self.report().await?;
        Ok(self.member()?.fleet.announce().await?)
    }

    /// Every host, by id.
    pub(crate) async fn hosts(&self) -> Result<Vec<HostInfo>, Failure> {
        let images = self.runtime.images().list()?;
        let images: Vec<_> = images
            .iter()
            .filter_map(|image| Some((&image.name, mirror::current(image)?.memory.to_string())))
            .collect();
        let describe = |peer: Peer| {
            let engine = platform_of(&peer).map(|platform| platform.engine());
            let Peer { id, seen, report: Report { name, address, version, duty, vms, max_vms, cached, .. } } =
                peer;
            let images = images
                .iter()
                .filter(|(_, memory)| cached.contains(memory))
                .map(|(name, _)| (*name).clone())
                .collect();
            HostInfo { id, name, state: duty, address, version, engine, vms, max_vms, images, seen }
        };
        Ok(self.member()?.fleet.peers().await?.into_iter().map(describe).collect())
    }
}
