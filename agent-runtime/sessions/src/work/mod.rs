//! Where a turn's work happens: its VM, the checkout in that, and the repository outside.

mod changed_files;
mod checkout;
mod credentials;
mod large_files;
pub(crate) mod orientation;
mod output;
mod printing;
mod readiness;
mod remote;
mod revive;
mod vm;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rewarm_types::session::{Asked, Origin};

pub(crate) use self::checkout::{Committed, Outgoing, Survey};
pub(crate) use self::large_files::Taken;
pub(crate) use self::output::Output;
pub(crate) use self::readiness::TurnVm;
pub(crate) use self::revive::LEASE_TIME;
pub(crate) use self::vm::{AUTHOR_VARIABLES, Pipe, Vm};
use crate::knowledge::Lesson;
use crate::log::Log;
use crate::{Environment, Sessions};

/// What all parts of one turn share.
pub(crate) struct Work {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) log: Arc<Log>,
    pub(crate) environment: Arc<Environment>,
    pub(crate) origin: Origin,
    pub(crate) asked: Asked,
    news: Mutex<News>,
    /// What the command that is running has printed so far.
    printed: Mutex<Output>,
}

/// What came up beside the conversation. It is logged between replies, so that the log has the order in which the
/// model learnt of things.
#[derive(Default)]
pub(crate) struct News {
    /// The model must hear of these before its turn can end.
    pub(crate) notices: Vec<String>,
    pub(crate) lessons: Vec<Lesson>,
    /// Files that changed under the model, by their paths in the guest.
    pub(crate) changed: Vec<String>,
}

impl Work {
    pub(crate) fn new(
        sessions: &Arc<Sessions>,
        log: &Arc<Log>,
        prompt: u64,
        environment: Arc<Environment>,
    ) -> Arc<Self> {
        let state = log.state();
        let origin = state.origin().clone();
        let asked = state.prompt(prompt).clone();
        Arc::new(Self {
            sessions: Arc::clone(sessions),
            log: Arc::clone(log),
            environment,
            origin,
            asked,
            news: Mutex::default(),
            printed: Mutex::default(),
        })
    }

    pub(crate) fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn printed(&self) -> MutexGuard<'_, Output> {
        self.printed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A child session hands its changes to its parent, and has no branch.
    pub(crate) fn is_child(&self) -> bool {
        !self.origin.ancestors.is_empty()
    }
}
