//! Recording the pages that copies of a snapshot touch, for later restores on `kvm` to map ahead.

use std::fs::File;
use std::sync::Arc;

use rewarm_blockstore::{Flushes, Pin};
use rewarm_guest::protocol::Command;
use rewarm_network::Policy;
use rewarm_vmm::{Engine, Limits, Vm};

use crate::{Host, Launch, Machine, Result, Snapshot};

const RECORDINGS_PER_COMMAND: usize = 2;

impl Host {
    /// Runs each of `commands` in a few copies of `snapshot`, and notes in it the pages that they touch. Which pages those are
    /// depends on which vCPU does what, so one copy is too few. The pin is that of the new list.
    pub async fn record_working_set(
        self: &Arc<Self>,
        snapshot: &mut Snapshot,
        commands: &[Command],
        limits: &Limits,
    ) -> Result<Option<Pin>> {
        let mut recorded = None;
        for command in std::iter::repeat_n(commands, RECORDINGS_PER_COMMAND).flatten() {
            let Some(machine) = self.start_recording(snapshot, limits).await? else { break };
            machine.run(command.clone(), None, |_, _| {}).await?;
            // Each copy maps the previous set ahead, so its own includes that.
            recorded = machine.store_working_set(Vm::save_working_set).await?;
            let working_set = recorded.as_ref().map(Pin::manifest);
            if let Some(previous) = std::mem::replace(&mut snapshot.working_set, working_set) {
                self.store().evict(previous)?;
            }
        }
        Ok(recorded)
    }

    /// Restores a copy of `snapshot` that has no network, and notes the pages that it touches. `None` on an engine
    /// that has no use for those.
    pub async fn start_recording(
        self: &Arc<Self>,
        snapshot: &Snapshot,
        limits: &Limits,
    ) -> Result<Option<Machine>> {
        if snapshot.platform.engine() != Engine::Kvm {
            return Ok(None);
        }
        let launch = Launch {
            platform: snapshot.platform.clone(),
            policy: Policy::offline(),
            limits: limits.clone(),
            flushes: Flushes::Ignore,
        };
        Ok(Some(self.start(None, snapshot, launch, true).await.inspect(Machine::wake_as_new)?))
    }
}

impl Machine {
    /// Stores the list of the pages that a [recording](Host::start_recording) machine has touched, for
    /// [`Snapshot::tests_working_set`].
    pub async fn store_tests_working_set(&self) -> Result<Option<Pin>> {
        self.store_working_set(Vm::save_large_working_set).await
    }

    async fn store_working_set(&self, save: fn(&Vm, &File) -> rewarm_vmm::Result<()>) -> Result<Option<Pin>> {
        let host = Arc::clone(self.host());
        self.on_vm(move |vm| {
            let file = rewarm_vmm::memory_file("rewarm-working-set")?;
            save(vm, &file)?;
            let stored = host.store().ingest_file(&file)?;
            Ok((stored.len > 0).then_some(stored.pin))
        })
        .await
    }
}
