//! The table of VMs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Instant, SystemTime};

use rewarm_blockstore::Flushes;
use rewarm_fleet::Turns;
use rewarm_images::{Found, Images, Reporter, Restored, Settings, Target, Workspace};
use rewarm_machine::{Host, VmId};
use rewarm_records::{Catalog, Lineage, VmRecord};
use tokio_util::task::TaskTracker;

use crate::capacity::Capacity;

use crate::measure::Observer;
use crate::pool::Warm;
use crate::vm::{Status, Turn, Vm};
use crate::{Database, Error, Measure, Result, Terms, VmInfo, VmState, to_the_end};

/// The images, snapshots and VMs of one data directory.
pub struct Runtime {
    host: Arc<Host>,
    pub(crate) catalog: Arc<Catalog>,
    images: Images,
    pub(crate) database: Arc<Database>,
    vms: Mutex<BTreeMap<VmId, Arc<Vm>>>,
    pub(crate) capacity: Capacity,
    /// Held during a warm-up, so that many calls make one VM.
    pub(crate) warming: tokio::sync::Mutex<()>,
    /// Warm VMs that are being ended.
    pub(crate) discarding: TaskTracker,
    pub(crate) observer: OnceLock<Observer>,
    /// Held from before a VM has its files or its row until it is in the table.
    pub(crate) arriving: Turns<VmId>,
    pub(crate) is_closed: AtomicBool,
}

/// The use of a running VM. A VM that is not leased ends when this is dropped.
pub struct Hold {
    runtime: Arc<Runtime>,
    vm: Arc<Vm>,
    workspace: Arc<Workspace>,
}

impl std::ops::Deref for Hold {
    type Target = Workspace;

    fn deref(&self) -> &Workspace {
        &self.workspace
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.vm.status().last_used = Instant::now();
        if !self.vm.is_leased {
            self.runtime.table().remove(&self.vm.id);
        }
    }
}

impl Runtime {
    /// Finds the leased VMs of an earlier daemon again, and deletes what its other VMs left.
    pub async fn open(host: Arc<Host>, catalog: Arc<Catalog>) -> Result<Arc<Self>> {
        let images = Images::new(Arc::clone(&host), Arc::clone(&catalog));
        let database =
            Arc::new(Database::new(host.data_dir(), host.fleet().map(|fleet| Arc::clone(fleet.link()))));
        let ids = host.directories()?;
        // A VM's work is in its own files, so it is never lost for want of its terms.
        let leases = database.leases(host.fleet().map(|_| &*ids)).await;
        let mut leases = leases.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default();
        let (vms, capacity, warming, discarding, observer, arriving, is_closed) = Default::default();
        let runtime = Arc::new(Self {
            host,
            catalog,
            images,
            database,
            vms,
            capacity,
            warming,
            discarding,
            observer,
            arriving,
            is_closed,
        });
        let mut recoveries = Vec::new();
        for id in ids {
            match (VmRecord::read(&runtime.host.directory(id)), leases.get(&id).copied()) {
                (Ok(None), _) | (_, Some((_, true))) => runtime.host.delete(id).await,
                (Ok(Some(record)), lease) => {
                    leases.remove(&id);
                    let lease = lease.map_or_else(|| Terms::default().starting_now(), |(lease, _)| lease);
                    let Some(fleet) = runtime.fleet() else {
                        recoveries.push(runtime.recover(id, record, lease, None));
                        continue;
                    };
                    match fleet.vm(&id.to_string()).await?.and_then(|row| fleet.held(&row.unit)) {
                        // It has gone on elsewhere, or was never acknowledged.
                        None => runtime.host.delete(id).await,
                        claim => recoveries.push(runtime.recover(id, record, lease, claim)),
                    }
                }
                (Err(error), _) => {
                    leases.remove(&id);
                    tracing::warn!("leaving {id} alone: {error}");
                }
            }
        }
        futures_util::future::join_all(recoveries).await;
        // In a fleet only the rows of warm VMs are surely this host's.
        leases.retain(|_, (_, is_warm)| *is_warm || runtime.fleet().is_none());
        for id in leases.into_keys() {
            _ = runtime.database.forget_lease(id).await;
        }
        Ok(runtime)
    }

    /// The store and the engines.
    pub fn host(&self) -> &Arc<Host> {
        &self.host
    }

    /// The names.
    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// The images.
    pub fn images(&self) -> &Images {
        &self.images
    }

    /// The database.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Restores a VM for one request. A crash would discard it, so its flushes are ignored.
    pub async fn restore(
        self: &Arc<Self>,
        target: Target,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<(VmInfo, Hold)> {
        let found = self.timed("find", self.images.find(target, settings, report)).await?;
        let _place = self.timed("queue", self.places(1)).await?;
        let (workspace, record) = self.start(found, settings, Flushes::Ignore, report).await?;
        let workspace = Arc::new(workspace);
        let status = Status::new(record, Terms::default().starting_now(), Some(Arc::clone(&workspace)));
        let vm = self.insert(workspace.machine().id(), false, status);
        Ok((vm.info(), Hold { runtime: Arc::clone(self), vm, workspace }))
    }

    /// Leases a VM: a warm one if there is one and `target` has no changes to bring in, or else a new one.
    pub async fn lease(
        self: &Arc<Self>,
        target: Target,
        terms: Terms,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<VmInfo> {
        let terms = terms.checked()?;
        let may_be_warm = matches!(target, Target::Image(_) | Target::Repository(_));
        let found = self.timed("find", self.images.find(target, settings, report)).await?;
        if may_be_warm && found.changes.as_ref().is_none_or(|changes| changes.is_empty()) {
            let warm = self.take_warm(&found, terms, settings).await?;
            self.note(Measure::Pool { hit: warm.is_some() });
            if let Some(vm) = warm {
                return Ok(vm);
            }
        }
        self.lease_found(found, terms, settings, report).await
    }

    /// Leases a new VM of what was `found`.
    pub async fn lease_found(
        self: &Arc<Self>,
        found: Found,
        terms: Terms,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<VmInfo> {
        let place = self.timed("queue", self.places(1)).await?;
        let ((workspace, record), runtime) =
            (self.start(found, settings, Flushes::Honour, report).await?, Arc::clone(self));
        to_the_end(async move {
            let _place = place;
            runtime.adopt(workspace, record, terms, None).await
        })
        .await
    }

    async fn start(
        &self,
        found: Found,
        settings: &Settings,
        flushes: Flushes,
        report: &Reporter,
    ) -> Result<(Workspace, VmRecord)> {
        let restored = self.timed("restore", self.images.start(&found, settings, flushes, report)).await?;
        if let Some(changes) = found.changes {
            self.timed("sync", restored.workspace.sync(changes, report)).await?;
        }
        Ok(new_record(restored))
    }

    /// Makes a new machine a leased VM, or a warm one.
    pub(crate) async fn adopt(
        &self,
        workspace: Workspace,
        record: VmRecord,
        terms: Terms,
        warm: Option<Warm>,
    ) -> Result<VmInfo> {
        let (machine, id, lease) = (workspace.machine(), workspace.machine().id(), terms.starting_now());
        let _arriving = self.arriving.take(id).await;
        // A VM that is detached and has no record ends when the next daemon deletes its directory.
        let save = async {
            self.database.save_lease(id, lease, warm.is_some()).await?;
            machine.detach().await?;
            let (kept, directory) = (record.clone(), self.host.directory(id));
            rewarm_machine::blocking(move || kept.write(&directory)).await?;
            if warm.is_some() { Ok(None) } else { self.enlist(id, &record).await }
        };
        let claim = match tokio::join!(self.timed("wake", machine.ready()), save) {
            (Ok(()), Ok(claim)) => claim,
            (ready, saved) => {
                machine.stop().await;
                self.host.delete(id).await;
                if let Some((fleet, claim)) = self.fleet().zip(saved.as_ref().ok().and_then(Option::as_ref)) {
                    _ = fleet.remove_vm(&id.to_string(), claim).await;
                }
                return Err(ready
                    .err()
                    .map_or_else(|| saved.err().expect("one of them failed"), Error::from));
            }
        };
        let status = Status::new(record, lease, Some(Arc::new(workspace)));
        Ok(self.insert(id, true, Status { warm, claim, shared_as: Some(VmState::Running), ..status }).info())
    }

    pub(crate) fn insert(&self, id: VmId, is_leased: bool, status: Status) -> Arc<Vm> {
        let vm = Vm::new(id, &self.host, is_leased, status);
        self.table().insert(id, Arc::clone(&vm));
        vm
    }

    /// Every VM on this host but the warm ones, oldest first.
    pub fn list(&self) -> Vec<VmInfo> {
        let mut list: Vec<_> = self.vms().iter().filter(|vm| vm.is_visible()).map(|vm| vm.info()).collect();
        list.sort_by_key(|info| info.created);
        list
    }

    /// One VM, on any host.
    pub fn info(&self, id: &str) -> Result<VmInfo> {
        match (self.find(id), self.fleet()) {
            (Err(_), Some(fleet)) => Ok(fleet.wait(self.locate(id))?.info()),
            (found, _) => Ok(found?.info()),
        }
    }

    /// The image that a VM descends from.
    pub fn lineage(&self, id: &str) -> Result<Lineage> {
        match (self.find(id), self.fleet()) {
            (Err(_), Some(fleet)) => Ok(fleet.wait(self.locate(id))?.record.lineage),
            (found, _) => Ok(found?.status().record.lineage.clone()),
        }
    }

    /// Uses a VM. One that is paused is resumed, and leased anew for as long as before.
    pub async fn hold(self: &Arc<Self>, id: &str) -> Result<(VmInfo, Hold)> {
        let vm = self.obtain(id, false).await?;
        let running = {
            let status = vm.status();
            status.workspace.clone().filter(|_| !status.is_pausing)
        };
        let (vm, workspace) = match running {
            Some(workspace) => (vm, workspace),
            None => {
                self.in_turn(id, |runtime, turn| async move {
                    runtime.running(&turn).await.map(|workspace| (Arc::clone(&turn.vm), workspace))
                })
                .await?
            }
        };
        Ok((vm.info(), Hold { runtime: Arc::clone(self), vm, workspace }))
    }

    /// A VM's console log and, while it runs, each service's name and the end of its log.
    pub async fn logs(&self, id: &str) -> Result<(String, Vec<(String, String)>)> {
        let Ok(vm) = self.find(id) else { return self.locate(id).await.map(|_| Default::default()) };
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
        let (runtime, id) = (Arc::clone(self), id.to_owned());
        to_the_end(async move {
            // A VM is not ended for a removal that the database is known to refuse.
            runtime.fleet().map(|fleet| fleet.link().pool()).transpose()?;
            // Ending it first cuts short a capture that is waiting for the guest.
            runtime.obtain(&id, true).await?.stop().await;
            let turn = runtime.turn_of(&id).await?;
            let vm = Arc::clone(&turn.vm);
            runtime.delete(turn).await?;
            Ok(VmInfo { state: VmState::Stopped, pid: None, ..vm.info() })
        })
        .await
    }

    pub(crate) async fn delete(&self, turn: Turn) -> Result<()> {
        let (id, is_leased, claim) = (turn.vm.id, turn.vm.is_leased, turn.vm.status().claim.clone());
        if let Some((fleet, claim)) = self.fleet().zip(claim) {
            fleet.remove_vm(&id.to_string(), &claim).await?;
        }
        self.drop_here(turn).await;
        if is_leased {
            // The next daemon drops a row that is left.
            _ = self.database.forget_lease(id).await;
        }
        Ok(())
    }

    /// Ends a VM's process and deletes its files.
    pub(crate) async fn drop_here(&self, turn: Turn) {
        turn.vm.stop().await;
        self.host.delete(turn.vm.id).await;
        self.table().remove(&turn.vm.id);
        turn.mark_removed();
    }

    /// Ends every VM's process, without storing its memory. Leased ones keep their disks.
    pub async fn stop_all(&self) {
        futures_util::future::join_all(self.vms().iter().map(|vm| vm.stop())).await;
    }

    /// Lets go of every VM: leased ones go on running, and this waits for the others to end.
    pub async fn close(&self) {
        self.discard_warm(usize::MAX, |_| true);
        self.discarding.close();
        self.discarding.wait().await;
        for vm in self.vms() {
            drop(vm.turn().await);
        }
        self.is_closed.store(true, Ordering::SeqCst);
        self.table().clear();
        self.host.wait_for_machines().await;
    }

    /// Does `work` with a leased VM's turn. Once it has the turn it goes on, even if the caller goes away.
    pub(crate) async fn in_turn<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        id: &str,
        work: impl FnOnce(Arc<Self>, Turn) -> Work,
    ) -> Result<T> {
        let vm = self.obtain(id, false).await?;
        if !vm.is_leased {
            return Err(Error::NotLeased(vm.id));
        }
        vm.wait_until_attached().await?;
        to_the_end(work(Arc::clone(self), self.turn_of(id).await?)).await
    }

    /// A paused VM may be let go of during the wait, and is then claimed again.
    async fn turn_of(self: &Arc<Self>, id: &str) -> Result<Turn> {
        loop {
            if let Ok(turn) = self.obtain(id, false).await?.turn().await {
                return Ok(turn);
            }
        }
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

    pub(crate) fn find(&self, id: &str) -> Result<Arc<Vm>> {
        let unknown = || Error::Unknown(id.to_owned());
        let id = id.parse().map_err(|_| unknown())?;
        let found = self.table().get(&id).cloned();
        match found {
            Some(vm) => Some(vm).filter(|vm| vm.is_visible()).ok_or_else(unknown),
            None => Err(self.unreadable_record(id).unwrap_or_else(unknown)),
        }
    }

    pub(crate) fn table(&self) -> MutexGuard<'_, BTreeMap<VmId, Arc<Vm>>> {
        self.vms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn new_record(Restored { workspace, lineage, origin, launch }: Restored) -> (Workspace, VmRecord) {
    let (created, policy, limits) = (SystemTime::now(), launch.policy, launch.limits);
    (workspace, VmRecord { created, paused: None, lineage, origin, policy, limits })
}
