//! What a request asks for, and where it goes, with no setting and with one.

use std::collections::BTreeMap;

use rewarm_types::model::Effort;
use serde_json::{Value, json};

use crate::client::{Client, block_on, greeting};
use crate::scripted::models::{COMPATIBLE_CONTEXT_TOKENS, CONTEXT_TOKENS, OUTPUT_TOKENS};
use crate::scripted::{KEY, Protocol, Request, Server};

/// Has `client` ask once, and returns what `look` sees in its request.
fn seen<T>(server: &Server, client: &Client, look: impl FnOnce(&Request) -> T) -> T {
    let asking = client.ask(&greeting());
    let request = server.next();
    let seen = look(&request);
    request.say("Done.");
    asking.join().unwrap().reply.unwrap();
    seen
}

fn body(server: &Server, client: &Client) -> Value {
    seen(server, client, |request| request.body.clone())
}

#[test]
fn anthropics_models_think_as_well_as_they_can_within_the_limits_that_the_provider_gives() {
    let server = Server::start();
    let mut client = Client::new(&server, "anthropic/scripted");
    let sent = body(&server, &client);
    assert_eq!([&sent["thinking"]["type"], &sent["output_config"]["effort"]], ["adaptive", "high"]);
    assert_eq!(
        (&sent["max_tokens"], block_on(client.model.limits()).context_tokens),
        (&json!(OUTPUT_TOKENS), CONTEXT_TOKENS)
    );
    client.effort = Some(Effort::Max);
    assert_eq!(body(&server, &client)["output_config"]["effort"], "max");
    client.effort = Some(Effort::None);
    assert_eq!(body(&server, &client)["thinking"]["type"], "disabled");

    let sent = body(&server, &Client::new(&server, "anthropic/older"));
    assert_eq!(sent["thinking"], json!({ "type": "enabled", "budget_tokens": 16_000 }));
}

#[test]
fn what_a_gateway_refuses_is_left_out_unless_someone_asked_for_it() {
    let server = Server::start();
    let mut client = Client::new(&server, "anthropic/unlisted");
    let sent = body(&server, &client);
    assert_eq!(sent["thinking"]["type"], "enabled");
    assert_eq!(sent["messages"][0]["content"][0]["cache_control"]["type"], "ephemeral");

    client.effort = Some(Effort::Low);
    let error = client.ask(&greeting()).join().unwrap().reply.unwrap_err().to_string();
    assert!(error.contains("output_config: Extra inputs"), "{error}");
}

#[test]
fn a_compatible_server_gets_chat_completions_until_it_asks_for_responses() {
    let server = Server::start();
    let compatible = Client::new(&server, "openai/scripted");
    assert_eq!(seen(&server, &compatible, |request| request.protocol), Protocol::Chat);
    assert_eq!(block_on(compatible.model.limits()).context_tokens, COMPATIBLE_CONTEXT_TOKENS);

    let sent = body(&server, &Client::new(&server, "openai/current"));
    assert_eq!(
        (&sent["reasoning"], sent.get("max_output_tokens")),
        (&json!({ "effort": "high", "summary": "auto" }), None)
    );

    let entry = json!({ "protocol": "responses", "effort": "low", "output_tokens": 500 });
    let sent = body(&server, &Client::with("openai/scripted", entry, server.variables().into()).unwrap());
    assert_eq!((&sent["reasoning"]["effort"], &sent["max_output_tokens"]), (&json!("low"), &json!(500)));
}

#[test]
fn a_gateway_gets_its_token_and_its_headers_and_no_key_that_was_meant_for_another() {
    let server = Server::start();
    let header = |client: &Client, name: &'static str| {
        seen(&server, client, |request| {
            request.headers.get(name).map(|value| value.to_str().unwrap().to_owned())
        })
    };
    let variables = BTreeMap::from([
        ("ANTHROPIC_API_KEY", "the-providers-own".to_owned()),
        ("ANTHROPIC_AUTH_TOKEN", KEY.to_owned()),
        ("ANTHROPIC_BASE_URL", server.url.clone()),
        ("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a:b\r\nX-Other: c".to_owned()),
    ]);
    let by_variables = Client::with("anthropic/scripted", json!({}), variables.clone()).unwrap();
    assert_eq!(
        [header(&by_variables, "x-team"), header(&by_variables, "x-api-key")],
        [Some("a:b".to_owned()), None]
    );

    let url = format!("{}/v1?api-version=1", server.url);
    let entry = json!({ "url": url, "token_file": "token", "headers": { "x-team": "d" }, "secret_headers": { "api-key": "key" } });
    let elsewhere =
        BTreeMap::from([("OPENAI_API_KEY", "other".to_owned()), ("OPENAI_BASE_URL", "not a URL".to_owned())]);
    let by_entry = Client::with("openai/scripted", entry, elsewhere.clone()).unwrap();
    assert_eq!([header(&by_entry, "x-team").unwrap(), header(&by_entry, "api-key").unwrap()], ["d", KEY]);

    let error = Client::with("openai/scripted", json!({}), elsewhere).err().unwrap();
    assert_eq!(error.to_string(), "OPENAI_BASE_URL is not an http or https URL");
}
