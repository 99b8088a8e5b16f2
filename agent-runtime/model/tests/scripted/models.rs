//! The models that the server has, what it says of them, and what each refuses. Any other name is a model that can do
//! everything.

use serde_json::{Value, json};

use super::Protocol;

/// Anthropic's: it thinks only with a budget, and takes no effort.
pub(crate) const OLDER: &str = "older";
/// Behind a gateway for Anthropic's protocol, which lists no models and refuses the newer fields.
pub(crate) const UNLISTED: &str = "unlisted";
/// OpenAI's: it takes tools only in the Responses API.
pub(crate) const CURRENT: &str = "current";

pub(crate) const CONTEXT_TOKENS: u64 = 200_000;
pub(crate) const OUTPUT_TOKENS: u64 = 64_000;
pub(crate) const COMPATIBLE_CONTEXT_TOKENS: u64 = 150_000;

/// The answer to Anthropic's `GET /v1/models/NAME`.
pub(super) fn info(name: &str) -> Option<Value> {
    let yes = json!({ "supported": true });
    let if_new = json!({ "supported": name != OLDER });
    let mut capabilities = json!({
        "effort": { "supported": name != OLDER, "low": if_new, "medium": if_new, "high": if_new, "max": if_new },
        "thinking": { "supported": true, "types": { "adaptive": if_new, "enabled": yes, "disabled": yes, "between_tools": if_new } },
        "server_tools": { "supported": true, "code_execution": yes, "web_search": yes },
    });
    for other in "async_tools batch citations code_execution context_management image_input pdf_input structured_outputs".split(' ') {
        capabilities[other] = yes.clone();
    }
    let info = json!({
        "type": "model",
        "id": name,
        "display_name": name,
        "created_at": "2026-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": CONTEXT_TOKENS,
        "max_tokens": OUTPUT_TOKENS,
        "capabilities": capabilities,
    });
    super::sdk::check("model-info", [&info]).unwrap();
    (name != UNLISTED).then_some(info)
}

/// The answer to a compatible server's `GET /v1/models`, with the field that vLLM has for the context.
pub(super) fn listing() -> Value {
    let entry = |id, tokens| json!({ "id": id, "object": "model", "max_model_len": tokens });
    json!({ "object": "list", "data": [entry("another", 4096), entry("scripted", COMPATIBLE_CONTEXT_TOKENS)] })
}

/// The message of the 400 that a request gets, if a client has to learn something from one.
pub(super) fn refusal(protocol: Protocol, body: &Value) -> Option<&'static str> {
    let has = |field| body.get(field).is_some();
    Some(match (protocol, body["model"].as_str()?) {
        (Protocol::Chat, CURRENT) if has("tools") => {
            "Function tools are not supported for this model in /v1/chat/completions. Please use /v1/responses instead."
        }
        (Protocol::Messages, UNLISTED) if has("cache_control") => {
            "cache_control: Extra inputs are not permitted"
        }
        (Protocol::Messages, UNLISTED) if has("output_config") => {
            "output_config: Extra inputs are not permitted"
        }
        (Protocol::Messages, UNLISTED) if body["thinking"]["type"] == "adaptive" => {
            "adaptive thinking is not supported on this model"
        }
        _ => return None,
    })
}
