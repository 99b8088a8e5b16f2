//! The audit log.

use std::sync::{Arc, Mutex};

use rewarm_api::Audited;
use rewarm_machine::lock;

use crate::state::State;

/// The ids that a request's path does not show, gathered while it is served.
#[derive(Clone, Default)]
pub struct Objects(Arc<Mutex<Vec<String>>>);

impl Objects {
    /// Adds one.
    pub fn add(&self, id: String) {
        lock(&self.0).push(id);
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }
}

impl State {
    /// The request has been served by now, so a failure can only be logged.
    pub(crate) async fn audit(&self, entry: Audited) {
        if let Err(error) = self.records.audit(&entry).await {
            tracing::error!("cannot add to the audit log: {error}: {}", crate::to_json(&entry));
        }
    }
}
