//! Every webhook is listed, and what is kept of strangers' is bounded.

use rewarm_api::{DeliveryInfo, DeliveryState, routes};
use serde_json::{Value, json};

use crate::automations::settings;
use crate::host::Host;
use crate::played::{has, lacks};

const SECRET: &str = "the-real-secret";

/// Sends a webhook as Datadog does, as slowly as the daemon wants it. Returns its status.
fn send(host: &Host, path: &str, secret: &str, body: &str) -> u16 {
    let url = host.admin().get(&routes::GET_STATUS).unwrap().url.unwrap();
    let http = crate::github::mock::http();
    loop {
        let request = http.post(format!("{}/hooks/{path}", url.trim_end_matches('/'))).bearer_auth(secret);
        match host
            .runtime
            .block_on(async { request.body(body.to_owned()).send().await })
            .unwrap()
            .status()
            .as_u16()
        {
            429 => std::thread::sleep(std::time::Duration::from_millis(20)),
            status => return status,
        }
    }
}

/// All that pass `filter`, newest first, read in small pages.
fn listed(host: &Host, mut filter: Value) -> Vec<DeliveryInfo> {
    let mut found = Vec::new();
    filter["limit"] = json!(7);
    loop {
        let page = host.admin().query(&routes::LIST_DELIVERIES, filter.clone());
        found.extend(page.items);
        let Some(cursor) = page.next else { return found };
        filter["cursor"] = json!(cursor);
    }
}

#[test]
fn refused_and_repeated_webhooks_are_listed_with_their_reasons_and_a_flood_pushes_out_only_its_own_kind() {
    let host = Host::with_automations(&settings(&[("image =", "filter = 'false'\nimage =")]));
    let alert = r#"{"title": "private words"}"#;
    assert_eq!(send(&host, "automations/triage", SECRET, alert), 503);
    std::fs::write(host.home.path().join("secret"), SECRET).unwrap();
    assert_eq!(send(&host, "automations/triage", "a-guess", alert), 401);
    assert_eq!(send(&host, "automations/triage", SECRET, "private words"), 400);
    assert_eq!([(); 2].map(|()| send(&host, "automations/triage", SECRET, alert)), [202; 2]);
    for path in [format!("automations/{SECRET}"), format!("forges/{}", "x".repeat(5000)), "slack".to_owned()]
    {
        assert_eq!(send(&host, &path, SECRET, alert), 401);
    }
    host.eventually("it is handled", || listed(&host, json!({ "state": "waiting" })).is_empty());

    let all = listed(&host, json!({}));
    let expected = [
        ("slack", DeliveryState::Refused, "no such webhook"),
        ("forges/?", DeliveryState::Refused, "no such webhook"),
        ("automations/?", DeliveryState::Refused, "no such webhook"),
        ("automations/triage", DeliveryState::Repeated, "accepted before"),
        ("automations/triage", DeliveryState::Ignored, "filtered it out"),
        ("automations/triage", DeliveryState::Refused, "is JSON"),
        ("automations/triage", DeliveryState::Refused, "signature is missing or wrong"),
        ("automations/triage", DeliveryState::Refused, "No such file"),
    ];
    assert_eq!(all.len(), expected.len());
    for (webhook, (source, state, reason)) in all.iter().zip(expected) {
        assert_eq!((&*webhook.source, webhook.state), (source, state));
        has(webhook.outcome.as_ref().unwrap(), &[reason]);
    }
    lacks(json!(all).to_string(), &[SECRET, "a-guess", "private", "xxx"]);

    for number in 0..205 {
        assert_eq!(send(&host, &format!("automations/guess{number}"), "a-guess", alert), 401);
    }
    assert_eq!(listed(&host, json!({ "source": "automations/?", "state": "refused" })).len(), 200);
    assert_eq!(listed(&host, json!({ "source": "automations/triage" })).len(), 5);
    assert_eq!(listed(&host, json!({ "source": "automations/tri" })).len(), 0);
}
