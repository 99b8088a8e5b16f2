//! `rewarm session ...`.

pub(super) mod acp;
mod list;
mod transcript;
mod watch;

use std::io::{Read, Write, stderr, stdout};
use std::path::Path;

use anyhow::{Context as _, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rewarm_api::{
    Accepted, AtTurn, Budget, Caller, Code, EditPrompt, Failure, MAX_PICTURE_BYTES, MAX_PROMPT_BYTES,
    NewPrompt, NewSession, Nothing, Outline, Prompt, RetryTurn, SessionEvent, SessionId, SessionInfo,
    SessionState, Sharing, Subject, TreeSession, TurnOutcome, Withdraw, routes,
};
use serde_json::json;
use serde_json::value::RawValue;

use self::transcript::Transcript;
use self::watch::{Sink, Until, follow};
use crate::arguments::{Following, PromptOptions, SessionCommand};
use crate::daemon::{Connection, Pipes};
use crate::output::{Printer, printable, relative, table};
use crate::working_tree::{self, Named, Packed};
use crate::{context, identity};

pub(super) async fn dispatch(
    connection: &Connection,
    printer: Printer,
    command: SessionCommand,
) -> Result<u8> {
    let caller = connection.caller();
    let nothing = |_: &SessionInfo| String::new();
    match command {
        SessionCommand::New { target, prompt, reference, recipe, agent, issue, shared } => {
            let waits = prompt.wait;
            let is_here = target.starts_with('.') || !connection.is_remote && target.starts_with('/');
            let prompt =
                Prompt { issue, ..read_prompt(prompt, Some(Path::new(&target)).filter(|_| is_here))? };
            let first = NewPrompt { caller: caller.clone(), prompt };
            let named = Named { target: &target, reference: reference.as_deref(), recipe: recipe.as_deref() };
            let accepted: Accepted = match working_tree::pack(connection, named).await? {
                Some(Packed { image, tree, upload, .. }) => {
                    let outline = Outline { agent, ..Subject::Image(image).into() };
                    let request = TreeSession { session: NewSession { outline, shared, first }, tree };
                    let pipes = Pipes { input: Some(upload), output: None };
                    connection.exchange(&routes::CREATE_TREE_SESSION, &request, pipes).await?
                }
                None => {
                    let subject = context::subject(connection.is_remote, &target, recipe.as_deref())?;
                    let outline = Outline { reference, agent, ..subject.into() };
                    connection.post(&routes::CREATE_SESSION, &NewSession { outline, shared, first }).await?
                }
            };
            if !(waits && printer.json) {
                printer.print(&accepted, |accepted| accepted.session.id.to_string())?;
            }
            return if waits { wait(connection, printer, &caller, accepted).await } else { Ok(0) };
        }
        SessionCommand::Prompt { id, prompt, steer } => {
            let waits = prompt.wait;
            let prompt = Prompt { steer, ..read_prompt(prompt, None)? };
            let request = NewPrompt { caller: caller.clone(), prompt };
            let accepted: Accepted = connection.post(&routes::PROMPT.at(parse(&id)?), &request).await?;
            if waits {
                return wait(connection, printer, &caller, accepted).await;
            }
            printer.print(&accepted, |_| String::new())?;
        }
        SessionCommand::Withdraw { id, prompt, who } => {
            let request = Withdraw { prompt, user: identity::user(who)? };
            printer
                .print(&connection.post(&routes::WITHDRAW_PROMPT.at(parse(&id)?), &request).await?, nothing)?
        }
        SessionCommand::Edit { id, text, seq, steer, who } => {
            let request = EditPrompt {
                caller,
                prompt: seq,
                user: identity::user(who)?,
                text: text.map(read_text).transpose()?,
                steer: steer.then_some(true),
            };
            printer.print(&connection.post(&routes::EDIT_PROMPT.at(parse(&id)?), &request).await?, nothing)?
        }
        SessionCommand::Retry { id, wait: waits, model, who } => {
            let request = RetryTurn { caller: caller.clone(), user: identity::user(who)?, model };
            let accepted = connection.post(&routes::RETRY_TURN.at(parse(&id)?), &request).await?;
            if waits {
                return wait(connection, printer, &caller, accepted).await;
            }
            printer.print(&accepted, |_| String::new())?;
        }
        SessionCommand::Show { id } => {
            printer.print(&connection.get(&routes::GET_SESSION.at(parse(&id)?)).await?, describe)?
        }
        SessionCommand::Watch(following) if !printer.json => {
            let until = if following.follow { Until::Closed } else { Until::AtRest };
            follow(
                connection,
                &caller,
                parse(&following.id)?,
                following.after,
                until,
                &mut Transcript::new(stdout()),
            )
            .await?;
        }
        SessionCommand::Watch(following) => events(connection, printer, &caller, following, true).await?,
        SessionCommand::Events(following) => events(connection, printer, &caller, following, false).await?,
        SessionCommand::Diff { id } => {
            let route = routes::DIFF_SESSION.at(parse(&id)?);
            let diff = connection.call(async |client| client.post_for_bytes(&route, &caller).await).await?;
            if printer.json {
                printer.print(&json!({ "diff": String::from_utf8_lossy(&diff) }), |_| String::new())?;
            } else {
                crate::output::write(&diff)?;
            }
        }
        SessionCommand::Artifact { id, name, file } => {
            if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)) {
                return Err(Failure::new(Code::NotFound, format!("there is no artifact `{name}`")).into());
            }
            let route = routes::GET_ARTIFACT.at(parse(&id)?, name.clone());
            let bytes = connection.call(async |client| client.get_bytes(&route, &Nothing {}).await).await?;
            let file = file.unwrap_or(name.into());
            std::fs::write(&file, bytes).with_context(|| file.display().to_string())?;
            printer.print(&json!({ "file": file.to_string_lossy() }), |_| String::new())?;
        }
        SessionCommand::Cancel { id } => printer
            .print(&connection.post(&routes::CANCEL_TURN.at(parse(&id)?), &Nothing {}).await?, nothing)?,
        SessionCommand::Share { id, undo } => {
            let sharing: Sharing =
                connection.post(&routes::SHARE_SESSION.at(parse(&id)?), &Sharing { shared: !undo }).await?;
            printer.print(&sharing, |_| String::new())?;
        }
        SessionCommand::Close { id } => printer
            .print(&connection.post(&routes::CLOSE_SESSION.at(parse(&id)?), &Nothing {}).await?, nothing)?,
        SessionCommand::Fork { id, turn } => {
            let fork: SessionInfo = connection
                .post(&routes::FORK_SESSION.at(parse(&id)?), &AtTurn { caller, turn, saved: None })
                .await?;
            printer.print(&fork, |fork| fork.id.to_string())?;
        }
        SessionCommand::Rewind { id, turn, mut saved, undo } => {
            if undo {
                let session: SessionInfo = connection.get(&routes::GET_SESSION.at(parse(&id)?)).await?;
                let nothing_to_undo =
                    || Failure::new(Code::WrongState, format!("{id} has no rewind to undo"));
                saved = Some(session.before_rewind.ok_or_else(nothing_to_undo)?);
            }
            printer.print(
                &connection
                    .post(&routes::REWIND_SESSION.at(parse(&id)?), &AtTurn { caller, turn, saved })
                    .await?,
                nothing,
            )?;
        }
        SessionCommand::Rm { ids } => {
            let mut removed: Vec<SessionInfo> = Vec::new();
            for id in ids.iter().map(|id| parse(id)).collect::<Result<Vec<_>, _>>()? {
                removed.push(connection.delete(&routes::REMOVE_SESSION.at(id)).await?);
            }
            printer.print(&removed, |_| String::new())?;
        }
        SessionCommand::List(filters) => list::list(connection, printer, filters).await?,
    }
    Ok(0)
}

fn parse(id: &str) -> Result<SessionId, Failure> {
    id.parse().map_err(|error| Failure::new(Code::UnknownSession, error))
}

/// `-` stands for standard input.
fn read_text(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(MAX_PROMPT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .context("reading the prompt")?;
    if bytes.len() > MAX_PROMPT_BYTES {
        return Err(Failure::new(Code::BadRequest, "the prompt is longer than 1 MiB, the limit").into());
    }
    Ok(context::text_of(bytes, "the prompt")?.replace("\r\n", "\n"))
}

/// In Base64.
fn read_picture(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path);
    file.and_then(|file| file.take(MAX_PICTURE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| path.display().to_string())?;
    if bytes.len() > MAX_PICTURE_BYTES {
        let message = format!("{} is larger than 3 MiB, the limit for a picture", path.display());
        return Err(Failure::new(Code::BadRequest, message).into());
    }
    Ok(BASE64_STANDARD.encode(bytes))
}

fn read_prompt(options: PromptOptions, folder: Option<&Path>) -> Result<Prompt> {
    let PromptOptions { text, model, effort, pictures, who, max_steps, max_time, max_cost, .. } = options;
    let text = read_text(text)?;
    let pictures = pictures.iter().map(|path| read_picture(path)).collect::<Result<_>>()?;
    let author = who.user.is_none().then(|| identity::git_author(folder)).flatten();
    let budget = Budget { steps: max_steps, time: max_time, cost: max_cost };
    Ok(Prompt { author, model, effort, budget, pictures, ..Prompt::new(identity::user(who)?, text) })
}

/// Shows a prompt's turn on standard error. Returns the session after it, and whether the turn succeeded.
pub(super) async fn attend(
    connection: &Connection,
    caller: &Caller,
    accepted: Accepted,
) -> Result<(SessionInfo, bool)> {
    let Accepted { session, prompt } = accepted;
    let outcome =
        follow(connection, caller, session.id, prompt, Until::TurnOf(prompt), &mut Transcript::new(stderr()))
            .await?;
    if outcome.is_none() {
        crate::progress::say("the session was closed before this prompt's turn");
    }
    let went_well =
        matches!(outcome, Some(TurnOutcome::Delivered | TurnOutcome::Answered | TurnOutcome::Question));
    Ok((connection.get(&routes::GET_SESSION.at(session.id)).await?, went_well))
}

async fn wait(connection: &Connection, printer: Printer, caller: &Caller, accepted: Accepted) -> Result<u8> {
    let (info, went_well) = attend(connection, caller, accepted).await?;
    printer.print(&info, |_| String::new())?;
    Ok(u8::from(!went_well))
}

/// Prints events as they come or, as one JSON value, at the end.
struct Lines {
    events: Vec<Box<RawValue>>,
    is_one_value: bool,
}

impl Sink for Lines {
    fn event(&mut self, json: Box<RawValue>, _: Option<SessionEvent>) -> std::io::Result<()> {
        self.events.push(json);
        Ok(())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        if self.is_one_value {
            return Ok(());
        }
        stdout()
            .write_all(self.events.drain(..).map(|json| format!("{json}\n")).collect::<String>().as_bytes())
    }
}

async fn events(
    connection: &Connection,
    printer: Printer,
    caller: &Caller,
    following: Following,
    waits: bool,
) -> Result<()> {
    let Following { id, after, follow: follows } = following;
    let mut lines = Lines { events: Vec::new(), is_one_value: printer.json };
    let until = if follows {
        Until::Closed
    } else if waits {
        Until::AtRest
    } else {
        Until::Now
    };
    follow(connection, caller, parse(&id)?, after, until, &mut lines).await?;
    printer.print(&lines.events, |_| String::new())
}

fn standing(session: &SessionInfo) -> String {
    match (session.state, session.outcome) {
        (SessionState::Idle, Some(outcome)) => format!("idle, {}", transcript::word_for(outcome)),
        (state, _) if session.queued > 0 => format!("{}, {} queued", state.name(), session.queued),
        (state, _) => state.name().to_owned(),
    }
}

fn describe(session: &SessionInfo) -> String {
    fn text(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let usage = session.usage;
    let users = session.users.iter().map(ToString::to_string).collect::<Vec<_>>();
    let mut turns: Vec<u32> = session.snapshots.keys().flat_map(|turn| turn.parse()).collect();
    turns.sort_unstable();
    let input = usage.total_tokens() - usage.output_tokens;
    let rows = [
        ("id", session.id.to_string()),
        ("title", session.title.clone()),
        ("state", standing(session)),
        ("repository", session.repository.clone()),
        ("image", text(session.image.as_ref())),
        ("users", users.join(", ")),
        ("model", text(session.model.as_ref())),
        ("agent", text(session.agent.as_ref())),
        ("parent", text(session.parent)),
        ("forked from", text(session.forked_from)),
        ("updated", relative(session.updated)),
        ("turns", session.turns.to_string()),
        ("undone", session.undone_turns.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")),
        ("with snapshots", turns.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")),
        ("saved", session.saved.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
        ("VM", text(session.vm)),
        ("branch", text(session.branch.as_ref())),
        ("pull request", text(session.pull_request.as_ref().map(|pull_request| &pull_request.url))),
        ("artifacts", session.artifacts.join(", ")),
        (
            "tokens",
            format!("{input} in, {} of them cached; {} out", usage.cache_read_tokens, usage.output_tokens),
        ),
        ("cost", cost_of(session)),
    ];
    let rows =
        rows.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.to_owned(), value]);
    printable(&(table(rows) + &text(session.message.as_ref().map(|message| format!("\n{message}")))))
}

/// Each amount with its unit, and what is in none of them.
fn cost_of(session: &SessionInfo) -> String {
    let unit =
        session.currency.as_ref().map_or_else(|| "in the host's currency".to_owned(), ToString::to_string);
    let mut parts: Vec<_> = session.earlier_costs.iter().map(ToString::to_string).collect();
    parts.extend(session.cost.map(|cost| format!("{cost:.4} {unit}")));
    if parts.is_empty() && session.usage.total_tokens() > 0 {
        return "not known: the model has no prices".to_owned();
    } else if session.unpriced_tokens > 0 {
        parts.push(format!("{} tokens of a model that has no prices", session.unpriced_tokens));
    }
    parts.join(", and ")
}
