//! VMs that are restored before anyone asks. Each is leased once, and never comes back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rewarm_blockstore::Flushes;
use rewarm_guest::Event;
use rewarm_images::{Found, Reporter, Settings, Workspace};
use rewarm_machine::to_the_end;
use rewarm_records::{Change, Terms, Unit};
use rewarm_types::Name;
use rewarm_types::image::Target;
use rewarm_types::vm::{VmInfo, WarmVm};

use crate::{Result, Runtime};

/// How long a VM that was warmed up for someone waits for them.
const WARM_UP_LIFE: Duration = Duration::from_mins(5);
const FIRST_SHELL_LIMIT: Duration = Duration::from_secs(2);

/// What marks a VM as unused.
#[derive(Clone)]
pub(crate) struct Warm {
    /// Stands for its generation, engine, network policy and limits. A request must want exactly those.
    kind: String,
    /// `None` for one that is only there to fill a pool.
    wanted_until: Option<Instant>,
}

/// How many VMs of an image's current generation to keep warm.
pub struct Pool {
    /// The image.
    pub image: Name,
    /// How many.
    pub size: usize,
    /// What a request must have to get one.
    pub settings: Settings,
}

impl Runtime {
    /// Has a VM of `target` ready for the next five minutes. Returns false if the host has no room to spare.
    pub async fn warm_up(
        self: &Arc<Self>,
        target: Target,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<bool> {
        let found = self.images().find(target, settings, report).await?;
        let _warming = self.warming.lock().await;
        let warm = Warm {
            kind: kind_of(&found, settings)?,
            wanted_until: Some(self.clock().instant() + WARM_UP_LIFE),
        };
        for vm in self.vms().iter().filter(|vm| vm.is_running()) {
            if let Some(present) = vm.status().warm.as_mut().filter(|present| present.kind == warm.kind) {
                *present = warm;
                return Ok(true);
            }
        }
        self.add_warm(&found, warm, settings).await
    }

    /// Ends the warm VMs that nobody wants, such as those of an old generation, and fills each pool. Call it
    /// every so often. It tries every pool, and returns the first failure.
    pub async fn tend_pools(self: &Arc<Self>, pools: &[Pool]) -> Result<()> {
        let mut wanted = Vec::new();
        let mut failure = Ok(());
        for Pool { image, size, settings } in pools {
            match self
                .images()
                .find(Target::Image(image.clone().into()), settings, &Reporter::new(drop))
                .await
            {
                Ok(found) => wanted.push((kind_of(&found, settings)?, *size, found, settings)),
                // It may not be built yet.
                Err(rewarm_images::Error::Records(rewarm_records::Error::UnknownImage(_))) => {}
                Err(error) => failure = failure.and(Err(error.into())),
            }
        }
        let is_spare = |warm: &Warm| warm.wanted_until.is_none_or(|until| until < self.clock().instant());
        self.discard_warm(usize::MAX, |warm| {
            is_spare(warm) && wanted.iter().all(|(kind, ..)| *kind != warm.kind)
        });
        for (kind, size, found, settings) in &wanted {
            let count = || self.count_warm(|warm| warm.kind == *kind);
            self.discard_warm(count().saturating_sub(*size), |warm| is_spare(warm) && warm.kind == *kind);
            for _ in count()..*size {
                match self.add_warm(found, Warm { kind: kind.clone(), wanted_until: None }, settings).await {
                    Ok(true) => continue,
                    added => failure = failure.and(added.map(drop)),
                }
                break;
            }
        }
        failure
    }

    /// How many VMs wait unused.
    pub fn warm_vms(&self) -> usize {
        self.count_warm(|_| true)
    }

    /// Those VMs, by id.
    pub fn list_warm(&self) -> Vec<WarmVm> {
        let warm = self.vms().into_iter().filter(|vm| vm.is_running() && vm.status().warm.is_some());
        let mut listed: Vec<_> = warm.map(|vm| WarmVm { id: vm.id, image: vm.info().image }).collect();
        listed.sort_by_key(|vm| vm.id);
        listed
    }

    fn count_warm(&self, counts: impl Fn(&Warm) -> bool) -> usize {
        self.vms()
            .iter()
            .filter(|vm| vm.is_running() && vm.status().warm.as_ref().is_some_and(&counts))
            .count()
    }

    async fn add_warm(self: &Arc<Self>, found: &Found, warm: Warm, settings: &Settings) -> Result<bool> {
        let Some(place) = self.spare_place() else { return Ok(false) };
        let restored = self
            .timed("restore", self.images().start(found, settings, Flushes::Honour, &Reporter::new(drop)))
            .await?;
        run_first_shell(&restored.workspace).await;
        let (workspace, record) = self.new_record(restored);
        let runtime = Arc::clone(self);
        to_the_end(async move {
            let _place = place;
            runtime.adopt(workspace, record, Terms::default(), Some(warm)).await.map(|_| true)
        })
        .await
    }

    /// Leases a warm VM, if there is one of this kind.
    pub(crate) async fn take_warm(
        self: &Arc<Self>,
        found: &Found,
        terms: Terms,
        settings: &Settings,
    ) -> Result<Option<VmInfo>> {
        let kind = kind_of(found, settings)?;
        let now = self.clock().now();
        let taken = self.vms().into_iter().filter(|vm| vm.is_running()).find(|vm| {
            let mut status = vm.status();
            let is_taken = status.warm.take_if(|warm| warm.kind == kind).is_some();
            if is_taken {
                status.record.created = now;
                status.lease = terms.starting_at(now);
                status.last_used = self.clock().instant();
            }
            is_taken
        });
        let (Some(vm), runtime) = (taken, Arc::clone(self)) else { return Ok(None) };
        to_the_end(async move {
            let guard = Arc::clone(&vm).guard().await?;
            let save = async {
                let claim = runtime.fleet().claim(&Unit::Vm(vm.id)).await?;
                runtime.rewrite_row(&guard, &claim).await.map(|_| claim)
            };
            match save.await {
                Ok(claim) => vm.status().claim = Some(claim),
                Err(error) => return runtime.delete(guard).await.and(Err(error)),
            }
            runtime.records().announce(Change::Vms);
            // Until this is done, a power loss would have the VM deleted as a warm one.
            tokio::spawn(async move { runtime.records().sync().await });
            Ok(Some(vm.info()))
        })
        .await
    }

    /// Starts ending the warm VMs that have stopped, and up to `limit` that are `unwanted`. Returns whether there
    /// were any.
    pub(crate) fn discard_warm(&self, limit: usize, unwanted: impl Fn(&Warm) -> bool) -> bool {
        let mut discarded = 0;
        for vm in self.vms() {
            let mut status = vm.status();
            let has_stopped = status.workspace.is_none();
            if status.warm.take_if(|warm| has_stopped || (discarded < limit && unwanted(warm))).is_some() {
                drop(status);
                discarded += 1;
                self.take_out(vm.id);
                let host = Arc::clone(self.host());
                self.discarding.spawn(async move {
                    vm.stop().await;
                    host.delete(vm.id).await;
                });
            }
        }
        discarded > 0
    }
}

/// A guest's first shell pays for its page faults and, under emulation, for translating its code. Here nobody waits
/// for that. An image that has no such shell is as good without.
async fn run_first_shell(workspace: &Workspace) {
    let run = async {
        let (input, mut process) =
            workspace.machine().guest().start(workspace.command(["bash", "-l", "-c", "true"])).ok()?;
        input.close();
        while let Event::Output(..) = process.next().await.ok()? {}
        Some(())
    };
    _ = tokio::time::timeout(FIRST_SHELL_LIMIT, run).await;
}

fn kind_of(found: &Found, settings: &Settings) -> Result<String> {
    let mut launch = found.launch(settings, Flushes::Honour)?;
    if launch.policy.injection.credentials.is_empty() {
        // With no credential to add, it does not matter which authorities the caller trusts.
        launch.policy.injection = Default::default();
    }
    let parts = (&found.lineage.image, found.snapshot.memory, launch.platform, launch.policy, launch.limits);
    Ok(format!("{parts:?}"))
}
