//! What a reply holds, and how it goes back.

use rewarm_model::{History, Image, Part, Recall};
use rewarm_types::model::{Reply, Stop, Usage};
use serde_json::json;

use crate::client::{Client, MODELS, greeting};
use crate::scripted::{SIGNATURE, Server, THOUGHT, sdk};

/// A conversation in which `model` has made two calls.
fn two_calls(server: &Server, model: &str) -> Reply {
    let asking = Client::new(server, model).ask(&greeting());
    server.next().reply("Größe ✓", &[("shell", r#"{"z":1,"a":2}"#), ("shell", "{not json")], false);
    asking.join().unwrap().reply.unwrap()
}

fn answered(reply: &Reply, recall: Recall) -> History {
    let mut history = greeting();
    // A reply is stored as JSON in between.
    history.hear(&serde_json::from_value(json!(reply)).unwrap(), recall);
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
    history
}

#[test]
fn calls_in_pieces_are_joined_and_go_back_with_their_thinking_their_results_and_their_pictures() {
    for model in MODELS {
        let server = Server::start();
        let client = Client::new(&server, model);
        let asking = client.ask(&greeting());
        let first = server.next();
        let first_bytes = first.bytes.clone();
        first.reply("Größe ✓", &[("shell", r#"{"command":"ls"}"#), ("shell", "{not json")], false);
        let answer = asking.join().unwrap();
        let reply = answer.reply.unwrap();
        let arguments: Vec<_> = reply.calls().map(|call| &*call.arguments).collect();
        assert_eq!([&*reply.text(), &answer.text, &answer.thinking], ["Größe ✓", "Größe ✓", THOUGHT]);
        assert_eq!((arguments, reply.stop), (vec![r#"{"command":"ls"}"#, "{not json"], Stop::Done));
        let usage =
            Usage { input_tokens: 100, output_tokens: 10, cache_read_tokens: 30, cache_write_tokens: 0 };
        assert_eq!(reply.usage, usage);

        let asking = client.ask(&answered(&reply, Recall::Whole));
        let second = server.next();
        let news = second.news();
        assert!(news.starts_with("done") && news.ends_with("Meanwhile"), "{news}");
        assert_eq!(news.matches("[image]").count(), 2);
        assert!(second.continues(&first_bytes), "{model}");
        assert!(second.history().contains(SIGNATURE) && second.history().contains(THOUGHT), "{model}");
        second.reply("", &[("shell", r#"{"comm"#)], true);
        assert_eq!(asking.join().unwrap().reply.unwrap().stop, Stop::Cut);
    }
}

#[test]
fn any_model_goes_on_from_any_other_without_its_thinking_or_its_ids() {
    let server = Server::start();
    for earlier in MODELS {
        let history = answered(&two_calls(&server, earlier), Recall::WordsOnly);
        for later in MODELS {
            let asking = Client::new(&server, later).ask(&history);
            let request = server.next();
            let sent = request.history();
            assert!(
                sent.contains("Größe ✓") && !sent.contains(SIGNATURE) && sent.contains("call00002"),
                "{sent}"
            );
            request.say("Done.");
            asking.join().unwrap().reply.unwrap();
        }
    }
}

#[test]
fn after_a_change_to_the_start_only_thinking_that_is_bound_to_it_is_left_out() {
    let server = Server::start();
    for (model, keeps) in MODELS.into_iter().zip([false, true, true]) {
        let history = answered(&two_calls(&server, model), Recall::AfterChange);
        let asking = Client::new(&server, model).ask(&history);
        let request = server.next();
        assert_eq!(request.history().contains(SIGNATURE), keeps, "{model}");
        request.say("Done.");
        asking.join().unwrap().reply.unwrap();
    }
}

#[test]
fn thinking_that_led_to_nothing_is_dropped() {
    let server = Server::start();
    for model in MODELS {
        let asking = Client::new(&server, model).ask(&greeting());
        server.next().say("");
        assert_eq!(asking.join().unwrap().reply.unwrap().blocks, []);
    }
}

#[test]
fn calls_without_an_index_and_a_stream_without_a_finish_reason_are_whole() {
    let server = Server::start();
    let asking = Client::new(&server, "openai/scripted").ask(&greeting());
    let piece = |id: &str, arguments: &str| {
        let call = json!({ "id": id, "function": { "name": "shell", "arguments": arguments } });
        json!({ "choices": [{ "delta": { "tool_calls": [call] } }] })
    };
    server.next().stream(&[piece("a", "["), piece("a", "1]"), piece("b", "[2]"), "[DONE]".into()], true);
    let reply = asking.join().unwrap().reply.unwrap();
    assert_eq!(
        reply.calls().map(|call| [&*call.name, &call.arguments]).collect::<Vec<_>>(),
        [["shell", "[1]"], ["shell", "[2]"]]
    );
}

#[test]
fn the_sdks_types_refuse_a_misspelt_field_and_a_missing_one() {
    let request = |content| json!({ "model": "m", "stream": true, "input": [{ "role": "user", "content": [content] }] });
    sdk::check("responses-request", [&request(json!({ "type": "input_text", "text": "a" }))]).unwrap();
    for content in
        [json!({ "type": "input_text", "text": "a", "txet": "a" }), json!({ "type": "input_text" })]
    {
        sdk::check("responses-request", [&request(content)]).unwrap_err();
    }
}
