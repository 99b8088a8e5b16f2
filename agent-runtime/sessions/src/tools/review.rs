//! Describing a change, and showing it to its model before it is committed.

use rewarm_types::session::{Description, Effect, Entry};

use super::{Done, Tools, invalid};
use crate::Result;
use crate::work::{Survey, Vm};

const MAX_BODY_BYTES: usize = 32 << 10;
/// A survey's diff is cut well after this, so a secret that lies across that cut is never shown.
const MAX_SHOWN_BYTES: usize = 24 << 10;

const ADVICE: &str = "Read it as its reviewer will. Remove any scratch files and debugging code that you left, and mend what is \
    wrong.";

impl Tools {
    pub(super) async fn describe(&self, mut description: Description) -> Result<Done> {
        let words = description.title.split_whitespace().collect::<Vec<_>>().join(" ");
        description.title = format!("{:.120}", words.replace(char::is_control, ""));
        description.body.take_if(|body| body.trim().is_empty());
        if description.title.is_empty() {
            return Err(invalid("the title is empty"));
        } else if description.body.as_ref().is_some_and(|body| body.len() > MAX_BODY_BYTES) {
            return Err(invalid("the body is longer than 32 KiB"));
        }
        let vm = self.turn_vm.writable().await?;
        let start =
            self.work.log.state().start.clone().ok_or_else(|| invalid("the session has no checkout"))?;
        let text = match vm.survey(&start, None).await? {
            None => "Noted. No file has changed yet.".to_owned(),
            Some(survey) => {
                let shown = self.shown(&survey);
                self.work.log.append(Entry::Reviewed { files: survey.files }).await?;
                format!("Noted. This is the whole change. {ADVICE}\n\n{shown}")
            }
        };
        Ok(Done::saying(text).with(Effect::Titled(description)))
    }

    /// Shows the model its change, if that touches files that it has not been shown. Returns whether it did.
    pub(crate) async fn ask_for_review(&self, vm: &Vm) -> Result<bool> {
        let log = &self.work.log;
        let (start, pushed) = {
            let state = log.state();
            (
                state.start.clone().filter(|_| state.conversation.may_have_changes),
                state.delivery.pushed.clone(),
            )
        };
        let Some(start) = start.filter(|_| !self.work.is_child()) else { return Ok(false) };
        let Some(survey) = vm.survey(&start, pushed.as_deref()).await? else { return Ok(false) };
        let as_logged = |file: &String| log.redactor().text_of(file.as_bytes());
        if survey.files.iter().map(as_logged).all(|file| log.state().conversation.reviewed.contains(&file)) {
            return Ok(false);
        }
        let text = format!(
            "Review the change before it is committed.\n{ADVICE} Call `describe`, unless its text already covers all of this. \
             Then give your last reply again.\n\n{}",
            self.shown(&survey)
        );
        let entries = [Entry::Reviewed { files: survey.files }, Entry::Told { topic: None, text }];
        log.append_all(entries.map(|entry| (log.now(), entry)).into()).await.map(|_| true)
    }

    fn shown(&self, survey: &Survey) -> String {
        let diff = self.work.log.redactor().text_of(&survey.diff);
        let end = diff.floor_char_boundary(MAX_SHOWN_BYTES);
        let rest = if end < diff.len() { "\n[The diff goes on. git shows the rest.]" } else { "" };
        format!("{}\n\n{}{rest}", survey.files.join("\n"), diff[..end].trim_end())
    }
}
