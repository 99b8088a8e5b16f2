//! The table of VMs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use rewarm_blockstore::Flushes;
use rewarm_catalog::{Catalog, Reference};
use rewarm_imagebuilder::{Images, Reporter, Settings, Target, Workspace};
use rewarm_machine::{Host, VmId};
use rewarm_network::Policy;
use rewarm_vmm::{Engine, Vm};
use serde::{Deserialize, Serialize};

use crate::lease::{Lease, MAX_TTL};
use crate::{Error, Result};

/// What a VM is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VmState {
    /// Its vCPUs run.
    Running,
    /// Its lease has run out. It keeps its memory, and the next command resumes it.
    Paused,
    /// Its guest has ended, or its host was restarted.
    Stopped,
}

/// A VM as users see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VmInfo {
    /// Its id.
    pub id: VmId,
    /// The generation that it was restored from.
    pub image: Reference,
    /// Its engine.
    pub engine: Engine,
    /// What it is doing.
    pub state: VmState,
    /// The VM process's id, unless it has stopped.
    pub pid: Option<u32>,
    /// When it was restored.
    #[serde(with = "humantime_serde")]
    pub created: SystemTime,
    /// When its lease runs out. A VM that serves one `run` has none.
    #[serde(with = "humantime_serde")]
    pub deadline: Option<SystemTime>,
}

/// The images and VMs of one data directory.
pub struct Runtime {
    host: Arc<Host>,
    images: Images,
    vms: Mutex<BTreeMap<VmId, Entry>>,
    /// Pausing and resuming take turns, so that a VM's state and its entry agree.
    switching: tokio::sync::Mutex<()>,
}

struct Entry {
    info: VmInfo,
    lease: Option<Lease>,
    /// Absent once it has stopped. Each [`Hold`] has a reference too.
    workspace: Option<Arc<Workspace>>,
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
            self.runtime.vms().remove(&self.workspace.machine().id());
        }
    }
}

impl Runtime {
    /// Finds the leased VMs of an earlier daemon again, and deletes what its other VMs left.
    pub async fn open(host: Arc<Host>, catalog: Arc<Catalog>) -> Result<Arc<Self>> {
        let images = Images::new(Arc::clone(&host), catalog);
        let runtime = Arc::new(Self { host, images, vms: Mutex::default(), switching: Default::default() });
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
        let policy = Policy { allow_private: lease.allow_private.clone(), ..Policy::default() };
        let attached = Workspace::attach(&self.host, id, lease.plan.clone(), &policy).await;
        let workspace =
            attached.inspect_err(|error| tracing::warn!("{id} has stopped: {error}")).ok().map(Arc::new);
        let info = VmInfo {
            id,
            image: lease.image.clone(),
            engine: lease.engine,
            state: if workspace.is_some() { VmState::Running } else { VmState::Stopped },
            pid: workspace.as_ref().map(|workspace| workspace.machine().pid()),
            created: lease.created,
            deadline: Some(lease.deadline),
        };
        self.vms().insert(id, Entry { info, lease: Some(lease), workspace });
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
        let (image, workspace) = self.images.restore(target, settings, Flushes::Ignore, report).await?;
        let workspace = Arc::new(workspace);
        let info = self.insert(image, settings, None, Arc::clone(&workspace));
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
        let (image, workspace) = self.images.restore(target, settings, Flushes::Honour, report).await?;
        workspace.machine().ready().await?;
        // A task of its own, so that a client that goes away now cannot leave a VM detached but unlisted.
        let (runtime, settings) = (Arc::clone(self), settings.clone());
        let record = async move {
            let (engine, allow_private) = (settings.platform.engine(), settings.policy.allow_private.clone());
            let lease = Lease::new(image.clone(), engine, ttl, allow_private, workspace.plan().clone());
            lease.write(runtime.host.directory(workspace.machine().id())).await?;
            workspace.machine().detach().await?;
            Ok(runtime.insert(image, &settings, Some(lease), Arc::new(workspace)))
        };
        tokio::spawn(record).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    fn insert(
        &self,
        image: Reference,
        settings: &Settings,
        lease: Option<Lease>,
        workspace: Arc<Workspace>,
    ) -> VmInfo {
        let info = VmInfo {
            id: workspace.machine().id(),
            image,
            engine: settings.platform.engine(),
            state: VmState::Running,
            pid: Some(workspace.machine().pid()),
            created: SystemTime::now(),
            deadline: lease.as_ref().map(|lease| lease.deadline),
        };
        self.vms().insert(info.id, Entry { info: info.clone(), lease, workspace: Some(workspace) });
        info
    }

    /// Every VM, oldest first.
    pub fn list(&self) -> Vec<VmInfo> {
        let mut vms = self.vms();
        vms.values_mut().for_each(Entry::notice_stop);
        let mut list: Vec<_> = vms.values().map(|entry| entry.info.clone()).collect();
        list.sort_by_key(|info| info.created);
        list
    }

    /// Uses a VM. One whose lease has run out is resumed, and leased anew for as long as before.
    pub async fn hold(self: &Arc<Self>, id: &str) -> Result<(VmInfo, Hold)> {
        let _turn = self.switching.lock().await;
        let (mut info, lease, workspace) =
            self.with_entry(id, |entry| (entry.info.clone(), entry.lease.clone(), entry.workspace.clone()))?;
        let workspace = workspace.ok_or(Error::Stopped(info.id))?;
        if let (VmState::Paused, Some(mut lease)) = (info.state, lease) {
            lease.deadline = SystemTime::now() + lease.ttl;
            lease.write(self.host.directory(info.id)).await?;
            workspace.machine().resume().await?;
            (info.state, info.deadline) = (VmState::Running, Some(lease.deadline));
            self.with_entry(id, |entry| (entry.info, entry.lease) = (info.clone(), Some(lease)))?;
        }
        Ok((info, Hold { runtime: Arc::clone(self), workspace, owns_vm: false }))
    }

    /// A VM's console log and, while it runs, each service's name and the end of its log.
    pub async fn logs(&self, id: &str) -> Result<(String, Vec<(String, String)>)> {
        let (info, workspace) = self.with_entry(id, |entry| (entry.info.clone(), entry.workspace.clone()))?;
        let console = Vm::log(&self.host.directory(info.id)).map_err(rewarm_machine::Error::from)?;
        match workspace.filter(|_| info.state == VmState::Running) {
            Some(workspace) => Ok((console, workspace.service_logs().await?)),
            None => Ok((console, Vec::new())),
        }
    }

    /// Ends a VM and deletes its files.
    pub async fn remove(&self, id: &str) -> Result<VmInfo> {
        let (info, workspace) = self.with_entry(id, |entry| (entry.info.clone(), entry.workspace.clone()))?;
        if let Some(workspace) = workspace {
            workspace.machine().stop().await;
        }
        self.host.delete(info.id).await;
        self.vms().remove(&info.id);
        Ok(VmInfo { state: VmState::Stopped, pid: None, ..info })
    }

    /// Pauses each VM whose lease has run out and that nobody is using. Call it every so often.
    pub async fn pause_expired(&self) {
        let _turn = self.switching.lock().await;
        let expired = |entry: &mut Entry| {
            entry.notice_stop();
            let due = entry.info.state == VmState::Running && entry.info.deadline? <= SystemTime::now();
            entry.workspace.as_ref().filter(|workspace| due && Arc::strong_count(workspace) == 1).cloned()
        };
        let workspaces: Vec<_> = self.vms().values_mut().filter_map(expired).collect();
        for workspace in workspaces {
            let id = workspace.machine().id();
            match workspace.machine().pause().await {
                Ok(()) => drop(self.with_entry(&id.to_string(), |entry| entry.info.state = VmState::Paused)),
                Err(error) => tracing::warn!("cannot pause {id}: {error}"),
            }
        }
    }

    /// Lets go of every VM: leased ones go on running, and this waits for the others to end.
    pub async fn close(&self) {
        self.vms().clear();
        self.host.wait_for_machines().await;
    }

    fn with_entry<T>(&self, id: &str, action: impl FnOnce(&mut Entry) -> T) -> Result<T> {
        let mut vms = self.vms();
        let entry =
            id.parse().ok().and_then(|id| vms.get_mut(&id)).ok_or_else(|| Error::Unknown(id.to_owned()))?;
        entry.notice_stop();
        Ok(action(entry))
    }

    fn vms(&self) -> MutexGuard<'_, BTreeMap<VmId, Entry>> {
        self.vms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry {
    /// A VM whose channel is lost is of no more use, so its process is ended if it has not ended itself.
    fn notice_stop(&mut self) {
        if let Some(workspace) = self.workspace.take_if(|workspace| workspace.machine().guest().is_closed()) {
            (self.info.state, self.info.pid) = (VmState::Stopped, None);
            tokio::spawn(async move { workspace.machine().stop().await });
        }
    }
}
