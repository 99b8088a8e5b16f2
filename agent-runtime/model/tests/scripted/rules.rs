//! What each provider demands of a request, beyond its types.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{KEY, Protocol, SIGNATURE, THOUGHT, models, sdk};

type Verdict = Result<(), String>;

pub(super) fn check(protocol: Protocol, headers: &HeaderMap, body: &Value) -> Verdict {
    let has = |name: &str, value: &str| headers.get(name).is_some_and(|given| given == value);
    let has_key = protocol == Protocol::Messages && has("x-api-key", KEY);
    demand(has_key != has("authorization", &format!("Bearer {KEY}")), "its key is wrong, or is there twice")?;
    demand(body["stream"] == true, "it asks for no stream")?;
    demand(body.get("tools").is_none_or(|tools| !items(tools).is_empty()), "its list of tools is empty")?;
    // That agent speaks to a compatible server in its own way.
    if headers.get("user-agent").is_some_and(|name| name.as_bytes().starts_with(b"opencode")) {
        return Ok(());
    }
    sdk::check(&format!("{}-request", protocol.name()), [body])?;
    match protocol {
        Protocol::Messages => messages(headers, body),
        Protocol::Responses => responses(body),
        Protocol::Chat => chat(body),
    }
}

fn demand(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn is_blank(text: &Value) -> bool {
    text.as_str().is_none_or(|text| text.trim().is_empty())
}

fn is_json_object(text: &Value) -> bool {
    text.as_str()
        .and_then(|text| serde_json::from_str::<Value>(text).ok())
        .is_some_and(|value| value.is_object())
}

/// Whether a call still has the id that this server gave it, and so should have all else that it came with.
fn is_as_issued(id: &Value) -> bool {
    id.as_str().is_some_and(|id| id.starts_with("call_"))
}

/// For each message and for the reply to come, a digest of all that is before it but the marks for the cache.
pub(super) fn prefix_digests(body: &Value, messages: &[Value]) -> Vec<String> {
    let mut hasher = DefaultHasher::new();
    [&body["model"], &body["system"], &body["tools"]].hash(&mut hasher);
    let mut digests = vec![format!("{:016x}", hasher.finish())];
    for message in messages {
        message.to_string().replace(r#""cache_control":{"type":"ephemeral"},"#, "").hash(&mut hasher);
        digests.push(format!("{:016x}", hasher.finish()));
    }
    digests
}

fn messages(headers: &HeaderMap, body: &Value) -> Verdict {
    demand(headers.contains_key("anthropic-version"), "it has no version")?;
    demand(body["max_tokens"].as_u64() <= Some(models::OUTPUT_TOKENS), "it asks for too long a reply")?;
    let is_new = body["thinking"]["type"] == "adaptive" || body.get("output_config").is_some();
    demand(body["model"] != models::OLDER || !is_new, "it asks for what the model was said to lack")?;
    demand(body.to_string().matches("\"cache_control\":").count() <= 4, "it has more than four cache marks")?;
    let messages = items(&body["messages"]);
    let mut unanswered: Vec<&Value> = Vec::new();
    let mut ids = HashSet::new();
    let mut has_thought = false;
    for ((index, message), digest) in messages.iter().enumerate().zip(prefix_digests(body, messages)) {
        let blocks = items(&message["content"]);
        demand(message["role"] == ["user", "assistant"][index % 2], "its roles do not alternate")?;
        demand(!blocks.is_empty(), "a message is empty")?;
        let mut texts = blocks.iter().chain(blocks.iter().flat_map(|block| items(&block["content"])));
        demand(!texts.any(|block| block["type"] == "text" && is_blank(&block["text"])), "a text is blank")?;

        let of_kind = |kind: &'static str| blocks.iter().filter(move |block| block["type"] == kind);
        let results: Vec<_> = of_kind("tool_result").map(|block| &block["tool_use_id"]).collect();
        demand(results == unanswered, "the results are not those of the calls before")?;
        demand(
            blocks[..results.len()].iter().all(|block| block["type"] == "tool_result"),
            "a result comes after text",
        )?;
        unanswered = of_kind("tool_use").map(|block| &block["id"]).collect();
        let is_plain =
            |id: &str| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        demand(
            unanswered.iter().all(|id| id.as_str().is_some_and(is_plain) && ids.insert(*id)),
            "a call's id is bad",
        )?;

        has_thought |= of_kind("thinking").next().is_some();
        if has_thought && index % 2 == 1 && body["thinking"]["type"] != "disabled" {
            let thinking = [
                json!({ "type": "thinking", "thinking": THOUGHT, "signature": digest }),
                json!({ "type": "redacted_thinking", "data": SIGNATURE }),
            ];
            let is_unthought = of_kind("thinking").next().is_none() && unanswered.is_empty();
            demand(
                blocks.starts_with(&thinking) || is_unthought,
                "thinking has changed, or what it is bound to has",
            )?;
            demand(blocks.len() > 2 || is_unthought, "a message ends with thinking")?;
            let is_whole = |call: &Value| call["not_yet_known"] == call["id"];
            demand(of_kind("tool_use").all(is_whole), "a call has lost a field")?;
        }
    }
    demand(unanswered.is_empty() && !messages.is_empty(), "it ends with a call, or has no message")
}

fn responses(body: &Value) -> Verdict {
    demand(body["store"] == false, "it has the conversation stored")?;
    demand(body["include"] == json!(["reasoning.encrypted_content"]), "its reasoning could not come back")?;
    demand(body["reasoning"]["effort"].is_string(), "it would not think")?;
    let mut unanswered: Vec<&Value> = Vec::new();
    let mut has_reasoning = false;
    let mut previous = &Value::Null;
    for item in items(&body["input"]) {
        let is_models = item["type"] == "function_call" || item["role"] == "assistant";
        demand(previous["type"] != "reasoning" || is_models, "reasoning lacks the item that followed it")?;
        demand(!is_models || item.get("id").is_none() || has_reasoning, "an item lacks its reasoning")?;
        has_reasoning = item["type"] == "reasoning" || (has_reasoning && is_models);
        match item["type"].as_str().unwrap_or_default() {
            "reasoning" => demand(item["encrypted_content"] == SIGNATURE, "its reasoning has changed")?,
            "function_call" => {
                demand(is_json_object(&item["arguments"]), "a call's arguments are not JSON")?;
                let is_whole = has_reasoning && item["not_yet_known"] == item["call_id"];
                demand(
                    is_whole || !is_as_issued(&item["call_id"]),
                    "a call has lost its reasoning, or a field",
                )?;
                unanswered.push(&item["call_id"]);
            }
            "function_call_output" => {
                demand(unanswered.first() == Some(&&item["call_id"]), "a result is for no call")?;
                unanswered.remove(0);
            }
            _ => {
                demand(unanswered.is_empty() || is_models, "a call has no result")?;
                demand(
                    item.get("id").is_none() || item["phase"].is_string(),
                    "a message has lost its phase",
                )?;
            }
        }
        previous = item;
    }
    demand(unanswered.is_empty(), "it ends with a call")
}

fn chat(body: &Value) -> Verdict {
    demand(body.get("max_tokens").is_none(), "it has `max_tokens`")?;
    let mut unanswered: Vec<&Value> = Vec::new();
    for message in items(&body["messages"]) {
        if message["role"] == "tool" {
            demand(unanswered.first() == Some(&&message["tool_call_id"]), "a result is for no call")?;
            demand(message["content"].is_string(), "a result is not text")?;
            unanswered.remove(0);
            continue;
        }
        demand(unanswered.is_empty(), "a call has no result")?;
        let calls = items(&message["tool_calls"]);
        for call in calls {
            demand(is_json_object(&call["function"]["arguments"]), "a call's arguments are not JSON")?;
            let is_whole = call["extra_content"]["google"]["thought_signature"] == SIGNATURE
                && message["reasoning_content"] == THOUGHT;
            demand(
                is_whole || !is_as_issued(&call["id"]),
                "a call has lost its signature, or its reasoning",
            )?;
        }
        unanswered = calls.iter().map(|call| &call["id"]).collect();
    }
    demand(unanswered.is_empty(), "it ends with a call")
}
