//! Slack: a mention starts a session, and its thread continues it.

mod choice;
mod client;
mod content;
mod conversation;
pub(crate) mod files;
mod markdown;
mod message;
mod news;
mod request;
mod socket;
mod text;

use std::sync::Arc;

use rewarm_daemon::access::Call;
use rewarm_daemon::settings::automation::Trigger;
use rewarm_daemon::{Result, State};

pub(crate) use self::client::{Slack, ThreadAddress};
pub(crate) use self::content::of_message;
use self::conversation::Conversation;
use self::message::Message;
pub(crate) use self::news::tell;
pub(crate) use self::socket::keep_listening;
use crate::automations::{self, trigger};
use crate::inbox::Delivery;

/// Handles an event from the inbox, and returns what came of it.
pub(crate) async fn handle(state: &Arc<State>, delivery: &Delivery) -> Result<String> {
    let slack = Slack::new(state).await?;
    let Some(message) = Message::read(&delivery.payload) else {
        return Ok("ignored: not a new message".to_owned());
    };
    if !message.is_reply() && (message.is_from_bot() || !message.is_addressed_to_rewarm()) {
        return automate(state, &slack, &message, delivery).await;
    }
    let author = message.field("user");
    let Some(user) = slack.rules.users.get(author).filter(|_| !message.is_from_bot()) else {
        if message.is_addressed_to_rewarm() && !message.is_from_bot() {
            let advice = format!(
                "I do not know you yet. Ask an admin to add {author} to [slack.users] in config.toml."
            );
            slack.post(message.at, &text::escaped(&advice)).await?;
        }
        return Ok(format!("ignored: {author} is not in [slack.users]"));
    };
    let call = Call::on_behalf(state, user);
    let conversation = Conversation { call, user, slack: &slack, message: &message, delivery };
    let result = conversation.handle().await;
    if let Err(failure) = &result
        && !failure.may_pass()
    {
        conversation.say(&format!("That did not work: {failure}")).await?;
    }
    result
}

/// Sets off the automations that listen to a message's channel and to its sender.
async fn automate(
    state: &Arc<State>,
    slack: &Slack,
    message: &Message<'_>,
    delivery: &Delivery,
) -> Result<String> {
    let event = message.event;
    let bot = event["bot_id"].as_str();
    let is_member = bot.is_none() && slack.rules.users.contains_key(message.field("user"));
    let mut outcomes = Vec::new();
    for (name, rule) in &state.config()?.automations {
        let Trigger::Slack { channel, apps, anyone } = &rule.trigger else { continue };
        if channel != message.at.channel {
            continue;
        }
        let is_listed_app =
            bot.is_some() && apps.iter().any(|app| event["bot_id"] == **app || event["app_id"] == **app);
        if is_listed_app || *anyone {
            let mut occurrence = trigger::read(&rule.trigger, event).at(message.place(), None);
            occurrence.is_untrusted = !is_listed_app && !is_member;
            occurrence.files = files::File::all_in(event);
            outcomes.push(automations::fire(state, (name, rule), &delivery.id, occurrence).await?);
        } else if let Some(bot) = bot {
            outcomes.push(format!("ignored: {bot} is not among the `apps` of {name}"));
        }
    }
    Ok(if outcomes.is_empty() { "ignored: no mention".to_owned() } else { outcomes.join("; ") })
}
