//! The table of VMs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use rewarm_blockstore::Flushes;
use rewarm_catalog::{Catalog, Lease};
use rewarm_imagebuilder::{Images, Reporter, Restored, Settings, Target, Workspace};
use rewarm_machine::{Host, VmId};

use crate::vm::{Turn, Vm};
use crate::{Error, MAX_TTL, Result, VmInfo, VmState};

/// The images, snapshots and VMs of one data directory.
pub struct Runtime {
    host: Arc<Host>,
    pub(crate) catalog: Arc<Catalog>,
    images: Images,
    vms: Mutex<BTreeMap<VmId, Arc<Vm>>>,
}

/// The use of a running VM. A VM that is not leased ends when this is dropped.
pub struct Hold {
    runtime: Arc<Runtime>,
    workspace: Arc<Workspace>,
    owns_vm: bool,
}

impl std::ops::Deref for Hold {
    type Target = Workspace;

    fn deref(&self) -> &Workspace {
        &self.workspace
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.owns_vm {
            self.runtime.table().remove(&self.workspace.machine().id());
        }
    }
}

impl Runtime {
    /// Finds the leased VMs of an earlier daemon again, and deletes what its other VMs left.
    pub async fn open(host: Arc<Host>, catalog: Arc<Catalog>) -> Result<Arc<Self>> {
        let images = Images::new(Arc::clone(&host), Arc::clone(&catalog));
        let runtime = Arc::new(Self { host, catalog, images, vms: Mutex::default() });
        for id in runtime.host.directories()? {
            match Lease::read(&runtime.host.directory(id)) {
                Ok(Some(lease)) => runtime.recover(id, lease).await,
                Ok(None) => runtime.host.delete(id).await,
                Err(error) => tracing::warn!("leaving {id} alone: {error}"),
            }
        }
        Ok(runtime)
    }

    async fn recover(&self, id: VmId, lease: Lease) {
        let attach = async {
            let machine = self.host.attach(id, lease.policy.clone()).await?;
            Ok::<_, Error>(Arc::new(Workspace::of(machine, &lease.lineage.plan)?))
        };
        let workspace = match (attach.await, lease.paused) {
            // The last daemon ended between storing the VM and ending it, or before it had used a resumed one.
            (Ok(workspace), Some(_)) => {
                workspace.machine().stop().await;
                None
            }
            (Ok(workspace), None) => Some(workspace),
            (Err(_), Some(_)) => None,
            (Err(error), None) => {
                tracing::warn!("{id} has stopped: {error}");
                None
            }
        };
        if lease.paused.is_some() {
            self.clear(id).await;
        }
        self.insert(id, true, lease, workspace);
    }

    /// The store and the engines.
    pub fn host(&self) -> &Arc<Host> {
        &self.host
    }

    /// The images.
    pub fn images(&self) -> &Images {
        &self.images
    }

    /// Restores a VM for one request. A crash would discard it, so its flushes are ignored.
    pub async fn restore(
        self: &Arc<Self>,
        target: Target,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<(VmInfo, Hold)> {
        let restored = self.images.restore(target, settings, Flushes::Ignore, report).await?;
        let (workspace, lease) = with_lease(restored, Duration::ZERO);
        let workspace = Arc::new(workspace);
        let info = self.insert(workspace.machine().id(), false, lease, Some(Arc::clone(&workspace)));
        Ok((info, Hold { runtime: Arc::clone(self), workspace, owns_vm: true }))
    }

    /// Restores a VM and leases it for `ttl`.
    pub async fn lease(
        self: &Arc<Self>,
        target: Target,
        ttl: Duration,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<VmInfo> {
        if ttl > MAX_TTL {
            return Err(Error::TtlTooLong);
        }
        let (workspace, lease) =
            with_lease(self.images.restore(target, settings, Flushes::Honour, report).await?, ttl);
        let runtime = Arc::clone(self);
        to_the_end(async move { runtime.adopt(workspace, lease).await }).await
    }

    /// Makes a new machine a leased VM.
    pub(crate) async fn adopt(&self, workspace: Workspace, lease: Lease) -> Result<VmInfo> {
        let (machine, id) = (workspace.machine(), workspace.machine().id());
        // A VM that is detached and has no lease ends when the next daemon deletes its directory.
        let record = async {
            machine.detach().await?;
            let (lease, directory) = (lease.clone(), self.host.directory(id));
            Ok::<_, Error>(rewarm_machine::blocking(move || lease.write(&directory)).await?)
        };
        let (ready, recorded) = tokio::join!(machine.ready(), record);
        if let Err(error) = ready.map_err(Error::from).and(recorded) {
            machine.stop().await;
            self.host.delete(id).await;
            return Err(error);
        }
        Ok(self.insert(id, true, lease, Some(Arc::new(workspace))))
    }

    fn insert(&self, id: VmId, is_leased: bool, lease: Lease, workspace: Option<Arc<Workspace>>) -> VmInfo {
        let vm = Vm::new(id, self.host.directory(id), is_leased, lease, workspace);
        self.table().insert(id, Arc::clone(&vm));
        vm.info()
    }

    /// Every VM, oldest first.
    pub fn list(&self) -> Vec<VmInfo> {
        let mut list: Vec<_> = self.vms().iter().map(|vm| vm.info()).collect();
        list.sort_by_key(|info| info.created);
        list
    }

    /// One VM.
    pub fn info(&self, id: &str) -> Result<VmInfo> {
        Ok(self.find(id)?.info())
    }

    /// Uses a VM. One that is paused is resumed, and leased anew for as long as before.
    pub async fn hold(self: &Arc<Self>, id: &str) -> Result<(VmInfo, Hold)> {
        let vm = self.find(id)?;
        let running = {
            let status = vm.status();
            status.workspace.clone().filter(|_| !status.is_pausing)
        };
        let workspace = match running {
            Some(workspace) => workspace,
            None => self.in_turn(id, |runtime, turn| async move { runtime.running(&turn).await }).await?,
        };
        Ok((vm.info(), Hold { runtime: Arc::clone(self), workspace, owns_vm: false }))
    }

    /// A VM's console log and, while it runs, each service's name and the end of its log.
    pub async fn logs(&self, id: &str) -> Result<(String, Vec<(String, String)>)> {
        let vm = self.find(id)?;
        let console =
            rewarm_vmm::Vm::log(&self.host.directory(vm.id)).map_err(rewarm_machine::Error::from)?;
        let workspace = vm.status().workspace.clone();
        match workspace {
            Some(workspace) => Ok((console, workspace.service_logs().await?)),
            None => Ok((console, Vec::new())),
        }
    }

    /// Ends a VM and deletes its files. Its snapshots and its forks stay.
    pub async fn remove(self: &Arc<Self>, id: &str) -> Result<VmInfo> {
        let (runtime, vm) = (Arc::clone(self), self.find(id)?);
        to_the_end(async move {
            // Ending it first cuts short a capture that is waiting for the guest.
            vm.stop().await;
            let turn = Arc::clone(&vm).turn().await?;
            vm.stop().await;
            runtime.host.delete(vm.id).await;
            runtime.table().remove(&vm.id);
            turn.mark_removed();
            Ok(VmInfo { state: VmState::Stopped, pid: None, ..vm.info() })
        })
        .await
    }

    /// Ends every VM's process, without storing its memory. Leased ones keep their disks.
    pub async fn stop_all(&self) {
        futures_util::future::join_all(self.vms().iter().map(|vm| vm.stop())).await;
    }

    /// Lets go of every VM: leased ones go on running, and this waits for the others to end.
    pub async fn close(&self) {
        for vm in self.vms() {
            drop(vm.turn().await);
        }
        self.table().clear();
        self.host.wait_for_machines().await;
    }

    /// Does `work` with a leased VM's turn. Once it has the turn it goes on, even if the caller goes away.
    pub(crate) async fn in_turn<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        id: &str,
        work: impl FnOnce(Arc<Self>, Turn) -> Work,
    ) -> Result<T> {
        let vm = self.find(id)?;
        if !vm.is_leased {
            return Err(Error::NotLeased(vm.id));
        }
        to_the_end(work(Arc::clone(self), vm.turn().await?)).await
    }

    /// What is left behind only takes space, and the next resume tries again.
    pub(crate) async fn clear(&self, id: VmId) {
        if let Err(error) = self.host.clear(id).await {
            tracing::warn!("cannot delete the overlay of {id}: {error}");
        }
    }

    pub(crate) fn vms(&self) -> Vec<Arc<Vm>> {
        self.table().values().cloned().collect()
    }

    fn find(&self, id: &str) -> Result<Arc<Vm>> {
        id.parse()
            .ok()
            .and_then(|id| self.table().get(&id).cloned())
            .ok_or_else(|| Error::Unknown(id.to_owned()))
    }

    fn table(&self) -> MutexGuard<'_, BTreeMap<VmId, Arc<Vm>>> {
        self.vms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn with_lease(
    Restored { workspace, lineage, origin, launch }: Restored,
    ttl: Duration,
) -> (Workspace, Lease) {
    let (created, policy, limits) = (SystemTime::now(), launch.policy, launch.limits);
    (
        workspace,
        Lease { created, deadline: created + ttl, ttl, paused: None, lineage, origin, policy, limits },
    )
}

/// Runs `work` as a task of its own, so that a client that goes away cannot leave it half done.
async fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
