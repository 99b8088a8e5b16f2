//! What a turn gets from outside its log, and cutting that down to what its user was granted.

use std::sync::Arc;

use rewarm_images::Settings;
use rewarm_types::model::Keys;
use rewarm_types::session::{Asked, Origin};
use rewarm_types::{Source, User};

use crate::Options;

/// All that a turn needs from outside its log.
#[derive(Clone)]
pub struct Environment {
    /// For its VM.
    pub settings: Settings,
    /// From `config.toml`.
    pub options: Options,
    /// For its model. They are only ever in memory.
    pub keys: Keys,
    /// What the caller made the settings from, with no key in it. It is given back after a restart.
    pub context: String,
    /// Who brought it. It may also serve the waiting prompts of others, each with its own user's rights.
    pub requester: Requester,
    /// Applies the operator's rules.
    pub confine: Confine,
}

/// Takes out of an environment all that was not granted for a task.
pub type Confine = Arc<dyn Fn(&mut Environment, &Task<'_>) + Send + Sync>;

/// Who asks for something.
#[derive(Clone, Debug)]
pub struct Requester {
    /// Their name.
    pub user: User,
    /// Whether they ask as an admin.
    pub is_admin: bool,
}

/// Work in a session, as far as rights depend on it.
pub struct Task<'a> {
    /// Who asked for it.
    pub requester: &'a Requester,
    /// The session's repository.
    pub source: &'a Source,
    /// Whether an outsider's text steers the session.
    pub is_untrusted: bool,
}

impl Environment {
    /// This environment, limited to what its requester may use in the session of `origin`.
    pub(crate) fn confined(&self, origin: &Origin) -> Self {
        self.confined_to(self.requester.clone(), origin)
    }

    /// The environment for the turn of a prompt.
    pub(crate) fn for_prompt(&self, asked: &Asked, origin: &Origin) -> Self {
        self.confined_to(Requester { user: asked.user.clone(), is_admin: asked.is_admin }, origin)
    }

    pub(crate) fn confined_to(&self, requester: Requester, origin: &Origin) -> Self {
        let task = Task { requester: &requester, source: &origin.source, is_untrusted: origin.untrusted };
        let mut confined = Self { requester: requester.clone(), ..self.clone() };
        (self.confine)(&mut confined, &task);
        confined
    }
}
