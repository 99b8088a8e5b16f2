//! All that a message says. An alert has most of its words in attachments or blocks, and so has a forwarded message.

use serde_json::Value;

use super::text::plain;

/// The fields of an attachment that hold words, in the order in which they are read.
const ATTACHMENT_BODY: [&str; 3] = ["pretext", "title", "text"];
/// The fields of an attachment that say where it is from.
const ATTACHMENT_ORIGIN: [&str; 5] = ["author_name", "footer", "title_link", "from_url", "image_url"];
/// The fields of a block or an element that hold words, or further elements.
const BLOCK_PARTS: [&str; 14] = [
    "title",
    "subtitle",
    "text",
    "body",
    "description",
    "fields",
    "elements",
    "blocks",
    "child_blocks",
    "rows",
    "accessory",
    "actions",
    "alt_text",
    "url",
];

/// A message's text, and then [`attached`].
pub(crate) fn of_message(message: &Value) -> String {
    lines([markup(&message["text"]), attached(message)])
}

/// What a message says beside its text.
pub(super) fn attached(message: &Value) -> String {
    let attachments = list(&message["attachments"]).iter().map(of_attachment);
    // Slack repeats what a person typed as a block of rich text.
    let is_typed = !message["bot_id"].is_string() && !markup(&message["text"]).is_empty();
    let blocks = list(&message["blocks"]).iter().filter(|block| !is_typed || block["type"] != "rich_text");
    lines(attachments.chain(blocks.map(of_block)))
}

/// The files of a message, and of those that it forwards.
pub(super) fn files(message: &Value) -> impl Iterator<Item = &Value> {
    [message].into_iter().chain(list(&message["attachments"])).flat_map(|each| list(&each["files"]))
}

fn of_attachment(attachment: &Value) -> String {
    let mut parts = Vec::from(ATTACHMENT_BODY.map(|name| markup(&attachment[name])));
    let field = |field: &Value| format!("{}: {}", markup(&field["title"]), markup(&field["value"]));
    parts.extend(list(&attachment["fields"]).iter().map(field));
    parts.push(of_block(&attachment["blocks"]));
    parts.extend(list(&attachment["message_blocks"]).iter().map(|each| of_message(&each["message"])));
    parts.extend(list(&attachment["attachments"]).iter().map(of_attachment));
    if parts.iter().all(String::is_empty) {
        parts.push(markup(&attachment["fallback"]));
    }
    parts.extend(ATTACHMENT_ORIGIN.map(|name| markup(&attachment[name])));
    lines(parts)
}

/// The words of a block, of an element, or of a list of them. One of an unknown type is read by its usual fields.
fn of_block(block: &Value) -> String {
    match (block, block["type"].as_str()) {
        (Value::String(text), _) => text.clone(),
        (Value::Array(blocks), _) => lines(blocks.iter().map(of_block)),
        (_, Some("mrkdwn" | "plain_text")) => markup(&block["text"]),
        (_, Some("rich_text_section" | "rich_text_preformatted" | "rich_text_quote")) => {
            list(&block["elements"]).iter().map(of_inline).collect()
        }
        (_, Some("table" | "data_table")) => {
            let row = |cells: &Value| list(cells).iter().map(of_block).collect::<Vec<_>>().join(" | ");
            lines(list(&block["rows"]).iter().map(row))
        }
        (Value::Object(fields), _) => {
            lines(BLOCK_PARTS.iter().filter_map(|name| fields.get(*name)).map(of_block))
        }
        _ => String::new(),
    }
}

/// A piece of a line of rich text.
fn of_inline(element: &Value) -> String {
    let field = |name: &str| element[name].as_str().unwrap_or_default();
    match field("type") {
        "link" if field("url").ends_with(field("text")) => field("url").to_owned(),
        "link" => format!("{} ({})", field("text"), field("url")),
        "user" => format!("@{}", field("user_id")),
        "channel" => format!("#{}", field("channel_id")),
        "emoji" => format!(":{}:", field("name")),
        "date" => field("fallback").to_owned(),
        _ => field("text").to_owned(),
    }
}

fn markup(text: &Value) -> String {
    plain(text.as_str().unwrap_or_default())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Joins the parts that say something. Senders often give the same words twice in a row, in two forms.
fn lines(parts: impl IntoIterator<Item = String>) -> String {
    let mut parts: Vec<_> = parts.into_iter().filter(|part| !part.trim().is_empty()).collect();
    parts.dedup();
    parts.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rich_text(elements: Value) -> Value {
        json!({ "type": "rich_text", "elements": [{ "type": "rich_text_section", "elements": elements }] })
    }

    #[test]
    fn an_alerts_fields_context_tables_and_links_are_read() {
        let markup = |text| json!({ "type": "mrkdwn", "text": text });
        let cell = |text| json!({ "type": "raw_text", "text": text });
        let button = json!({ "type": "button", "text": { "type": "plain_text", "text": "Logs" }, "url": "https://l.test" });
        let alert = json!({
            "bot_id": "B1",
            "text": "",
            "attachments": [
                { "title": "5xx", "title_link": "https://a.test", "fields": [{ "title": "Host", "value": "db1" }] },
                { "fallback": "Only this" },
            ],
            "blocks": [
                { "type": "section", "text": markup("a &lt; b"), "fields": [markup("p99: 3 s")], "accessory": button },
                { "type": "context", "elements": [markup("since 9:00")] },
                { "type": "table", "rows": [[cell("a"), cell("a")], [cell("1"), cell("2")]] },
                rich_text(json!([{ "type": "text", "text": "a<b, " }, { "type": "link", "url": "https://b.test" }])),
            ],
        });
        let expected = "5xx\nHost: db1\nhttps://a.test\nOnly this\na < b\np99: 3 s\nLogs\nhttps://l.test\nsince 9:00\n\
                        a | a\n1 | 2\na<b, https://b.test";
        assert_eq!(of_message(&alert), expected);
    }

    #[test]
    fn a_forwarded_message_is_read_once_and_brings_its_files() {
        let typed = |text| rich_text(json!([{ "type": "text", "text": text }]));
        let forwarded = json!({
            "is_share": true,
            "text": "It is down",
            "message_blocks": [{ "message": { "blocks": [typed("It is down")] } }],
            "author_name": "monitor",
            "files": [{ "id": "F2" }],
        });
        let message = json!({ "text": "Why?", "blocks": [typed("Why?")], "files": [{ "id": "F1" }], "attachments": [forwarded] });
        assert_eq!(attached(&message), "It is down\nmonitor");
        assert_eq!(files(&message).map(|file| &file["id"]).collect::<Vec<_>>(), ["F1", "F2"]);
    }
}
