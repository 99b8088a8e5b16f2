//! What each provider demands of a request.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{KEY, SIGNATURE};

type Verdict = Result<(), &'static str>;

fn demand(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn is_blank(text: &Value) -> bool {
    text.as_str().is_none_or(|text| text.trim().is_empty())
}

pub(super) fn anthropic(headers: &HeaderMap, body: &Value) -> Verdict {
    demand(headers.get("x-api-key").is_some_and(|key| key == KEY), "its key is wrong")?;
    demand(headers.contains_key("anthropic-version"), "it has no version")?;
    demand(body["max_tokens"].is_u64() && body["stream"] == true, "it has no limit, or asks for no stream")?;
    demand(
        items(&body["tools"]).iter().all(|tool| tool["input_schema"]["type"] == "object"),
        "a tool has no schema",
    )?;
    demand(body.to_string().matches("\"cache_control\":").count() <= 4, "it has more than four cache marks")?;
    let mut unanswered: Vec<&Value> = Vec::new();
    for (index, message) in items(&body["messages"]).iter().enumerate() {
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
        demand(of_kind("tool_use").all(|block| block["input"].is_object()), "a call's input is no object")?;
        unanswered = of_kind("tool_use").map(|block| &block["id"]).collect();
        let thinking = [
            json!({ "type": "thinking", "thinking": "Hm.", "signature": SIGNATURE }),
            json!({ "type": "redacted_thinking", "data": SIGNATURE }),
        ];
        demand(index % 2 == 0 || blocks.starts_with(&thinking), "thinking did not come back as it was")?;
    }
    demand(
        unanswered.is_empty() && !items(&body["messages"]).is_empty(),
        "it ends with a call, or has no message",
    )
}

pub(super) fn openai(headers: &HeaderMap, body: &Value) -> Verdict {
    demand(
        headers.get("authorization").is_some_and(|key| *key == format!("Bearer {KEY}")),
        "its key is wrong",
    )?;
    // It speaks to a compatible server, and those take the old name.
    let is_opencode = headers.get("user-agent").is_some_and(|name| name.as_bytes().starts_with(b"opencode"));
    demand(
        (is_opencode || body.get("max_tokens").is_none()) && body["stream"] == true,
        "it has `max_tokens`, or asks for no stream",
    )?;
    demand(body.get("tools").is_none_or(|tools| !items(tools).is_empty()), "its list of tools is empty")?;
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
        let is_json = |call: &Value| {
            call["function"]["arguments"]
                .as_str()
                .is_some_and(|text| serde_json::from_str::<Value>(text).is_ok())
        };
        demand(calls.iter().all(is_json), "a call's arguments are not JSON")?;
        unanswered = calls.iter().map(|call| &call["id"]).collect();
    }
    demand(unanswered.is_empty(), "it ends with a call")
}
