//! The model's side of memories: it reads them, and proposes changes.

use rewarm_types::ProposalId;
use rewarm_types::model::Call;
use rewarm_types::session::{MemoryInfo, Scope};
use serde::Deserialize;

use super::{Done, Tools, invalid, parse};
use crate::memories::MAX_MEMORY_BYTES;
use crate::{Result, to_json};

#[derive(Deserialize)]
struct Memory {
    action: Action,
    scope: Scope,
    name: String,
    text: Option<String>,
    when: Option<Vec<String>>,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Read,
    Save,
    Remove,
}

impl Tools {
    pub(super) async fn memory(&self, call: &Call) -> Result<Done> {
        let Memory { action, scope, name, text, when, reason } = parse(call)?;
        if self.work.origin.untrusted {
            return Err(invalid("a session that an outsider's text steers has no memories"));
        }
        let work = &self.work;
        let name = name.strip_prefix(&format!("{}/", scope.name())).unwrap_or(&name);
        let folder = scope.folder(&work.asked.user, &work.origin.source);
        let present = work.sessions.records().memories_in(&folder).await?;
        let present =
            present.into_iter().find(|memory| memory.file.file_stem().is_some_and(|stem| stem == name));

        let is_plain = (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let (file, text) = match (action, present, text.filter(|text| !text.trim().is_empty())) {
            (Action::Read, Some(memory), _) => return Ok(Done::saying(memory.text.unwrap_or_default())),
            (Action::Remove, Some(memory), _) => (memory.file, None),
            (Action::Read | Action::Remove, None, _) => {
                return Err(invalid(format!("there is no memory {}/{name}", scope.name())));
            }
            (Action::Save, _, None) => return Err(invalid("`text` is needed to save a memory")),
            (Action::Save, None, _) if !is_plain => {
                return Err(invalid("a memory's name has up to 64 letters, digits and hyphens"));
            }
            (Action::Save, present, Some(text)) => {
                let text =
                    format!("---\nwhen: {}\n---\n{}\n", to_json(&when.unwrap_or_default()), text.trim());
                if text.len() > MAX_MEMORY_BYTES {
                    return Err(invalid("a memory is at most 4 KiB"));
                }
                (present.map_or_else(|| folder.join(format!("{name}.md")), |memory| memory.file), Some(text))
            }
        };
        self.begin(call, None, Vec::new()).await?;
        let id = ProposalId::random();
        let reason = reason.map(|reason| format!("{reason:.500}"));
        work.sessions
            .propose(
                id,
                &MemoryInfo {
                    id: Some(id),
                    scope,
                    file,
                    text,
                    reason,
                    session: Some(work.log.id),
                    decision: None,
                },
            )
            .await?;
        Ok(Done::saying(format!(
            "Proposed as {id}. It takes effect once a person runs `rewarm memory approve {id}`."
        )))
    }
}
