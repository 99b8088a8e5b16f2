//! From the model's last word to a pushed branch.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use rewarm_guest::protocol::Options;
use rewarm_images::CHECKOUT;
use rewarm_machine::blocking;
use rewarm_project::{Push, Repository};
use rewarm_types::session::{Check, Entry, Outcome, Start};

use super::proposal::Report;
use super::{Ending, Turn};
use crate::work::{Committed, Outgoing, Taken, Vm};
use crate::{Error, Result};

/// How often the model is sent back to work in one turn.
const MAX_REFUSALS: usize = 5;
/// How often others may push between a fetch and the push that follows it.
const MAX_RACES: usize = 3;

/// How many files a message names.
const MAX_NAMED_FILES: usize = 20;

/// How far a delivery got.
enum Delivery {
    /// The turn has changed nothing that can be pushed. The caveat is for people.
    Nothing {
        caveat: Option<String>,
    },
    Done {
        caveat: Option<String>,
    },
    Refused(Refusal),
    /// The work could be pushed, and may not be what the model meant. It is asked once.
    Doubted(String),
}

struct Refusal {
    /// Stands for the work, so that it shows when the model has changed nothing.
    work: String,
    /// A line for people.
    reason: String,
    /// The rest, for the model.
    details: String,
}

/// Whether the model can still be sent back to work.
#[derive(Clone, Copy, PartialEq)]
enum Chance {
    Another,
    Last,
}

impl Turn {
    /// `None` if the model has been told to go on.
    pub(super) async fn deliver(&mut self, vm: &Vm, said: &str) -> Result<Option<Ending>> {
        match self.attempt_delivery(vm, said, Chance::Another).await? {
            Delivery::Nothing { caveat } => Ok(Some((Outcome::Answered, with_caveat(said, caveat)))),
            Delivery::Done { caveat } => Ok(Some((Outcome::Delivered, with_caveat(said, caveat)))),
            Delivery::Doubted(doubt) => {
                self.work.log.tell(format!("The work is not pushed yet. {doubt}")).await?;
                self.doubts.push(doubt);
                Ok(None)
            }
            Delivery::Refused(Refusal { work, reason, details }) => {
                self.work.log.tell(format!("The work was not pushed: {reason}.\n\n{details}")).await?;
                let has_given_up = self.refused.last() == Some(&work) || self.refused.len() == MAX_REFUSALS;
                self.refused.push(work);
                Ok(has_given_up.then(|| (Outcome::Failed, format!("the work was not pushed: {reason}"))))
            }
        }
    }

    /// Delivers what a turn had when its budget ran out, if that passes the checks.
    pub(super) async fn keep_unfinished(&mut self, (outcome, message): Ending) -> Result<Ending> {
        self.close_calls(&message).await?;
        let Ok(vm) =
            tokio::time::timeout(self.work.asked.budget.max_time(), self.tools.turn_vm.writable()).await
        else {
            return Ok((outcome, message));
        };
        let vm = vm?;
        let summary = format!("This work is unfinished: {message}.");
        let rest = match self.attempt_delivery(&vm, &summary, Chance::Last).await {
            Ok(Delivery::Nothing { caveat }) => with_caveat("", caveat),
            Ok(Delivery::Done { caveat }) => with_caveat("; what it had is pushed", caveat),
            Ok(Delivery::Refused(Refusal { reason, .. })) => {
                format!("; what it had is kept in the VM, since {reason}")
            }
            Ok(Delivery::Doubted(doubt)) => format!("; what it had is kept in the VM. {doubt}"),
            Err(error) => format!("; {error}"),
        };
        Ok((outcome, message + &rest))
    }

    async fn attempt_delivery(&mut self, vm: &Vm, summary: &str, chance: Chance) -> Result<Delivery> {
        self.tools.put_down().await?;
        let work = &self.work;
        let Some(start) = work.log.state().start.clone().filter(|_| !work.is_child()) else {
            return Ok(Delivery::Nothing { caveat: None });
        };
        let submodules = vm.changed_submodules(&start.commit).await?;
        if !submodules.is_empty() {
            return Ok(Delivery::Refused(Refusal::of_submodules(&submodules)));
        }
        let head = match work.commit(vm).await? {
            Committed::At(head) => head,
            Committed::Conflict(details) => return Ok(Delivery::Refused(Refusal::of_conflict(details))),
        };
        let caveat = self
            .files_left_out(vm)
            .await?
            .map(|files| format!("Not pushed, since git ignores them: {files}."));
        let advice = "If they belong to the change, add them with `git add -f`. Otherwise just finish.";
        if let Some(doubt) = caveat.as_ref().map(|caveat| format!("{caveat} {advice}"))
            && chance == Chance::Another
            && self.is_new_doubt(&doubt)
        {
            return Ok(Delivery::Doubted(doubt));
        }
        let delivery = work.log.state().delivery.clone();
        let has_new_text = work.log.state().turn.title.is_some();
        let is_described = delivery.pull_request.is_some_and(|(_, commit)| commit == head) && !has_new_text;
        let is_untouched = head == start.head() && delivery.pushed.is_none() && delivery.pushing.is_none();
        if !is_described && !is_untouched {
            let base = match self.push_branch(vm, &start, head).await? {
                ControlFlow::Continue(base) => base,
                ControlFlow::Break(delivery) => return Ok(delivery),
            };
            let report =
                Report { said: summary, caveat: caveat.as_deref(), is_cut_short: chance == Chance::Last };
            self.propose(&base, report).await?;
        }
        // The log decides, since an earlier daemon may have done it all.
        let has_delivered = work.log.state().turn.has_delivered;
        Ok(if has_delivered { Delivery::Done { caveat } } else { Delivery::Nothing { caveat } })
    }

    /// Names the files that the model has written in this turn, and that no commit has.
    async fn files_left_out(&self, vm: &Vm) -> Result<Option<String>> {
        let written = self.work.log.state().turn.written.clone();
        let in_checkout = written.iter().filter_map(|path| path.strip_prefix(CHECKOUT)?.strip_prefix('/'));
        let files = vm.untracked_among(&in_checkout.collect::<Vec<_>>()).await?;
        Ok((!files.is_empty()).then(|| named(&files)))
    }

    fn is_new_doubt(&self, doubt: &String) -> bool {
        !self.doubts.contains(doubt) && self.doubts.len() < MAX_REFUSALS
    }

    /// Brings the session's branch to `head`, after merging what others have pushed. Returns the base.
    async fn push_branch(
        &self,
        vm: &Vm,
        start: &Start,
        mut head: String,
    ) -> Result<ControlFlow<Delivery, Arc<Repository>>> {
        let work = &self.work;
        for _ in 0..MAX_RACES {
            let repository = work.fetch_base(start).await?;
            work.settle_push(&repository).await?;
            let remote = work.remote_head(&repository).await?;
            if let Some(remote) = &remote {
                match work.merge(vm, &repository, remote).await? {
                    None => {}
                    Some(Committed::At(merged)) => head = merged,
                    Some(Committed::Conflict(details)) => {
                        return Ok(ControlFlow::Break(Delivery::Refused(Refusal::of_conflict(details))));
                    }
                }
                work.follow_merges(vm, &repository, remote).await?;
            }
            if remote.as_ref() == Some(&head) {
                // Someone else has pushed the session's first commits, such as a person at its terminal.
                if work.log.state().delivery.pushed.is_none() {
                    let branch = work.log.id.branch();
                    work.log.append(Entry::Pushed { branch, commit: head, commits: Vec::new() }).await?;
                }
                return Ok(ControlFlow::Continue(repository));
            }
            // What the model has merged from the base is not its work, and is in the repository already.
            let merged = vm.merged_base(start).await?;
            let base = Arc::clone(&repository);
            let merged = blocking(move || merged.filter(|commit| base.leads_to(commit))).await;
            let known: Vec<_> =
                [&start.commit].into_iter().chain(&remote).chain(&merged).map(String::as_str).collect();
            let outgoing = match self.prepare_push(vm, &repository, &head, &known).await? {
                ControlFlow::Continue(outgoing) => outgoing,
                ControlFlow::Break(delivery) => return Ok(ControlFlow::Break(delivery)),
            };
            match work.push(Arc::clone(&repository), head.clone(), outgoing).await? {
                Push::Done => return Ok(ControlFlow::Continue(repository)),
                Push::Rejected(said) => {
                    return Ok(ControlFlow::Break(Delivery::Refused(Refusal::of_server(head, &said))));
                }
                Push::Behind => {}
            }
        }
        Err(Error::Invalid(
            "others keep pushing to the session's branch; prompt again once they have finished".to_owned(),
        ))
    }

    /// Checks what `head` has beyond the `known` commits, and sends its large files ahead.
    async fn prepare_push(
        &self,
        vm: &Vm,
        base: &Arc<Repository>,
        head: &str,
        known: &[&str],
    ) -> Result<ControlFlow<Delivery, Outgoing>> {
        let refuse = |reason, details| {
            Ok(ControlFlow::Break(Delivery::Refused(Refusal { work: head.to_owned(), reason, details })))
        };
        let take_out =
            || "Take it out of the files, and out of the commits with `git reset --soft`.".to_owned();
        if let Some((reason, details)) = self.check(vm, base, head).await? {
            return refuse(reason, details);
        }
        let outgoing = vm.outgoing(head, known).await?;
        let redactor = self.work.log.redactor();
        let added = outgoing.added();
        if let Some(secret) = redactor.find(&added) {
            return refuse(format!("it holds the value of {secret}"), take_out());
        }
        let added = String::from_utf8_lossy(&added);
        if let Some(stand_in) = outgoing.removed().find_map(|line| redactor.stand_in_written(line, &added)) {
            let doubt = format!(
                "It puts the text {stand_in} where a file had that secret's value, which is only how the value is shown to you. Unless you were asked for that, restore those lines with git."
            );
            if self.is_new_doubt(&doubt) {
                return Ok(ControlFlow::Break(Delivery::Doubted(doubt)));
            }
        }
        match self.work.take_large_files(vm, outgoing.large_files()).await? {
            Taken::All(files) => self.work.push_large_files(Arc::clone(base), files).await?,
            Taken::Refused(reason) => return refuse(reason, take_out()),
        }
        Ok(ControlFlow::Continue(outgoing))
    }

    /// Runs the checks of `base`, which the model cannot edit, and of the image's recipe if that came from elsewhere.
    /// Returns what failed, and its output.
    async fn check(&self, vm: &Vm, base: &Arc<Repository>, commit: &str) -> Result<Option<(String, String)>> {
        let base = Arc::clone(base);
        let log = &self.work.log;
        let mut checks = BTreeMap::new();
        let committed = blocking(move || base.committed_recipe()).await?;
        if committed.as_ref().is_none_or(|committed| committed.origin != vm.workspace.recipe_origin()) {
            checks.clone_from(&vm.workspace.recipe().checks);
        }
        checks.extend(committed.into_iter().flat_map(|committed| committed.recipe.checks));

        let timeout = vm.workspace.recipe().build.timeout;
        let mut failed = Vec::new();
        let mut details = String::new();
        for (name, command) in checks {
            let options = Options { timeout_ms: timeout.as_millis().try_into().ok(), ..Options::default() };
            let output = vm.collect(&mut vm.start_verifying(&command, options).await?, timeout).await?;
            let status = output.status.unwrap_or(u8::MAX);
            if status != 0 {
                details += &format!(
                    "$ {command}\n{}\n[exit status {status}]\n\n",
                    output.shown(vm, log).await?.trim_end()
                );
                failed.push(format!("`{name}`"));
            }
            log.append(Entry::Check(Check { name, command, status, commit: commit.to_owned() })).await?;
        }
        Ok((!failed.is_empty()).then(|| (format!("the check {} failed", failed.join(" and ")), details)))
    }
}

impl Refusal {
    fn of_conflict(details: String) -> Self {
        Self { work: String::new(), reason: "a merge has conflicts".to_owned(), details }
    }

    fn of_server(commit: String, said: &str) -> Self {
        let words = said.split_whitespace().collect::<Vec<_>>().join(" ");
        let details = format!(
            "The server said:\n{said:.8000}\n\nIf it objects to what a commit holds, take that out of the files, and out of \
             the commits with `git reset --soft`. If you cannot mend it, change nothing and say why."
        );
        Self { work: commit, reason: format!("the repository's server rejected it: {words:.600}"), details }
    }

    fn of_submodules(paths: &[String]) -> Self {
        let reason =
            format!("it has changes within a submodule, which is another repository: {}", named(paths));
        let details = "Only this repository's branch is pushed. Undo those changes and do without them, or say \
                       what the submodule needs. It may be moved to a commit that its own server has.";
        Self { work: paths.join("\n"), reason, details: details.to_owned() }
    }
}

fn named(paths: &[String]) -> String {
    let names: Vec<_> = paths.iter().take(MAX_NAMED_FILES).map(|path| format!("`{path:.200}`")).collect();
    match paths.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

fn with_caveat(text: &str, caveat: Option<String>) -> String {
    caveat.map_or_else(|| text.to_owned(), |caveat| format!("{text}\n\n{caveat}"))
}
