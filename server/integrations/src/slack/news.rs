//! What a Slack thread is told of its session.

use rewarm_api::{Effect, Entry, SessionEvent, TurnOutcome};
use rewarm_daemon::{Result, State};
use rewarm_records::Thread;
use serde_json::json;

use super::client::{Slack, ThreadAddress};
use super::markdown;
use super::text::{escaped, link};

/// Posts news of `events`, of which only the last may be a turn's start or end.
pub(crate) async fn tell(
    state: &State,
    at: ThreadAddress<'_>,
    thread: &mut Thread,
    events: &[SessionEvent],
) -> Result<()> {
    let slack = Slack::new(state).await?;
    let session = state.sessions.show(thread.session).await?;
    let page = state
        .page_of(session.id)
        .map_or_else(|| session.id.to_string(), |url| link(&url, "Open the session"));
    let show = async |message: &Option<String>, text: String| {
        // The next step replaces it anyway, so a failure is not worth a wait.
        if let Some(message) = message {
            _ = slack
                .call(
                    "chat.update",
                    &[("channel", at.channel), ("ts", message), ("text", &text), ("parse", "none")],
                )
                .await;
        }
    };
    let working = format!("Working on it in {}. {page}", escaped(&session.repository));
    match events.last().map(|event| &event.entry) {
        Some(Entry::TurnStarted { .. }) => thread.progress = Some(slack.post(at, &working).await?),
        Some(Entry::TurnEnded { outcome, message, .. }) => {
            let ending = match (outcome, &session.pull_request, &session.branch) {
                (TurnOutcome::Delivered, Some(pull), _) => {
                    link(&pull.url, &format!("Pull request #{}", pull.number))
                }
                (TurnOutcome::Delivered, None, Some(branch)) => format!("Pushed to `{branch}`."),
                (TurnOutcome::Failed, ..) => "The turn failed.".to_owned(),
                _ => String::new(),
            };
            post_answer(&slack, at, message, &ending).await?;
            // The id of a direct conversation starts with D.
            let how = if at.channel.starts_with('D') { "Answer" } else { "Mention me" };
            let worked = format!("Worked in {}. {how} here to go on. {page}", escaped(&session.repository));
            show(&thread.progress.take(), worked).await;
        }
        Some(Entry::Closed { not_run, .. }) if !not_run.is_empty() => {
            _ = slack
                .post(at, "The session was closed, and the prompts that were waiting were not run.")
                .await?
        }
        Some(Entry::PullRequestEnded { end }) => {
            _ = slack.post(at, &format!("The pull request was {end}.")).await?
        }
        _ => {
            if let Some(step) = events.iter().rev().find_map(|event| step(&event.entry)) {
                show(&thread.progress, format!("{working}\n{}", escaped(&step))).await;
            }
        }
    }
    Ok(())
}

/// Posts a turn's `answer`, which is Markdown, and then rewarm's own `ending`, which is in Slack's markup.
async fn post_answer(slack: &Slack, at: ThreadAddress<'_>, answer: &str, ending: &str) -> Result<()> {
    let text = format!("{}\n\n{ending}", escaped(answer));
    let text = Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or("Done.");
    let Some(rendered) = markdown::for_block(answer).filter(|rendered| !rendered.trim().is_empty()) else {
        return slack.post(at, text).await.map(drop);
    };
    let mut blocks = vec![json!({ "type": "markdown", "text": rendered })];
    if !ending.is_empty() {
        blocks.push(
            json!({ "type": "section", "text": { "type": "mrkdwn", "text": ending, "verbatim": true } }),
        );
    }
    slack.post_blocks(at, &blocks.into(), text).await.map(drop)
}

fn step(entry: &Entry) -> Option<String> {
    match entry {
        Entry::ToolResult { effect: Some(Effect::Planned { steps }), .. } => Some(
            steps
                .iter()
                .map(|step| format!("{} {}\n", if step.done { '✓' } else { '○' }, step.text))
                .collect(),
        ),
        Entry::Reply { reply, .. } if reply.calls().next().is_some() => {
            Some(format!("{:.300}", reply.text())).filter(|text| !text.is_empty())
        }
        Entry::Check(check) => {
            Some(format!("The check {} {}.", check.name, if check.status == 0 { "passed" } else { "failed" }))
        }
        _ => None,
    }
}
