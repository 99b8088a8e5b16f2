//! What each provider's protocol gives the client.

use rewarm_types::model::Reply;
use serde_json::Value;

use crate::error::Failure;

/// One provider's stream of events.
pub(crate) trait Decoder: Send {
    fn take(&mut self, event: &Value, on_text: &mut dyn FnMut(&str));
    /// `has_ended` if the stream had its last event.
    fn finish(self: Box<Self>, has_ended: bool) -> Result<Reply, Failure>;
}
