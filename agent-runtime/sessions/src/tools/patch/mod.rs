//! The `apply_patch` tool, which takes the format that OpenAI's models are trained to write.

mod hunks;
mod syntax;

use std::collections::BTreeMap;
use std::fmt::Write;

use rewarm_types::model::Call;
use rewarm_types::session::Effect;
use serde::Deserialize;

use self::syntax::Section;
use super::excerpt::{changed, nearest};
use super::files::{MAX_FILE_BYTES, WRITE, absolute};
use super::{Done, Tools, invalid, parse};
use crate::work::Vm;
use crate::{Result, digest};

const MAX_SECTIONS: usize = 100;
/// Gives a moved file the mode of its original.
const COPY: &str = r#"[ ! -e "$1" ] || { mkdir -p "${2%/*}/" && cp -p "$1" "$2"; }"#;

#[derive(Deserialize)]
struct ApplyPatch {
    #[serde(alias = "patch")]
    input: String,
}

/// What a patch will do. All of it is worked out before any file is touched.
#[derive(Default)]
struct Changes {
    /// Each file's new content, unless it is removed.
    files: BTreeMap<String, Option<String>>,
    /// The old and the new path of each file that is moved.
    moves: Vec<(String, String)>,
    report: String,
}

impl Tools {
    pub(super) async fn apply_patch(&self, call: &Call) -> Result<Done> {
        let ApplyPatch { input } = parse(call)?;
        let sections = syntax::parse(&input).map_err(invalid)?;
        if sections.len() > MAX_SECTIONS {
            return Err(invalid(format!("a patch has at most {MAX_SECTIONS} files")));
        }
        let vm = self.turn_vm.writable().await?;
        let mut changes = Changes::default();
        for section in sections {
            self.work_out(&vm, section, &mut changes).await?;
        }

        self.begin(call, None, Vec::new()).await?;
        for (from, to) in &changes.moves {
            vm.attempt(COPY, &[from, to], &[], 0)
                .await?
                .output("moving a file, part of the way through the patch,")?;
        }
        let mut files = BTreeMap::new();
        for (path, content) in changes.files {
            let ran = match &content {
                Some(content) => vm.attempt(WRITE, &[&path], content.as_bytes(), 0).await?,
                None => vm.attempt(r#"rm -f "$1""#, &[&path], &[], 0).await?,
            };
            ran.output("changing a file, part of the way through the patch,")?;
            files.insert(path, content.map(|content| digest(content.as_bytes())));
        }
        Ok(Done::saying(changes.report.trim_end()).with(Effect::Patched { files }))
    }

    async fn work_out(&self, vm: &Vm, section: Section<'_>, changes: &mut Changes) -> Result<()> {
        let redactor = self.work.log.redactor();
        let as_shown = |text: &str| redactor.text_of(text.as_bytes());
        match section {
            Section::Add { path, content } => {
                let path = absolute(vm, path);
                self.refuse_to_replace(vm, &path, &content).await?;
                _ = writeln!(changes.report, "Wrote {path}.");
                changes.files.insert(path, Some(content));
            }
            Section::Delete { path } => {
                let path = absolute(vm, path);
                let exists = vm.attempt(r#"[ -f "$1" ] || [ -L "$1" ]"#, &[&path], &[], 0).await?.status == 0;
                if !changes.files.get(&path).map_or(exists, Option::is_some) {
                    return Err(invalid(format!("{path} is no file")));
                }
                self.refuse_to_replace(vm, &path, "").await?;
                _ = writeln!(changes.report, "Removed {path}.");
                changes.files.insert(path, None);
            }
            Section::Update { path, moved_to, hunks } => {
                let mut path = absolute(vm, path);
                let before = match changes.files.get(&path) {
                    Some(planned) => {
                        planned.clone().ok_or_else(|| invalid(format!("the patch removes {path} first")))?
                    }
                    None => self.load_to_change(vm, &path).await?,
                };
                let after = hunks::apply(&before, &hunks).map_err(|missing| {
                    let nearest = nearest(&as_shown(&before), &missing);
                    invalid(format!("nothing was changed, since {path} lacks these lines after the hunk before:\n{missing}\n{nearest}"))
                })?;
                if after.len() > MAX_FILE_BYTES {
                    return Err(invalid(format!("{path} would be larger than 4 MiB")));
                }
                if let Some(to) = moved_to.map(|to| absolute(vm, to)).filter(|to| *to != path) {
                    self.refuse_to_replace(vm, &to, &after).await?;
                    changes.files.insert(path.clone(), None);
                    changes.moves.push((std::mem::replace(&mut path, to.clone()), to));
                }
                _ = write!(
                    changes.report,
                    "Wrote {path}.\n{}",
                    changed(&as_shown(&before), &as_shown(&after))
                );
                changes.files.insert(path, Some(after));
            }
        }
        Ok(())
    }
}
