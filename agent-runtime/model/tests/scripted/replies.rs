//! A reply as each protocol streams it. Text and calls arrive in pieces, after thinking that must come back.

use serde_json::{Value, json};

use super::{Protocol, Request, SIGNATURE, THOUGHT, sdk};

/// What the model replies.
#[derive(Clone, Copy)]
struct Script<'a> {
    text: &'a str,
    /// Each tool's name and arguments.
    calls: &'a [(&'a str, &'a str)],
    is_cut: bool,
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

impl Request {
    pub(crate) fn events(&self, text: &str, calls: &[(&str, &str)], is_cut: bool) -> Vec<Value> {
        let script = Script { text, calls, is_cut };
        let events = match self.protocol {
            Protocol::Messages => self.messages_events(script),
            Protocol::Responses => self.responses_events(script),
            Protocol::Chat => self.chat_events(script),
        };
        sdk::check(
            &format!("{}-event", self.protocol.name()),
            events.iter().filter(|event| event.is_object()),
        )
        .unwrap();
        events
    }

    /// Unique in a session. Those of Chat Completions have a character that Anthropic refuses, as some servers' do.
    fn call_id(&self, index: usize) -> String {
        let separator = if self.protocol == Protocol::Chat { ':' } else { '_' };
        format!("call_{:.8}{separator}{index}", self.prefix_digest)
    }

    fn messages_events(&self, Script { text, calls, is_cut }: Script<'_>) -> Vec<Value> {
        let mut blocks = Vec::new();
        if matches!(self.body["thinking"]["type"].as_str(), Some("adaptive" | "enabled")) {
            let deltas = vec![
                json!({ "type": "thinking_delta", "thinking": THOUGHT }),
                json!({ "type": "signature_delta", "signature": self.prefix_digest }),
            ];
            blocks.push((json!({ "type": "thinking", "thinking": "", "signature": "" }), deltas));
            blocks.push((json!({ "type": "redacted_thinking", "data": SIGNATURE }), Vec::new()));
        }
        let deltas = halves(text).map(|half| json!({ "type": "text_delta", "text": half }));
        blocks.push((json!({ "type": "text", "text": "", "citations": null }), deltas.to_vec()));
        for (index, (name, arguments)) in calls.iter().enumerate() {
            let id = self.call_id(index);
            let start =
                json!({ "type": "tool_use", "id": id, "name": name, "input": {}, "not_yet_known": id });
            let deltas =
                halves(arguments).map(|half| json!({ "type": "input_json_delta", "partial_json": half }));
            blocks.push((start, deltas.to_vec()));
        }

        let usage =
            json!({ "input_tokens": self.input_tokens, "cache_read_input_tokens": 30, "output_tokens": 1 });
        let message = json!({ "id": "msg", "type": "message", "role": "assistant", "model": self.body["model"], "content": [], "usage": usage });
        let mut events = vec![json!({ "type": "message_start", "message": message })];
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            events.push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
            let delta = |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
            events.extend(deltas.into_iter().map(delta));
            events.push(json!({ "type": "content_block_stop", "index": index }));
        }
        let reason = match calls {
            _ if is_cut => "max_tokens",
            [] => "end_turn",
            _ => "tool_use",
        };
        events.push(json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": { "output_tokens": 10 } }));
        events.push(json!({ "type": "message_stop" }));
        events
    }

    fn responses_events(&self, Script { text, calls, is_cut }: Script<'_>) -> Vec<Value> {
        let mut events = Vec::new();
        let mut output = vec![json!({
            "type": "reasoning",
            "id": format!("rs_{}", self.prefix_digest),
            "summary": [{ "type": "summary_text", "text": THOUGHT }],
            "encrypted_content": SIGNATURE,
        })];
        let mut unfinished = output[0].clone();
        unfinished["encrypted_content"] = SIGNATURE[..2].into();
        events.push(json!({ "type": "response.output_item.added", "output_index": 0, "item": unfinished }));
        events.push(json!({ "type": "response.reasoning_summary_text.delta", "item_id": output[0]["id"], "output_index": 0, "summary_index": 0, "delta": THOUGHT }));
        if !text.is_empty() {
            let delta = |half| json!({ "type": "response.output_text.delta", "item_id": "msg", "output_index": 1, "content_index": 0, "logprobs": [], "delta": half });
            events.extend(halves(text).map(delta));
            let phase = if calls.is_empty() { "final_answer" } else { "commentary" };
            let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
            output.push(json!({ "type": "message", "id": "msg", "role": "assistant", "status": "completed", "phase": phase, "content": content }));
        }
        for (index, (name, arguments)) in calls.iter().enumerate() {
            let id = self.call_id(index);
            output.push(json!({ "type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": arguments, "not_yet_known": id }));
        }
        let done = |(index, item)| json!({ "type": "response.output_item.done", "output_index": index, "item": item });
        events.extend(output.iter().enumerate().map(done));

        let status = if is_cut { "incomplete" } else { "completed" };
        let response = json!({
            "id": "resp",
            "object": "response",
            "created_at": 0,
            "model": self.body["model"],
            "parallel_tool_calls": true,
            "tool_choice": "auto",
            "tools": [],
            "output": output,
            "status": status,
            "error": null,
            "incomplete_details": is_cut.then(|| json!({ "reason": "max_output_tokens" })),
            "usage": {
                "input_tokens": self.input_tokens + 30,
                "input_tokens_details": { "cached_tokens": 30, "cache_write_tokens": 0 },
                "output_tokens": 10,
                "output_tokens_details": { "reasoning_tokens": 2 },
                "total_tokens": self.input_tokens + 40,
            },
        });
        events.push(json!({ "type": format!("response.{status}"), "response": response }));
        for (number, event) in events.iter_mut().enumerate() {
            event["sequence_number"] = number.into();
        }
        events
    }

    /// The calls' pieces are interleaved, and the reply stops as if there were no call.
    fn chat_events(&self, Script { text, calls, is_cut }: Script<'_>) -> Vec<Value> {
        let mut deltas = Vec::from(halves(THOUGHT).map(|half| json!({ "reasoning_content": half })));
        deltas.extend(halves(text).map(|half| json!({ "content": half })));
        for (index, (name, _)) in calls.iter().enumerate() {
            let function = json!({ "name": name, "arguments": "" });
            let extra = json!({ "google": { "thought_signature": SIGNATURE } });
            deltas.push(json!({ "tool_calls": [{ "index": index, "id": self.call_id(index), "function": function, "extra_content": extra }] }));
        }
        for half in 0..2 {
            for (index, (_, arguments)) in calls.iter().enumerate() {
                deltas.push(json!({ "tool_calls": [{ "index": index, "function": { "arguments": halves(arguments)[half] } }] }));
            }
        }
        let chunk = |choices: Value, usage: Value| json!({ "id": "chat", "object": "chat.completion.chunk", "created": 0, "model": self.body["model"], "choices": choices, "usage": usage });
        let choice = |delta, reason: Option<&str>| {
            chunk(json!([{ "index": 0, "delta": delta, "finish_reason": reason }]), Value::Null)
        };
        let usage = json!({
            "prompt_tokens": self.input_tokens + 30,
            "completion_tokens": 10,
            "total_tokens": self.input_tokens + 40,
            "prompt_tokens_details": { "cached_tokens": 30 },
        });
        let mut events: Vec<_> = deltas.into_iter().map(|delta| choice(delta, None)).collect();
        events.extend([
            choice(json!({}), Some(if is_cut { "length" } else { "stop" })),
            chunk(json!([]), usage),
            "[DONE]".into(),
        ]);
        events
    }
}
