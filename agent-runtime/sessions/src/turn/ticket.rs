//! What a turn is given before it starts.

use std::sync::Arc;

use rewarm_model::Model;
use tokio_util::sync::CancellationToken;

use crate::Environment;

/// What lets a prompt's turn run.
#[derive(Clone)]
pub(crate) struct Ticket {
    pub(crate) environment: Arc<Environment>,
    /// An agent brings its own.
    pub(crate) model: Option<Model>,
    pub(crate) cancel: CancellationToken,
}

impl Ticket {
    pub(crate) fn new(environment: Arc<Environment>, model: Option<Model>) -> Self {
        Self { environment, model, cancel: CancellationToken::new() }
    }
}
