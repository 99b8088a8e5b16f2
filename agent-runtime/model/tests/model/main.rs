//! Both protocols, against a server that checks each request and fails as providers do.

#[path = "../scripted/mod.rs"]
mod scripted;

use std::collections::BTreeMap;
use std::thread::JoinHandle;
use std::time::Duration;

use rewarm_model::{Activity, History, Image, Model, Part, Request, Result, Tool};
use rewarm_types::model::{Keys, Reply, Stop, Usage};
use serde_json::json;

use scripted::Server;

const MODELS: [&str; 2] = ["anthropic/m", "openai/org/m"];
const AT_ONCE: [(&str, &str); 1] = [("retry-after", "0")];

/// Asks on another thread. Returns the reply, and the text that was streamed after the last retry.
fn ask(server: &Server, model: &str, history: &History) -> JoinHandle<(Result<Reply>, String)> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let keys: Keys = serde_json::from_value(json!(BTreeMap::from(server.variables()))).unwrap();
    let traits = serde_json::from_value(json!({ "stall_timeout": "2s" })).unwrap();
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let (model, history) =
        (Model::new(model.parse().unwrap(), traits, &keys, http).unwrap(), history.clone());
    std::thread::spawn(move || {
        let tools = [Tool { name: "shell", description: "Runs it.", schema: json!({ "type": "object" }) }];
        let mut streamed = String::new();
        let reply = model.reply(Request { system: "Work.", tools: &tools, history: &history }, |activity| {
            match activity {
                Activity::Text(text) => streamed += text,
                Activity::Retry { .. } => streamed.clear(),
            }
        });
        (
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(reply),
            streamed,
        )
    })
}

fn greeting() -> History {
    let mut history = History::default();
    history.tell(Part::Text("Hello".to_owned()));
    history
}

fn failure(model: &str, play: impl FnOnce(&Server)) -> String {
    let server = Server::start();
    let asking = ask(&server, model, &greeting());
    play(&server);
    let message = asking.join().unwrap().0.unwrap_err().to_string();
    assert!(server.next_within(Duration::ZERO).is_none() && !message.contains('\n'), "{message}");
    message
}

#[test]
fn calls_in_pieces_are_joined_and_go_back_with_their_thinking_their_results_and_their_pictures() {
    for model in MODELS {
        let (server, mut history) = (Server::start(), greeting());
        let asking = ask(&server, model, &history);
        let first = server.next();
        let tools = first.body["tools"].clone();
        first.reply("Größe ✓", &[("shell", r#"{"command":"ls"}"#), ("shell", "{not json")], false);
        let (reply, streamed) = asking.join().unwrap();
        let reply = reply.unwrap();
        let arguments: Vec<_> = reply.calls().map(|call| &*call.arguments).collect();
        assert_eq!((&*reply.text(), &*streamed, reply.stop), ("Größe ✓", "Größe ✓", Stop::Done));
        assert_eq!(arguments, [r#"{"command":"ls"}"#, "{not json"]);
        assert_eq!(
            reply.usage,
            Usage { input_tokens: 100, output_tokens: 10, cache_read_tokens: 30, cache_write_tokens: 0 }
        );

        history.hear(&reply);
        history.tell(Part::Text("Meanwhile".to_owned()));
        for call in reply.calls() {
            let images = vec![Image { media_type: "image/png", base64: "AAAA".into() }];
            history.tell(Part::Result {
                call: call.id.clone(),
                text: "done".to_owned(),
                is_error: false,
                images,
            });
        }
        let asking = ask(&server, model, &history);
        let second = server.next();
        assert!(
            second.news().starts_with("done") && second.news().ends_with("Meanwhile"),
            "{}",
            second.news()
        );
        assert_eq!((second.news().matches("[image").count(), &second.body["tools"]), (2, &tools));
        assert_eq!(
            second.body.to_string().matches("ephemeral").count(),
            if model == MODELS[0] { 3 } else { 0 }
        );
        second.reply("", &[("shell", r#"{"comm"#)], true);
        assert_eq!(asking.join().unwrap().0.unwrap().stop, Stop::Cut);
    }
}

#[test]
fn calls_without_an_index_and_a_stream_without_a_finish_reason_are_whole() {
    let server = Server::start();
    let asking = ask(&server, MODELS[1], &greeting());
    let piece = |id: &str, arguments: &str| {
        let call = json!({ "id": id, "function": { "name": "shell", "arguments": arguments } });
        json!({ "choices": [{ "delta": { "tool_calls": [call] } }] })
    };
    server.next().stream(&[piece("a", "["), piece("a", "1]"), piece("b", "[2]"), "[DONE]".into()], true);
    let reply = asking.join().unwrap().0.unwrap();
    assert_eq!(
        reply.calls().map(|call| [&*call.name, &call.arguments]).collect::<Vec<_>>(),
        [["shell", "[1]"], ["shell", "[2]"]]
    );
}

#[test]
fn a_passing_fault_before_or_inside_a_stream_costs_only_an_attempt() {
    for model in MODELS {
        let server = Server::start();
        let asking = ask(&server, model, &greeting());
        for (ending, stalls) in [
            (json!({ "type": "error", "error": { "type": "overloaded_error" } }), false),
            (json!({ "type": "ping" }), true),
            (json!({}), false),
        ] {
            let request = server.next();
            let mut events = request.events("void", &[], false);
            events.truncate(events.len() - 3);
            events.push(ending);
            request.stream(&events, stalls);
        }
        server.next().fail(429, &[("retry-after-ms", "1")], "too many tokens a minute");
        server.next().fail(400, &[("x-should-retry", "true"), AT_ONCE[0]], "try again");
        server.next().say("whole");
        let (reply, streamed) = asking.join().unwrap();
        assert_eq!([reply.unwrap().text(), streamed], ["whole"; 2]);
    }
}

#[test]
fn endless_overload_and_a_wait_of_days_each_end_visibly() {
    for model in MODELS {
        let message =
            failure(model, |server| (0..6).for_each(|_| server.next().fail(529, &AT_ONCE, "Overloaded")));
        assert_eq!(message, "the provider failed 6 times in a row: Overloaded (status 529)");
        let message =
            failure(model, |server| server.next().fail(429, &[("retry-after", "259200")], "Slow\ndown"));
        assert_eq!(message, "the provider asks for a wait of 3days: Slow down (status 429)");
    }
}

#[test]
fn what_another_attempt_would_not_mend_is_named_at_once() {
    for (status, said, expected) in [
        (401, "invalid x-api-key", "refused the key in ANTHROPIC_API_KEY"),
        (404, "model: m", "has no model anthropic/m"),
        (400, "prompt is too long: 300000 tokens > 200000 maximum", "too long for the model"),
        (400, "the request exceeds the available context size", "too long for the model"),
        (400, "You have reached your spend limit", "refused the request: You have reached"),
        (429, "insufficient_quota", "refused the request"),
    ] {
        let message = failure(MODELS[0], |server| server.next().fail(status, &[], said));
        assert!(message.contains(expected), "{message}");
    }
    let message =
        failure(MODELS[1], |server| server.next().fail(503, &[("x-should-retry", "false")], "gone"));
    assert!(message.contains("refused the request"), "{message}");
}
