//! Keeping secrets out of the log.

use rewarm_types::model::{Block, Call};
use rewarm_types::session::{Asked, Check, Entry};

use crate::redact::Redactor;

/// Hides secrets in all free text of an entry, but not in names or ids. Thinking stays as it is, or its provider would refuse it.
pub(super) fn redact(entry: &mut Entry, redactor: &Redactor) {
    let texts = match entry {
        Entry::Prompt(Asked { text, .. })
        | Entry::Edited { text, .. }
        | Entry::Told { text, .. }
        | Entry::Compacted { summary: text, .. }
        | Entry::Note { text, .. }
        | Entry::Check(Check { command: text, .. })
        | Entry::TurnEnded { message: text, .. }
        | Entry::ToolResult { text, .. } => vec![text],
        Entry::Interrupted { text, thinking } => vec![text, thinking],
        Entry::Reviewed { files } => files.iter_mut().collect(),
        Entry::Reply { reply, redacted_calls, .. } => {
            let holds_secret = |call: &&Call| redactor.find(call.arguments.as_bytes()).is_some();
            redacted_calls.extend(reply.calls().filter(holds_secret).map(|call| call.id.clone()));
            (reply.blocks.iter_mut())
                .filter_map(|block| match block {
                    Block::Text(text) => Some(text),
                    Block::Call(call) => Some(&mut call.arguments),
                    Block::Raw(_) | Block::Extra(_) => None,
                })
                .collect()
        }
        _ => Vec::new(),
    };
    texts.into_iter().for_each(|text| redactor.redact(text));
}
