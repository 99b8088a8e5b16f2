//! A new message, as an event brings it.

use serde_json::Value;

use super::client::ThreadAddress;
use super::text::plain;
use crate::threads::Place;

/// Other subtypes are edits, deletions, and news of the channel itself.
const NEW_SUBTYPES: [&str; 4] = ["", "bot_message", "file_share", "thread_broadcast"];

pub(super) struct Message<'a> {
    pub(super) event: &'a Value,
    pub(super) at: ThreadAddress<'a>,
    pub(super) id: &'a str,
    /// What was typed, without the mention of rewarm.
    pub(super) text: String,
    /// The member id of rewarm's own bot.
    own_id: &'a str,
}

impl<'a> Message<'a> {
    /// `None` for rewarm's own messages, and for any event that is not a new message.
    pub(super) fn read(payload: &'a Value) -> Option<Self> {
        let event = &payload["event"];
        let field = |name: &str| event[name].as_str().unwrap_or_default();
        let own_id = payload["authorizations"][0]["user_id"].as_str().unwrap_or_default();
        let is_own = (!own_id.is_empty() && field("user") == own_id)
            || (event["app_id"].is_string() && event["app_id"] == payload["api_app_id"]);
        (!is_own && NEW_SUBTYPES.contains(&field("subtype"))).then(|| Self {
            event,
            at: ThreadAddress {
                channel: field("channel"),
                root: event["thread_ts"].as_str().unwrap_or(field("ts")),
            },
            id: field("ts"),
            text: plain(&field("text").replace(&format!("<@{own_id}>"), "")).trim().to_owned(),
            own_id,
        })
    }

    /// Empty if the event lacks it.
    pub(super) fn field(&self, name: &str) -> &'a str {
        self.event[name].as_str().unwrap_or_default()
    }

    pub(super) fn place(&self) -> Place {
        Place::Slack { channel: self.at.channel.to_owned(), thread: self.at.root.to_owned() }
    }

    pub(super) fn is_from_bot(&self) -> bool {
        self.event["bot_id"].is_string()
    }

    /// Whether it is within a thread, and not its start.
    pub(super) fn is_reply(&self) -> bool {
        self.at.root != self.id
    }

    pub(super) fn is_direct(&self) -> bool {
        self.field("channel_type") == "im"
    }

    pub(super) fn is_addressed_to_rewarm(&self) -> bool {
        self.field("type") == "app_mention" || self.is_direct() || self.has_rewarm_mentioned_in(self.event)
    }

    /// Whether it mentions a person or a group, and not rewarm.
    pub(super) fn is_addressed_to_others(&self) -> bool {
        !self.is_addressed_to_rewarm() && ["<@", "<!"].iter().any(|start| self.field("text").contains(start))
    }

    /// Whether `other`, a message of the same thread, mentions rewarm.
    pub(super) fn has_rewarm_mentioned_in(&self, other: &Value) -> bool {
        other["text"].as_str().is_some_and(|text| text.contains(&format!("<@{}>", self.own_id)))
    }

    /// Whether `other`, a message of the same thread, is rewarm's own.
    pub(super) fn has_rewarm_as_author_of(&self, other: &Value) -> bool {
        other["user"] == self.own_id
    }
}
