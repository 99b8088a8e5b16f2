//! Cost is booked when it is spent, and stays.

use rewarm_api::{Overview, SessionId, TurnOutcome, routes};
use serde_json::json;

use crate::host::{DAY, Host};
use crate::played::{Played, has};
use crate::user::request;

/// A scripted reply has 140 tokens, so it costs 14.
const PRICES: &str = "models.'anthropic/scripted'.prices = { input = 100000, output = 100000 }\n";

fn overview(host: &Host) -> Overview {
    host.admin().query(&routes::GET_OVERVIEW, json!({}))
}

/// The cost and the new sessions of each day that has either, oldest first.
fn busy_days(host: &Host) -> Vec<(f64, u64)> {
    let days = overview(host).days.into_iter().map(|day| (day.cost, day.sessions));
    days.filter(|day| *day != (0.0, 0)).collect()
}

fn total_cost(host: &Host) -> f64 {
    overview(host).days.iter().map(|day| day.cost).sum()
}

/// Starts the test just after midnight, so that it ends on the day that it began.
fn host_at_dawn(settings: &str) -> Host {
    let host = Host::new(settings);
    let seconds = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() % DAY.as_secs();
    host.clock.skip(DAY - std::time::Duration::from_secs(seconds));
    host
}

#[test]
fn cost_counts_on_its_own_day_and_no_rewind_fork_or_removal_changes_it() {
    let host = host_at_dawn(PRICES);
    let admin = host.admin();
    let session = Played::new(&host);
    session.finish("One.", TurnOutcome::Answered);
    host.pass(3 * DAY);
    session.prompt(json!({ "text": "Again" }));
    session.shell("true");
    session.finish("Two.", TurnOutcome::Answered);
    assert_eq!(busy_days(&host), [(14.0, 1), (28.0, 0)]);
    assert_eq!(overview(&host).days[13].cost, 28.0);

    let fork = admin.post(&routes::FORK_SESSION.at(session.id), &request(json!({}))).unwrap().id;
    admin.post(&routes::REWIND_SESSION.at(session.id), &request(json!({ "turn": 1 }))).unwrap();
    assert_eq!(busy_days(&host), [(14.0, 1), (28.0, 1)]);
    for id in [session.id, fork] {
        admin.delete(&routes::REMOVE_SESSION.at(id)).unwrap();
    }
    assert_eq!(busy_days(&host), [(14.0, 1), (28.0, 1)]);
    host.pass(11 * DAY);
    assert_eq!(busy_days(&host), [(28.0, 1)]);
}

#[test]
fn a_child_counts_once_and_removing_it_gives_its_parent_no_budget_back() {
    let host = host_at_dawn(PRICES);
    let admin = host.admin();
    let session = Played::with(&host, json!({ "budget": { "cost": 100.0 } }));
    session.request().call("delegate", json!({ "tasks": ["First", "Second"] }));
    let (first, second): (Vec<_>, Vec<_>) = [host.model.next(), host.model.next()]
        .into_iter()
        .partition(|request| request.history().contains("First"));
    second.into_iter().for_each(|request| request.say("Second is done."));
    let is_second = |child: &rewarm_api::SessionInfo| child.title == "Second";
    let child: SessionId = admin.list(&routes::LIST_SESSIONS).into_iter().find(is_second).unwrap().id;
    admin.at_rest(child);
    admin.delete(&routes::REMOVE_SESSION.at(child)).unwrap();
    first.into_iter().for_each(|request| request.say("First is done."));

    has(session.news(), &["First is done.", "is gone"]);
    let info = session.finish("Done.", TurnOutcome::Answered);
    assert_eq!((info.cost, busy_days(&host)), (Some(56.0), vec![(56.0, 1)]));
}

#[test]
fn amounts_in_different_units_are_never_added_and_a_model_without_prices_is_named() {
    let host = Host::new(PRICES);
    let session = Played::new(&host);
    session.finish("In dollars.", TurnOutcome::Answered);
    host.configure(&format!("{PRICES}sessions.currency = 'EUR'"));
    session.prompt(json!({ "text": "Again", "budget": { "cost": 1.0 } }));
    session.request().call("shell", json!({ "command": "true" }));
    has(
        session.ends(TurnOutcome::BudgetSpent).message.unwrap(),
        &["cost 14.0000 EUR, and its budget is 1 EUR"],
    );
    session.prompt(json!({ "text": "Again", "model": "anthropic/free" }));
    let info = session.finish("Unpriced.", TurnOutcome::Answered);

    assert_eq!(
        json!([info.cost, info.currency, info.earlier_costs, info.unpriced_tokens]),
        json!([14.0, "EUR", [{ "amount": 14.0, "currency": "USD" }], 140])
    );
    let describe = |each: &rewarm_api::ModelSpending| {
        format!("{} {} {:?}", each.model, each.tokens, each.cost.as_ref().map(ToString::to_string))
    };
    let mut models: Vec<_> = overview(&host).models.iter().map(describe).collect();
    models.sort();
    let expected = [
        "anthropic/free 140 None",
        r#"anthropic/scripted 140 Some("14.0000 EUR")"#,
        r#"anthropic/scripted 140 Some("14.0000 USD")"#,
    ];
    assert_eq!((models, total_cost(&host)), (expected.map(String::from).to_vec(), 14.0));
}
