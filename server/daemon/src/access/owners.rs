//! Whose the things are that a call does not make itself.

use std::sync::Arc;

use rewarm_api::{VmId, VmInfo};
use rewarm_images::{Reporter, Settings};
use rewarm_leases::Resumed;
use rewarm_machine::to_the_end;
use rewarm_records::Owned;

use crate::{Result, State};

impl State {
    /// Gets a VM to run. The snapshot that keeps a memory which could not go on belongs to the VM's owner.
    pub async fn resume_vm(
        self: &Arc<Self>,
        id: VmId,
        reboots: bool,
        settings: Settings,
        report: Reporter,
    ) -> Result<VmInfo> {
        let state = Arc::clone(self);
        to_the_end(async move {
            let Resumed { vm, kept } = state.runtime.resume(id, reboots, settings, report).await?;
            if let Some(kept) = kept
                && let Some(owner) = state.records.owner(Owned::Vm(id)).await?
            {
                state.records.set_owner(Owned::Snapshot(kept), &owner).await?;
            }
            Ok(vm)
        })
        .await
    }
}
