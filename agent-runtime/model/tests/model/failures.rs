//! What is tried again, and what is said of the rest.

use std::time::Duration;

use serde_json::json;

use crate::client::{Client, MODELS, greeting};
use crate::scripted::Server;

const AT_ONCE: [(&str, &str); 1] = [("retry-after", "0")];
const PAGE: &str = "<!DOCTYPE html>\n<html><body><img alt='image'>No such model here</body></html>";

fn failure(model: &str, play: impl FnOnce(&Server)) -> String {
    let server = Server::start();
    let asking = Client::new(&server, model).ask(&greeting());
    play(&server);
    let message = asking.join().unwrap().reply.unwrap_err().to_string();
    assert!(server.next_within(Duration::ZERO).is_none() && !message.contains(['\n', '<']), "{message}");
    message
}

#[test]
fn a_passing_fault_before_or_inside_a_stream_costs_only_an_attempt() {
    std::thread::scope(|scope| {
        let errors = [
            json!({ "type": "error", "error": { "type": "overloaded_error" } }),
            json!({ "type": "response.failed", "response": { "error": { "code": "server_error" } } }),
            json!({ "error": { "code": 503 } }),
        ];
        for (model, error) in MODELS.into_iter().zip(errors) {
            scope.spawn(move || {
                let server = Server::start();
                let asking = Client::new(&server, model).ask(&greeting());
                for (ending, stalls) in [(error, false), (json!({}), true), (json!({}), false)] {
                    let request = server.next();
                    let mut events = request.events("void", &[], false);
                    events.truncate(events.len() - 3);
                    events.push(ending);
                    request.stream(&events, stalls);
                }
                server.next().fail(429, &[("retry-after-ms", "1")], "too many tokens a minute");
                server.next().fail(400, &[("x-should-retry", "true"), AT_ONCE[0]], "try again");
                server.next().say("whole");
                let answer = asking.join().unwrap();
                assert_eq!([answer.reply.unwrap().text(), answer.text], ["whole"; 2]);
            });
        }
    });
}

#[test]
fn pings_keep_a_stream_alive_for_longer_than_a_stall_may_last() {
    let server = Server::start();
    let asking = Client::new(&server, MODELS[0]).ask(&greeting());
    let request = server.next();
    let mut events = request.events("whole", &[], false);
    events.splice(1..1, vec![json!({ "type": "ping" }); 50]);
    request.drip(events, Duration::from_millis(50));
    assert_eq!(asking.join().unwrap().reply.unwrap().text(), "whole");
}

#[test]
fn an_overload_is_waited_out_for_as_long_as_the_setting_says_however_many_attempts_that_takes() {
    let server = Server::start();
    let asking = Client::new(&server, MODELS[0]).ask(&greeting());
    (0..7).for_each(|_| server.next().fail(529, &AT_ONCE, "Overloaded"));
    server.next().say("whole");
    asking.join().unwrap().reply.unwrap();

    let impatient =
        Client::with(MODELS[0], json!({ "overload_timeout": "1s" }), server.variables().into()).unwrap();
    let asking = impatient.ask(&greeting());
    while !asking.is_finished() {
        if let Some(request) = server.next_within(Duration::from_millis(20)) {
            request.fail(529, &[], "Overloaded");
        }
    }
    let message = asking.join().unwrap().reply.unwrap_err().to_string();
    assert!(message.contains("times in a row: Overloaded (status 529); prompt again"), "{message}");

    let message =
        failure(MODELS[1], |server| server.next().fail(429, &[("retry-after", "259200")], "Slow\ndown"));
    assert_eq!(message, "the provider asks for a wait of 3days: Slow down (status 429); prompt again then");
}

#[test]
fn what_another_attempt_would_not_mend_is_named_at_once_with_what_to_do() {
    for (status, said, expected) in [
        (401, "invalid x-api-key", "put a valid one in ANTHROPIC_API_KEY"),
        (403, "Country not supported", "check what the key in ANTHROPIC_API_KEY may use"),
        (404, "model: m", "has no model anthropic/scripted: model: m (status 404); pass --model"),
        (400, "prompt is too long: 300000 tokens > 200000 maximum", "too long for the model"),
        (400, "the request exceeds the available context size", "too long for the model"),
        (
            400,
            "Your credit balance is too low",
            "quota is spent: Your credit balance is too low (status 400); add credit",
        ),
        (429, "insufficient_quota", "quota is spent"),
        (400, "Invalid `signature` in `thinking` block", "refused the model's earlier thinking"),
        (500, "image input is not supported", "refused a picture"),
        (400, "Something else", "refused the request: Something else"),
    ] {
        let message = failure(MODELS[0], |server| server.next().fail(status, &[], said));
        assert!(message.contains(expected), "{message}");
    }
    let message =
        failure(MODELS[2], |server| server.next().fail(503, &[("x-should-retry", "false")], "gone"));
    assert!(message.contains("refused the request"), "{message}");
}

#[test]
fn a_page_of_html_becomes_one_line() {
    for (status, expected) in [
        (200, "a web page came (status 200); check ANTHROPIC_BASE_URL"),
        (302, "Found (status 302); check ANTHROPIC_BASE_URL"),
        (404, "Not Found (status 404); check ANTHROPIC_BASE_URL"),
        (403, "denied access: Forbidden (status 403)"),
    ] {
        let page =
            |server: &Server| server.next().answer(status, &[("content-type", "text/html")], PAGE.to_owned());
        let message = failure(MODELS[0], page);
        assert!(message.contains(expected), "{message}");
    }
}
