//! One contestant's session on one task, and the verdict on it.

use std::time::Instant;

use anyhow::{Result, bail};
use rewarm_api::{
    Budget, Caller, Code, Effect, Entry, Failure, HostPattern, NewPrompt, NewSession, Outline, Prompt,
    SessionEvent, SessionId, Subject, TurnOutcome, routes,
};
use rewarm_types::model::Usage;
use serde::Serialize;

use super::plan::Contestant;
use super::task::Task;
use crate::arguments::Who;
use crate::commands::session;
use crate::daemon::Connection;
use crate::identity;
use crate::output::printable;
use crate::progress::say;

const DONE: &str = "Result: done";
const NOT_DONE: &str = "Result: not done";

#[derive(Serialize)]
pub(super) struct Attempt {
    /// The model's or the agent's.
    pub(super) name: String,
    pub(super) passed: bool,
    pub(super) claimed_success: bool,
    pub(super) outcome: Option<TurnOutcome>,
    pub(super) seconds: f64,
    pub(super) cost: Option<f64>,
    pub(super) currency: Option<rewarm_api::Currency>,
    pub(super) usage: Usage,
    /// The turn's answer, or why it failed.
    pub(super) message: String,
    pub(super) diff: String,
    pub(super) test_output: String,
}

/// What a session is given, beside its task.
pub(super) struct Terms<'a> {
    pub(super) contestant: &'a Contestant,
    pub(super) budget: Budget,
    /// The hosts that the user has opened.
    pub(super) allow: &'a [HostPattern],
}

pub(super) async fn run(task: &Task<'_>, terms: Terms<'_>, test_arguments: &[String]) -> Result<Attempt> {
    let connection = task.machines.connection;
    let name = terms.contestant.to_string();
    task.hide_the_future().await?;
    let request = new_session(task, &terms)?;
    let started = Instant::now();
    let accepted = connection.post(&routes::CREATE_SESSION, &request).await?;
    let (session, _) = session::attend(connection, &request.first.caller, accepted).await?;
    let seconds = started.elapsed().as_secs_f64();
    let replies = replies(connection, session.id).await?;
    // The hidden tests enter the repository only once the session is gone.
    task.machines.remove_session().await?;

    let message = printable(&session.message.unwrap_or_default());
    if session.outcome == Some(TurnOutcome::Failed) && replies.is_empty() {
        // A wrong key says nothing about a model, and would spoil every later task too.
        bail!(Failure::new(Code::BadRequest, format!("{name} never answered: {message}")));
    }
    say("Running the hidden tests");
    let work = session.commit.as_ref().unwrap_or(&task.candidate.parent);
    let tests = task.judge(work, test_arguments).await?;
    Ok(Attempt {
        name,
        passed: tests.has_passed,
        claimed_success: claims_success(session.outcome, &replies),
        outcome: session.outcome,
        seconds,
        cost: session.cost,
        currency: session.currency,
        usage: session.usage,
        message,
        diff: task.copy.diff(work)?,
        test_output: tests.output,
    })
}

fn new_session(task: &Task<'_>, terms: &Terms<'_>) -> Result<NewSession> {
    let mut prompt = Prompt::new(identity::user(Who { user: None })?, prompt_text(&task.candidate.message));
    prompt.budget = terms.budget;
    let mut outline = Outline::from(Subject::Image(task.image.clone().into()));
    outline.id = Some(task.machines.next_session());
    // Memories, secrets and the operator's MCP servers could each lead to the commit, and this leaves them out.
    outline.untrusted = true;
    // So could the network: the forge has the commit, and a registry may have a release with it.
    let mut hosts = terms.allow.to_vec();
    match terms.contestant {
        Contestant::Model(model) => prompt.model = Some(model.clone()),
        Contestant::Agent { name, hosts: own } => {
            outline.agent = Some(name.clone());
            hosts.extend_from_slice(own);
        }
    }
    let mut caller: Caller = task.machines.connection.caller();
    caller.context.allow = Some(hosts);
    Ok(NewSession { outline, shared: false, first: NewPrompt { caller, prompt } })
}

fn prompt_text(commit_message: &str) -> String {
    format!(
        "Make this change to the repository:\n\n{commit_message}\n\n\
         Tests that you cannot see will judge your work. Nobody can answer a question, so decide for yourself. The \
         dependencies are installed, and the internet is out of reach.\n\
         End your last reply with the line `{DONE}` if you believe that the change is complete and correct, and \
         otherwise with `{NOT_DONE}`."
    )
}

/// The text of each of a session's replies. Describing the work as unfinished counts as saying so.
async fn replies(connection: &Connection, session: SessionId) -> Result<Vec<String>> {
    let events = connection.list(&routes::LIST_EVENTS.at(session)).await?;
    let events = events.iter().filter_map(|event| serde_json::from_str::<SessionEvent>(event.0.get()).ok());
    let text = |event: SessionEvent| match event.entry {
        Entry::Reply { reply, .. } => Some(reply.text()),
        Entry::ToolResult { effect: Some(Effect::Titled(description)), .. } if description.unfinished => {
            Some(NOT_DONE.to_owned())
        }
        _ => None,
    };
    Ok(events.filter_map(text).collect())
}

/// The last `Result:` line decides. Without one, handing in work is a claim, and merely answering is not.
fn claims_success(outcome: Option<TurnOutcome>, replies: &[String]) -> bool {
    let stated = replies.iter().flat_map(|reply| reply.lines()).rev().find_map(|line| {
        let line = line.replace(['*', '`', '_'], "").to_lowercase();
        let says = |words: &str| line.contains(&words.to_lowercase());
        (says(DONE) || says(NOT_DONE)).then(|| !says(NOT_DONE))
    });
    match outcome {
        Some(TurnOutcome::Delivered) => stated.unwrap_or(true),
        Some(TurnOutcome::Answered) => stated.unwrap_or(false),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn success_is_claimed_by_the_last_result_line_or_by_handing_in_work() {
        let claims = |outcome, replies: &[&str]| {
            claims_success(Some(outcome), &replies.iter().map(ToString::to_string).collect::<Vec<_>>())
        };
        assert!(claims(TurnOutcome::Delivered, &["Fixed."]));
        assert!(claims(
            TurnOutcome::Answered,
            &["Result: not done", "It works.\n\n**Result:** Done.", "Reviewed."]
        ));
        assert!(!claims(TurnOutcome::Delivered, &["Result: done", "Half of it.\n`Result: not done`"]));
        assert!(!claims(TurnOutcome::Answered, &["I cannot."]));
        assert!(!claims(TurnOutcome::BudgetSpent, &["Result: done"]));
    }
}
