//! Which submodules the host fetches with its own credentials. Whoever can push to a repository writes its
//! `.gitmodules`, and may have no right to what that names.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use rewarm_types::Source;

/// Whose rights fetch a repository's submodules. Clones share their record of what was fetched.
#[derive(Clone)]
pub struct SubmoduleRules {
    /// By [identity](Source::identity). `None` approves all.
    approved: Option<BTreeSet<String>>,
    /// A token of whoever asked, for the repository's own server.
    pub(super) own_token: Option<String>,
    fetched: Arc<Mutex<BTreeSet<String>>>,
}

impl SubmoduleRules {
    /// The host's credentials fetch any submodule.
    pub fn any() -> Self {
        Self { approved: None, own_token: None, fetched: Arc::default() }
    }

    /// The host's credentials fetch the `approved` ones. Any other must be public, or open to `own_token`.
    pub fn only(approved: BTreeSet<String>, own_token: Option<String>) -> Self {
        Self { approved: Some(approved), own_token, fetched: Arc::default() }
    }

    pub(super) fn approves(&self, source: &Source) -> bool {
        self.approved.as_ref().is_none_or(|approved| approved.contains(&source.identity()))
    }

    pub(super) fn note(&self, source: &Source) {
        self.fetched.lock().unwrap_or_else(PoisonError::into_inner).insert(source.identity());
    }

    pub(super) fn fetched(&self) -> BTreeSet<String> {
        self.fetched.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
