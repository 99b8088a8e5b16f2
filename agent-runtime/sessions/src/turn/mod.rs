//! One turn: from a prompt, through replies and tool calls, to its end.
//!
//! Each step is chosen from the log's state alone, so a turn goes on after a crash as it would have without one.

mod agent;
mod briefing;
mod compaction;
mod delivery;
mod description;
mod history;
mod proposal;
mod request;
mod ticket;

use std::sync::Arc;
use std::time::Duration;

use rewarm_model::Model;
use rewarm_types::model::Stop;
use rewarm_types::session::{Entry, Outcome};

pub(crate) use self::ticket::Ticket;
use crate::log::{Log, OpenCall};
use crate::tools::Tools;
use crate::work::{TurnVm, Work};
use crate::{Error, Result, Sessions};

const MAX_LOST_VMS: u32 = 3;
/// How many empty replies in a row end a turn.
const MAX_EMPTY_REPLIES: u32 = 3;
const SETTLING_LIMIT: Duration = Duration::from_secs(10);

/// How a turn ends, and what to say of it.
type Ending = (Outcome, String);

struct Turn {
    work: Arc<Work>,
    /// A session with an agent has none.
    model: Option<Model>,
    agent: Option<agent::Agent>,
    tools: Tools,
    pictures: history::Pictures,
    /// What stands for the work of each delivery that was refused.
    refused: Vec<String>,
    /// What the model has been asked to look at again.
    doubts: Vec<String>,
}

/// Runs the turn of the prompt at position `prompt`, or the rest of it. It fails only if the log cannot be written.
pub(crate) async fn run(sessions: &Arc<Sessions>, log: &Arc<Log>, prompt: u64, ticket: Ticket) -> Result<()> {
    let Ticket { environment, model, cancel } = ticket;
    let work = Work::new(sessions, log, prompt, environment);
    let (is_resumed, latest) = {
        let state = log.state();
        (state.is_in_turn, state.turn.number)
    };
    if is_resumed {
        let reason = match sessions.runtime.fleet().host() {
            Some(host) => format!("a restart, a move or an outage, on {host}"),
            None => "a restart or a full disk".to_owned(),
        };
        log.note(format!("The turn goes on after {reason}")).await?;
    } else {
        let mut entries = if model.is_some() { briefing::lessons(&work).await? } else { Vec::new() };
        entries.push((log.now(), Entry::TurnStarted { turn: latest + 1, prompt }));
        log.append_all(entries).await?;
    }
    let tools = Tools::new(&work, TurnVm::prepare(&work, is_resumed));
    let mut turn = Turn {
        work,
        model,
        agent: None,
        tools,
        pictures: history::Pictures::default(),
        refused: Vec::new(),
        doubts: Vec::new(),
    };

    let time = turn.work.asked.budget.max_time();
    let spent =
        || Ok((Outcome::BudgetSpent, format!("the turn used its {}", humantime::format_duration(time))));
    let whole = async {
        let ending = sessions.runtime.host().within(time, turn.converse()).await.unwrap_or_else(spent)?;
        if ending.0 == Outcome::BudgetSpent { turn.keep_unfinished(ending).await } else { Ok(ending) }
    };
    let ending = match cancel.run_until_cancelled(whole).await {
        Some(Ok(ending)) => ending,
        Some(Err(error)) if sessions.is_held_up_by(&error) => return Err(error),
        Some(Err(error)) => (Outcome::Failed, error.to_string()),
        None => cancelled(),
    };
    cancel.run_until_cancelled(sessions.runtime.host().wait_for_room()).await;
    turn.finish(prompt, ending).await
}

/// Cancels a prompt whose turn nothing is running.
pub(crate) async fn abandon(sessions: &Arc<Sessions>, log: &Arc<Log>, prompt: u64) -> Result<()> {
    let (is_in_turn, mut turn) = {
        let state = log.state();
        (state.is_in_turn, state.turn.number)
    };
    if !is_in_turn {
        turn += 1;
        log.append(Entry::TurnStarted { turn, prompt }).await?;
    }
    let (outcome, message) = cancelled();
    close_calls(sessions, log, &message, "").await?;
    log.append(Entry::TurnEnded { turn, prompt, outcome, message, snapshot: None }).await.map(drop)
}

fn cancelled() -> Ending {
    (Outcome::Cancelled, "the turn was cancelled".to_owned())
}

/// Gives each call that has no result one, and ends what it had started. A command keeps what it has `printed`.
async fn close_calls(sessions: &Arc<Sessions>, log: &Arc<Log>, reason: &str, printed: &str) -> Result<()> {
    let (calls, vm) = {
        let state = log.state();
        (state.conversation.open_calls.clone(), state.vm)
    };
    for OpenCall { call, has_started, command, children, .. } in calls {
        for child in children {
            match sessions.end(child, false).await {
                Ok(_) | Err(Error::Unknown(_)) => {}
                Err(error) => return Err(error),
            }
        }
        if let Some((command, vm)) = command.zip(vm) {
            crate::tools::kill(sessions, vm, command).await;
        }
        let text = match printed.trim_end() {
            _ if !has_started => format!("The call was not run: {reason}"),
            "" => format!("The call was stopped part of the way: {reason}"),
            printed => format!("{printed}\n[The call was stopped part of the way: {reason}]"),
        };
        log.append(Entry::ToolResult {
            call: call.id,
            text,
            is_error: true,
            images: Vec::new(),
            effect: None,
        })
        .await?;
    }
    Ok(())
}

impl Turn {
    async fn close_calls(&self, reason: &str) -> Result<()> {
        let printed = std::mem::take(&mut *self.work.printed()).so_far(&self.work.log.redactor());
        close_calls(&self.work.sessions, &self.work.log, reason, &printed).await
    }

    async fn converse(&mut self) -> Result<Ending> {
        let mut lost_vms = 0;
        loop {
            self.work.sessions.runtime.host().wait_for_room().await;
            match self.step().await {
                Ok(None) => {}
                Ok(Some(ending)) => return Ok(ending),
                Err(error) if error.is_loss_of_vm() && lost_vms < MAX_LOST_VMS => {
                    lost_vms += 1;
                    self.work.log.note(error.to_string()).await?;
                    self.close_calls("the VM stopped").await?;
                    self.agent = None;
                    self.tools = Tools::new(&self.work, TurnVm::prepare(&self.work, true));
                    self.tools.turn_vm.writable().await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Ending>> {
        let (call, question, last_word, said) = {
            let state = self.work.log.state();
            let conversation = &state.conversation;
            (
                conversation.open_calls.front().cloned(),
                state.turn.question.clone(),
                conversation.last_word,
                state.turn.said.clone(),
            )
        };
        let may_be_steered = call.is_none() && question.is_none() && last_word != Some(Stop::Refused);
        if may_be_steered && self.spent().is_none() && self.work.take_steering().await? {
            return Ok(None);
        }
        match (call, question, last_word) {
            (Some(call), ..) => self.tools.answer(call).await?,
            (None, Some(question), _) => {
                self.tools.turn_vm.writable().await?;
                return Ok(Some((Outcome::Question, question)));
            }
            (None, None, None | Some(Stop::Paused)) => {
                return match (self.spent(), self.model.clone()) {
                    (Some(ending), _) => Ok(Some(ending)),
                    (None, Some(model)) => self.ask_model(&model).await.map(|()| None),
                    (None, None) => self.ask_agent().await,
                };
            }
            (None, None, Some(Stop::Cut | Stop::Full)) => {
                self.work.log.tell("Your reply was cut short. Go on, in smaller pieces.").await?
            }
            (None, None, Some(Stop::Refused)) => {
                let words = said.split_whitespace().collect::<Vec<_>>().join(" ");
                let reason = if words.is_empty() { "it gave no reason" } else { &words };
                let advice = "rewind past what it objects to, reword the prompt, or choose another model";
                return Ok(Some((Outcome::Failed, format!("the model declined: {reason:.1000}; {advice}"))));
            }
            (None, None, Some(Stop::Done)) => return self.conclude(&said).await,
        }
        Ok(None)
    }

    /// Acts on a reply without a call. `None` if the model has been told to go on.
    async fn conclude(&mut self, said: &str) -> Result<Option<Ending>> {
        let vm = self.tools.turn_vm.writable().await?;
        // An agent says by its protocol that it has finished, and describes nothing.
        let is_own_loop = self.model.is_some();
        let empty_replies = self.work.log.state().turn.empty_replies;
        if is_own_loop && empty_replies >= MAX_EMPTY_REPLIES {
            let message =
                "the model kept replying with nothing, so nothing was pushed; its work is kept in the VM";
            return Ok(Some((Outcome::Failed, message.to_owned())));
        } else if is_own_loop && empty_replies > 0 {
            let text = "Your reply was empty. Go on with the work or, if it is finished, say what you did.";
            return self.work.log.tell(text).await.map(|()| None);
        }
        let may_review = is_own_loop && self.spent().is_none();
        if self.pass_on_notices().await? || (may_review && self.tools.ask_for_review(&vm).await?) {
            return Ok(None);
        }
        self.deliver(&vm, said).await
    }

    /// The ending, if the turn has used up its steps or its money.
    fn spent(&self) -> Option<Ending> {
        let state = self.work.log.state();
        let budget = self.work.asked.budget;
        let message = if state.turn.steps >= budget.max_steps() {
            format!("the turn used its {} steps", budget.max_steps())
        } else {
            let cost = budget.cost.filter(|cost| state.turn.cost >= *cost)?;
            let unit = &self.work.environment.options.sessions.currency;
            format!("the turn cost {:.4} {unit}, and its budget is {cost} {unit}", state.turn.cost)
        };
        Some((Outcome::BudgetSpent, message))
    }

    /// Tells the model what it must know, and returns whether there was anything.
    async fn pass_on_notices(&self) -> Result<bool> {
        let mut notices = std::mem::take(&mut self.work.news().notices);
        if let Some(vm) = self.tools.turn_vm.if_ready() {
            let changed = std::mem::take(&mut self.work.news().changed);
            notices.extend(self.tools.stale_files(&vm, &changed).await?);
        }
        for notice in &notices {
            self.work.log.tell(notice).await?;
        }
        Ok(!notices.is_empty())
    }

    /// Whatever the ending, the work is committed in the VM under its own user's name, and the VM is saved.
    async fn finish(mut self, prompt: u64, (outcome, message): Ending) -> Result<()> {
        let Work { sessions, log, .. } = &*Arc::clone(&self.work);
        log.keep_interrupted_reply().await?;
        self.close_calls(&message).await?;
        self.agent = None;
        self.tools.put_down().await?;
        // A push may have landed though it seemed to fail. If the server does not say, the next turn asks again.
        if log.state().delivery.pushing.is_some()
            && let Ok(Ok(repository)) = tokio::time::timeout(SETTLING_LIMIT, self.work.fetch(None)).await
        {
            self.work.settle_push(&repository).await?;
        }
        let mut snapshot = None;
        if let Some(vm) = self.tools.turn_vm.if_ready().filter(|_| !self.work.is_child()) {
            if !matches!(outcome, Outcome::Delivered | Outcome::Answered)
                && !sessions.runtime.host().is_full()
                && let Err(error) = self.work.commit(&vm).await
            {
                log.note(error.to_string()).await?;
            }
            match sessions.runtime.snapshot(vm.id()).await {
                Ok(record) => snapshot = Some(record.id),
                Err(error) => log.note(format!("This turn has no snapshot: {error}")).await?,
            }
        }
        // A loss is stated even if the model is not asked again.
        let notices = std::mem::take(&mut self.work.news().notices);
        drop(self);
        for notice in notices {
            log.tell(notice).await?;
        }
        let turn = log.state().turn.number;
        log.append(Entry::TurnEnded { turn, prompt, outcome, message, snapshot }).await?;
        sessions.runtime.records().sync().await?;
        sessions.thin(log).await
    }
}
