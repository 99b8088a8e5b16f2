//! Who has each leased VM, and for what.

use std::collections::HashMap;

use rewarm_types::vm::{HolderKind, VmHolder};
use rewarm_types::{SessionId, User, VmId};
use serde::Deserialize;

use crate::sql::sql;
use crate::{Records, Result};

/// A child session has no owner of its own, and goes by its root's.
const SELECT: &str = "
    SELECT vms.id, COALESCE(roots.owner, vms.owner), sandboxes.vm, sessions.id, sessions.summary
    FROM leased_vms AS vms
    LEFT JOIN e2b_sandboxes AS sandboxes ON sandboxes.vm = vms.id
    LEFT JOIN sessions ON sessions.vm = vms.id AND sessions.state <> 'closed'
    LEFT JOIN sessions AS roots ON roots.id = COALESCE(sessions.root, sessions.id)";

type Row = (VmId, Option<User>, Option<VmId>, Option<SessionId>, Option<String>);

/// The part of a session's summary that is wanted here.
#[derive(Deserialize)]
struct Titled {
    title: String,
}

impl Records {
    /// The holders of the VMs among `ids` that are leased.
    pub async fn vm_holders(&self, ids: &[VmId]) -> Result<HashMap<VmId, VmHolder>> {
        // An id is only letters and digits.
        let ids: String = ids.iter().map(|id| format!(", '{id}'")).collect();
        let rows = sql!(format!("{SELECT} WHERE vms.id IN (''{ids})")).all(self.pool()?).await?;
        Ok(rows.into_iter().map(holder).collect())
    }
}

fn holder((vm, user, sandbox, session, summary): Row) -> (VmId, VmHolder) {
    let kind = match (session, sandbox) {
        (Some(_), _) => HolderKind::Session,
        (None, Some(_)) => HolderKind::Sandbox,
        (None, None) => HolderKind::Lease,
    };
    let titled = summary.and_then(|summary| serde_json::from_str::<Titled>(&summary).ok());
    (vm, VmHolder { kind, user, session, title: titled.map(|titled| titled.title) })
}
