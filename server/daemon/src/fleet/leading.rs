//! Choosing the one host that does the fleet's chores.

use std::time::Duration;

use rewarm_api::HostState;
use rewarm_records::{Change, Unit};

use crate::State;

/// How soon a claim that failed is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Runs `chores`, which never return, whenever this host has the claim on them. It hands them on when it drains.
pub(crate) async fn as_leader<Chores: Future>(state: &State, chores: impl Fn() -> Chores) {
    // A single host has nobody to hand them to.
    let may_lead = || state.peering.is_none() || state.host_state() == HostState::Ready;
    let until = async |wanted: bool| {
        let mut changes = state.records.subscribe();
        while may_lead() != wanted {
            changes.wait_for(|change| *change == Change::Hosts).await;
        }
    };
    let lead = async || match state.runtime.fleet().wait_for(&Unit::Chores, || {}).await {
        Ok(claim) => tokio::select! {
            _ = chores() => {}
            () = claim.ending() => {}
        },
        // The heartbeat reports an outage.
        Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
    };
    loop {
        until(true).await;
        tokio::select! {
            () = lead() => {}
            () = until(false) => {}
        }
    }
}
