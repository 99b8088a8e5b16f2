//! The table of this host's VMs: starting them, using them and removing them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rewarm_blockstore::Flushes;
use rewarm_fleet::{Catalog, Claim, Fleet};
use rewarm_images::{Found, Images, Reporter, Restored, Settings, Workspace};
use rewarm_machine::{Clock, Host, Launch, Locks, blocking, lock, to_the_end};
use rewarm_records::{Change, Lease, Records, SavedVm, Terms, Unit, VmRecord};
use rewarm_types::VmId;
use rewarm_types::image::Target;
use rewarm_types::vm::{VmInfo, VmState};
use tokio_util::task::TaskTracker;

use crate::capacity::Capacity;
use crate::deadlines::check_terms;
use crate::measure::Observer;
use crate::moving::IfLost;
use crate::pool::Warm;
use crate::vm::{Status, Vm, VmGuard};
use crate::{Error, Measure, Result};

/// The images, snapshots and VMs of one data directory.
pub struct Runtime {
    host: Arc<Host>,
    catalog: Arc<Catalog>,
    images: Images,
    vms: Mutex<BTreeMap<VmId, Arc<Vm>>>,
    pub(crate) capacity: Capacity,
    /// Held during a warm-up, so that many calls make one VM.
    pub(crate) warming: tokio::sync::Mutex<()>,
    /// Warm VMs that are being ended.
    pub(crate) discarding: TaskTracker,
    pub(crate) observer: OnceLock<Observer>,
    /// Held from before a VM has its files or its row until it is in the table.
    pub(crate) arriving: Locks<VmId>,
    pub(crate) is_closed: AtomicBool,
}

/// The use of a running VM. A VM that is not leased ends when this is dropped.
pub struct InUse {
    runtime: Arc<Runtime>,
    vm: Arc<Vm>,
    workspace: Arc<Workspace>,
}

impl std::ops::Deref for InUse {
    type Target = Workspace;

    fn deref(&self) -> &Workspace {
        &self.workspace
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.vm.status().last_used = self.runtime.clock().instant();
        if !self.vm.is_leased {
            self.runtime.take_out(self.vm.id);
        }
    }
}

impl Runtime {
    /// Finds the leased VMs of an earlier daemon again, and deletes what its other VMs left.
    pub async fn open(host: Arc<Host>, catalog: Arc<Catalog>) -> Result<Arc<Self>> {
        let runtime = Arc::new(Self {
            images: Images::new(Arc::clone(&host), Arc::clone(&catalog)),
            host,
            catalog,
            vms: Mutex::default(),
            capacity: Capacity::default(),
            warming: tokio::sync::Mutex::default(),
            discarding: TaskTracker::new(),
            observer: OnceLock::new(),
            arriving: Locks::default(),
            is_closed: AtomicBool::new(false),
        });
        runtime.recover_all().await.map(|()| runtime)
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

    /// The fleet, which may be this host alone.
    pub fn fleet(&self) -> &Arc<Fleet> {
        self.catalog.fleet()
    }

    /// The database.
    pub fn records(&self) -> &Arc<Records> {
        self.fleet().records()
    }

    /// The clock.
    pub fn clock(&self) -> &Arc<dyn Clock> {
        self.host.clock()
    }

    /// Restores a VM for one request. A crash would discard it, so its flushes are ignored.
    pub async fn restore(
        self: &Arc<Self>,
        target: Target,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<(VmInfo, InUse)> {
        let found = self.timed("find", self.images.find(target, settings, report)).await?;
        self.restore_found(found, settings, report).await
    }

    /// The same for a VM that is to run the project's tests.
    pub async fn restore_for_tests(
        self: &Arc<Self>,
        target: Target,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<(VmInfo, InUse)> {
        let mut found = self.timed("find", self.images.find(target, settings, report)).await?;
        found.is_for_tests = true;
        self.restore_found(found, settings, report).await
    }

    /// [`Self::restore`], for what was `found`.
    pub async fn restore_found(
        self: &Arc<Self>,
        found: Found,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<(VmInfo, InUse)> {
        let _place = self.timed("queue", self.places(1)).await?;
        let (workspace, record) = self.start(found, settings, Flushes::Ignore, report).await?;
        let workspace = Arc::new(workspace);
        let status =
            Status { workspace: Some(Arc::clone(&workspace)), ..self.new_status(record, Terms::default()) };
        let vm = self.insert(workspace.machine().id(), false, status);
        Ok((vm.info(), InUse { runtime: Arc::clone(self), vm, workspace }))
    }

    /// Leases a VM: a warm one if there is one and `target` has no files to bring in, or else a new one.
    pub async fn lease(
        self: &Arc<Self>,
        target: Target,
        terms: Terms,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<VmInfo> {
        check_terms(terms)?;
        let may_be_warm = matches!(target, Target::Image(_) | Target::Repository(_));
        let found = self.timed("find", self.images.find(target, settings, report)).await?;
        if may_be_warm && found.changes.as_ref().is_none_or(|changes| !changes.has_files()) {
            let warm = self.take_warm(&found, terms, settings).await?;
            self.note(Measure::Pool { hit: warm.is_some() });
            if let Some(vm) = warm {
                if let Some(changes) = found.changes.filter(|changes| changes.git.is_some()) {
                    let bring_in = async {
                        let (_, workspace) = self.use_vm(vm.id).await?;
                        Ok(workspace.bring_in(changes, report).await?)
                    };
                    if let Err(error) = Box::pin(bring_in).await {
                        return self.remove(vm.id).await.and(Err(error));
                    }
                }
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
        check_terms(terms)?;
        let place = self.timed("queue", self.places(1)).await?;
        let (workspace, record) = self.start(found, settings, Flushes::Honour, report).await?;
        let runtime = Arc::clone(self);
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
        Ok(self.new_record(restored))
    }

    pub(crate) fn new_record(&self, restored: Restored) -> (Workspace, VmRecord) {
        let Restored { workspace, lineage, origin, launch: Launch { policy, limits, .. } } = restored;
        (workspace, VmRecord { created: self.clock().now(), paused: None, lineage, origin, policy, limits })
    }

    fn new_status(&self, record: VmRecord, terms: Terms) -> Status {
        Status::new(record, terms.starting_at(self.clock().now()), self.clock().instant())
    }

    /// Makes a new machine a leased VM, or a warm one.
    pub(crate) async fn adopt(
        &self,
        workspace: Workspace,
        record: VmRecord,
        terms: Terms,
        warm: Option<Warm>,
    ) -> Result<VmInfo> {
        let machine = workspace.machine();
        let id = workspace.machine().id();
        let _arriving = self.arriving.take(id).await;
        let mut status = Status { warm, ..self.new_status(record, terms) };
        // A VM that is detached and has no row ends when the next daemon deletes its directory.
        let save = async {
            machine.detach().await?;
            if status.warm.is_none() {
                let claim = status.claim.insert(self.fleet().claim(&Unit::Vm(id)).await?);
                self.write_row(id, claim, &status.record, status.lease, VmState::Running).await?;
                self.records().sync().await?;
            }
            Ok::<_, Error>(())
        };
        let (ready, saved) = tokio::join!(self.timed("wake", machine.ready()), save);
        if let Err(error) = ready.map_err(Error::from).and(saved) {
            machine.stop().await;
            if let Some(claim) = &status.claim {
                _ = self.fleet().remove_vm(id, claim).await;
            }
            self.host.delete(id).await;
            return Err(error);
        }
        let status =
            Status { workspace: Some(Arc::new(workspace)), saved_as: Some(VmState::Running), ..status };
        Ok(self.insert(id, true, status).info())
    }

    /// Writes a VM's row, once the bucket has the record's origin. It is durable after the next [`Records::sync`].
    pub(crate) async fn write_row(
        &self,
        id: VmId,
        claim: &Claim,
        record: &VmRecord,
        lease: Lease,
        state: VmState,
    ) -> Result<()> {
        let is_stopped = state == VmState::Stopped;
        let vm = SavedVm { record, lease, unit: claim.unit(), is_stopped, time: self.clock().now() };
        Ok(self.fleet().save_vm(id, vm, claim).await?)
    }

    /// Changes a leased VM's record, durably, and then its entry here together with its workspace.
    pub(crate) async fn save(
        &self,
        guard: &VmGuard,
        record: VmRecord,
        workspace: Option<Arc<Workspace>>,
    ) -> Result<()> {
        let state = if record.paused.is_some() { VmState::Paused } else { VmState::Running };
        let (claim, lease, earlier) = {
            let mut status = guard.vm.status();
            status.saved_as = None;
            (
                status.claim.clone().ok_or(Error::NotLeased(guard.vm.id))?,
                status.lease,
                status.record.origin.clone(),
            )
        };
        if earlier != record.origin {
            let host = Arc::clone(&self.host);
            let pins = blocking(move || earlier.pin(host.store())).await.unwrap_or_default();
            guard.vm.status().unsaved_pins.extend(pins);
        }
        let saved = async {
            self.write_row(guard.vm.id, &claim, &record, lease, state).await?;
            Ok::<_, Error>(self.records().sync().await?)
        };
        saved.await.inspect_err(|_| self.records().announce(Change::Vms))?;
        let mut status = guard.vm.status();
        status.record = record;
        status.workspace = workspace;
        status.saved_as = Some(state);
        status.unsaved_pins.clear();
        status.loss = None;
        status.last_used = self.clock().instant();
        self.records().announce(Change::Vms);
        Ok(())
    }

    pub(crate) fn insert(&self, id: VmId, is_leased: bool, status: Status) -> Arc<Vm> {
        let vm = Vm::new(id, self.fleet().host(), is_leased, status);
        self.table().insert(id, Arc::clone(&vm));
        if is_leased {
            self.records().announce(Change::Vms);
        }
        vm
    }

    pub(crate) fn take_out(&self, id: VmId) {
        self.table().remove(&id);
        self.records().announce(Change::Vms);
    }

    /// Uses a VM. One that is paused is resumed, and leased anew for as long as before.
    pub async fn use_vm(self: &Arc<Self>, id: VmId) -> Result<(VmInfo, InUse)> {
        let vm = self.obtain(id, IfLost::Refuse).await?;
        let running = {
            let status = vm.status();
            status.workspace.clone().filter(|_| !status.is_pausing)
        };
        let resume = |runtime: Arc<Self>, guard: VmGuard| async move {
            runtime.running(&guard).await.map(|workspace| (Arc::clone(&guard.vm), workspace))
        };
        let (vm, workspace) = match running {
            Some(workspace) => (vm, workspace),
            None => self.with_guard(id, resume).await?,
        };
        Ok((vm.info(), InUse { runtime: Arc::clone(self), vm, workspace }))
    }

    /// A VM's console log and, while it runs, each service's name and the end of its log.
    pub async fn logs(&self, id: VmId) -> Result<(String, Vec<(String, String)>)> {
        let Some(vm) = self.find(id) else { return self.info(id).await.map(|_| Default::default()) };
        let directory = self.host.directory(id);
        let console =
            blocking(move || rewarm_vmm::Vm::log(&directory)).await.map_err(rewarm_machine::Error::from)?;
        let workspace = vm.status().workspace.clone();
        match workspace {
            Some(workspace) => Ok((console, workspace.service_logs().await?)),
            None => Ok((console, Vec::new())),
        }
    }

    /// Ends a VM and deletes its files. Its snapshots and its forks stay.
    pub async fn remove(self: &Arc<Self>, id: VmId) -> Result<VmInfo> {
        let runtime = Arc::clone(self);
        to_the_end(async move {
            // A VM is not ended for a removal that the database is known to refuse.
            runtime.records().check_answers()?;
            // Ending it first cuts short a capture that is waiting for the guest.
            runtime.obtain(id, IfLost::Take).await?.stop().await;
            let guard = runtime.guard_of(id).await?;
            let vm = Arc::clone(&guard.vm);
            runtime.delete(guard).await?;
            Ok(VmInfo { state: VmState::Stopped, pid: None, ..vm.info() })
        })
        .await
    }

    pub(crate) async fn delete(&self, guard: VmGuard) -> Result<()> {
        let claim = guard.vm.status().claim.clone();
        if let Some(claim) = claim {
            self.fleet().remove_vm(guard.vm.id, &claim).await?;
        }
        self.drop_here(guard).await;
        Ok(())
    }

    /// Ends a VM's process and deletes its files.
    pub(crate) async fn drop_here(&self, guard: VmGuard) {
        guard.vm.stop().await;
        self.host.delete(guard.vm.id).await;
        self.take_out(guard.vm.id);
        guard.mark_removed();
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
            drop(vm.guard().await);
        }
        self.is_closed.store(true, Ordering::SeqCst);
        self.table().clear();
        self.host.wait_for_machines().await;
    }

    /// Does `work` with a leased VM's guard. Once it has the guard it goes on, even if the caller goes away.
    pub(crate) async fn with_guard<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        id: VmId,
        work: impl FnOnce(Arc<Self>, VmGuard) -> Work,
    ) -> Result<T> {
        let vm = self.obtain(id, IfLost::Refuse).await?;
        if !vm.is_leased {
            return Err(Error::NotLeased(id));
        }
        self.wait_until_attached(&vm).await?;
        to_the_end(work(Arc::clone(self), self.guard_of(id).await?)).await
    }

    /// Waits for a VM's guard. In a fleet, this host may let go of a paused VM during the wait, and then claims it
    /// again.
    async fn guard_of(self: &Arc<Self>, id: VmId) -> Result<VmGuard> {
        loop {
            if let Ok(guard) = self.obtain(id, IfLost::Refuse).await?.guard().await {
                return Ok(guard);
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

    /// A VM that this host has, unless it is a warm one.
    pub(crate) fn find(&self, id: VmId) -> Option<Arc<Vm>> {
        let found = self.table().get(&id).cloned();
        found.filter(|vm| vm.is_visible())
    }

    pub(crate) fn table(&self) -> MutexGuard<'_, BTreeMap<VmId, Arc<Vm>>> {
        lock(&self.vms)
    }
}
