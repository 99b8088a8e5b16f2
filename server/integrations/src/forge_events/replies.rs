//! What an issue or a pull request is told of its session.

use rewarm_api::{Code, Entry, SessionEvent, SessionId, TurnOutcome, User};
use rewarm_daemon::{Error, Result, State};
use rewarm_forge::{Account, Project, Purpose, inert};
use rewarm_sessions::ForgeOptions;
use rewarm_types::Source;

/// The operator's account if there is one, so that an answer does not seem to come from whoever asked.
pub(super) async fn account(
    state: &State,
    options: &ForgeOptions,
    user: &User,
    source: &Source,
) -> Result<Account> {
    let mut token = None;
    if let Some(project) = options.forge()?.project(&source.to_string()) {
        token = operator_token(state, options, &project, Purpose::Comment).await?;
    }
    if token.is_none() {
        token = state.sessions.token(user, source).await?;
    }
    let token = token
        .ok_or_else(|| Error::new(Code::Forbidden, format!("{user} is not signed in to {}", options.url)))?;
    Ok(Account::new(options.forge()?, &token, state.sessions.http().await?.clone()))
}

/// The GitHub App's token or the bot's. A forge's refusal keeps its own code, so that it is not tried again for an hour.
pub(super) async fn operator_token(
    state: &State,
    options: &ForgeOptions,
    project: &Project,
    purpose: Purpose,
) -> Result<Option<String>> {
    state.sessions.operator_token(options, project, purpose).await.map_err(|error| match error {
        rewarm_sessions::Error::Forge(error) => error.into(),
        error => error.into(),
    })
}

/// Answers on the forge, but only for the turns that it asked for: it may be public, and the rest of the session is
/// not.
pub(crate) async fn tell(
    state: &State,
    (repository, number): (&str, u64),
    id: SessionId,
    event: &SessionEvent,
) -> Result<()> {
    let Entry::TurnEnded { prompt, outcome, message, .. } = &event.entry else { return Ok(()) };
    let asked = state.sessions.events(id, prompt - 1).await?;
    let asked = asked.first().and_then(|event| serde_json::from_str::<SessionEvent>(event.get()).ok());
    let Some(Entry::Prompt(asked)) = asked.map(|event| event.entry) else { return Ok(()) };
    // Nobody asked there for a private session's account of its CI.
    let is_for_forge = match asked.cause.as_deref().and_then(|cause| cause.split(' ').next()) {
        Some("forge" | "run") => true,
        Some("ci") => state.records.ownership(id).await?.is_some_and(|ownership| ownership.is_shared),
        _ => false,
    };
    if !is_for_forge {
        return Ok(());
    }
    let session = state.sessions.show(id).await?;
    let message = inert(&format!("{message:.30000}"));
    let mut text = match (outcome, session.pull_request) {
        // The delivery has said so itself.
        (TurnOutcome::Delivered, Some(pull)) if pull.number == number => return Ok(()),
        (TurnOutcome::Delivered, Some(pull)) => format!("{message}\n\nThe change is in #{}.", pull.number),
        (TurnOutcome::Answered | TurnOutcome::Question | TurnOutcome::Delivered, _) => message,
        // Its cause may name this host's files.
        _ => "The turn did not finish; the session says why.".to_owned(),
    };
    text.extend(state.page_of(id).map(|url| format!("\n\n[Open the session]({url})")));
    for options in state.config()?.forges.values() {
        if let Some(project) = options.forge()?.project(repository) {
            let account = account(state, options, &asked.user, &state.sessions.source(id).await?).await?;
            return Ok(account.comment(&project, number, &text).await?);
        }
    }
    Ok(())
}
