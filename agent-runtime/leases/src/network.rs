//! Changing what a leased VM may reach.

use std::sync::Arc;

use rewarm_images::Reporter;
use rewarm_types::{HostPattern, VmId};

use crate::{Result, Runtime};

impl Runtime {
    /// Replaces the list that a VM was leased with, or removes it. The operator's rules and the recipe's stay, so the VM
    /// never reaches more than one that was leased with no list. Connections that are no longer allowed are reset.
    pub async fn set_allowed(self: &Arc<Self>, id: VmId, allowed: Option<Vec<HostPattern>>) -> Result<()> {
        self.with_guard(id, move |runtime, guard| async move {
            // A guest that was offline has yet to be told to trust the host, and so must run.
            let workspace = runtime.running(&guard).await?;
            let mut record = guard.record();
            record.policy = record.policy.leased_with(allowed);
            let policy = record.policy.clone();
            runtime.save(&guard, record, Some(Arc::clone(&workspace))).await?;
            Ok(workspace.set_policy(policy, &Reporter::new(drop)).await?)
        })
        .await
    }
}
