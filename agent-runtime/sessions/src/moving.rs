//! Sessions in a fleet. A host loads one only with its claim, which its children and their VMs share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use rewarm_fleet::Claim;
use rewarm_leases::Loss;
use rewarm_types::session::Entry;

use crate::Sessions;
use crate::log::State;

const MAX_NAMED_FILES: usize = 20;

impl Sessions {
    /// Waits until no turn runs under a claim that is [leaving](Claim::set_leaving). The result keeps what lets the
    /// turns go on here, should the claim stay after all.
    pub async fn halt(self: &Arc<Self>, claim: &Claim) -> impl FnOnce() + Send + use<> {
        let sessions = Arc::clone(self);
        let halted = self.loaded_under(claim);
        for session in &halted {
            drop(session.exclusive.lock().await);
        }
        move || halted.iter().for_each(|session| sessions.drive(session))
    }
}

/// Says what a session has lost with its host. `None` if the VM has nothing to go on from.
pub(crate) fn describe_loss(state: &State, Loss { uploaded }: Loss) -> Option<String> {
    let is_its_snapshot = |entry: &Entry| match entry {
        Entry::TurnEnded { snapshot: Some(snapshot), .. } | Entry::Saved { snapshot } => {
            state.snapshot == Some(*snapshot)
        }
        Entry::Rewound { .. } | Entry::Forked { .. } => true,
        _ => false,
    };
    let events = || (1..=state.len()).map(|position| state.event(position));
    // A VM that was never uploaded is as the session's latest snapshot left it.
    let time =
        uploaded.or_else(|| events().rfind(|event| is_its_snapshot(&event.entry)).map(|event| event.time))?;
    Some(format!(
        "The session's host was lost. The VM goes on from its last upload, at {}. {}",
        humantime::format_rfc3339_seconds(time),
        lost_since(state, time)
    ))
}

/// The calls from after `time`, whose effects are gone.
pub(crate) fn lost_since(state: &State, time: SystemTime) -> String {
    let mut calls = 0;
    let mut files = BTreeSet::new();
    for event in (1..=state.len()).map(|position| state.event(position)).filter(|event| event.time > time) {
        match &event.entry {
            Entry::ToolStarted { .. } => calls += 1,
            Entry::ToolResult { effect: Some(effect), .. } => {
                files.extend(effect.written().into_iter().map(|(path, _)| &**path))
            }
            _ => {}
        }
    }
    let files: Vec<_> = files.into_iter().take(MAX_NAMED_FILES).collect();
    if calls == 0 {
        return "No tool call was made since then.".to_owned();
    }
    let plural = if calls == 1 { "" } else { "s" };
    let edits =
        if files.is_empty() { String::new() } else { format!(", with the edits to {}", files.join(", ")) };
    format!("What {calls} tool call{plural} did in it since then is lost{edits}.")
}
