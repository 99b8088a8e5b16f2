//! A run follows its session, can be retried, and an automation that cannot work says why.

use rewarm_api::{AutomationInfo, Code, Nothing, RunInfo, RunState, SessionId, routes};
use serde_json::{Value, json};

use crate::host::Host;
use crate::played::has;
use crate::user::{refusal, request};

/// The automation `triage`, with `changes` made to its lines.
pub(crate) fn settings(changes: &[(&str, &str)]) -> String {
    let text = "sessions.model = 'anthropic/scripted'\n[automations.triage]\n\
                trigger = { kind = 'datadog', secret_file = '../secret' }\nimage = 'app'\nuser = 'bot'\nprompt = 'See {{ title }}'\n";
    changes.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
}

fn run_now(host: &Host, event: Value) -> SessionId {
    let route = routes::RUN_AUTOMATION.at("triage".parse().unwrap());
    host.admin().post(&route, &request(json!({ "event": event }))).unwrap().id
}

#[track_caller]
fn becomes(host: &Host, id: SessionId, state: RunState) -> RunInfo {
    let find = || {
        let runs = host
            .admin()
            .query(&routes::LIST_AUTOMATION_RUNS, json!({ "automation": "triage", "state": state }));
        runs.items.into_iter().find(|run| run.id == id)
    };
    host.eventually(&format!("the run is {state:?}"), || find().is_some());
    find().unwrap()
}

fn automation(host: &Host) -> AutomationInfo {
    host.admin().list(&routes::LIST_AUTOMATIONS).remove(0)
}

#[test]
fn a_run_that_asks_is_waiting_and_follows_its_session() {
    let host = Host::with_automations(&settings(&[]));
    let admin = host.admin();
    let ask = |id, question: &str| {
        host.model.next().call("ask", json!({ "question": question }));
        assert_eq!(becomes(&host, id, RunState::Waiting).question.as_deref(), Some(question));
    };
    let id = run_now(&host, Value::Null);
    ask(id, "Which one?");
    assert_eq!(refusal(admin.post(&routes::RETRY_RUN.at(id), &Nothing {})), Code::WrongState);
    admin.prompt(id, "The first").unwrap();
    assert_eq!(becomes(&host, id, RunState::Working).question, None);
    ask(id, "Sure?");
    admin.prompt(id, "Yes").unwrap();
    host.model.next().say("Done.");
    becomes(&host, id, RunState::Done);

    let unanswered = run_now(&host, Value::Null);
    ask(unanswered, "Anyone?");
    admin.post(&routes::CLOSE_SESSION.at(unanswered), &Nothing {}).unwrap();
    let run = becomes(&host, unanswered, RunState::Failed);
    assert!(run.can_retry && run.error.unwrap().contains("before anyone answered"));
}

#[test]
fn a_failed_run_is_retried_once_with_its_event_under_the_mended_automation() {
    let host = Host::with_automations(&settings(&[("{{ title }}", "{{ title | no_such_filter }}")]));
    let admin = host.admin();
    let retry = |id| admin.post(&routes::RETRY_RUN.at(id), &Nothing {});
    let failed = run_now(&host, json!({ "title": "Disk full" }));
    let too_large = run_now(&host, json!({ "title": "x".repeat(300_000) }));
    assert!(
        becomes(&host, failed, RunState::Failed).can_retry
            && !becomes(&host, too_large, RunState::Failed).can_retry
    );
    has(retry(too_large).unwrap_err().message, &["its event was not kept"]);
    has(retry(failed).unwrap_err().message, &["no_such_filter"]);

    host.configure(&settings(&[]));
    let route = routes::RETRY_RUN.at(failed);
    let at_once = futures_util::future::join_all([(); 4].map(|()| admin.client.post(&route, &Nothing {})));
    let retries: Vec<_> = host.runtime.block_on(at_once).into_iter().map(|run| run.unwrap().id).collect();
    assert_eq!(retries, [retries[0]; 4]);
    let request = host.model.next();
    has(request.news(), &["See Disk full"]);
    request.say("Done.");
    becomes(&host, retries[0], RunState::Done);
    let earlier = becomes(&host, failed, RunState::Failed);
    assert_eq!((earlier.can_retry, earlier.retried_as), (false, Some(retries[0])));
    assert_eq!(admin.list(&routes::LIST_AUTOMATION_RUNS).len(), 3);
}

#[test]
fn an_automation_that_cannot_work_is_broken_and_names_the_cause() {
    let host = Host::with_automations(&settings(&[]));
    has(automation(&host).problems.concat(), &["it has no secret", "../secret", "No such file"]);
    std::fs::write(host.home.path().join("secret"), "not Base64!").unwrap();
    assert_eq!(automation(&host).problems, [""; 0]);

    let trigger = "kind = 'datadog', secret_file = '../secret'";
    let repository = format!("repositories.{:?}.users = []\nsessions.model", host.home.path().join("app"));
    for (old, new, cause, can_run) in [
        ("'app'", "'gone'", "there is no image `gone`", false),
        ("sessions.model", &*repository, "its user bot may not work on", false),
        ("sessions.model = 'anthropic/scripted'", "", "names no `model`", false),
        ("sessions.model", "models.'anthropic/scripted'.token_file = 'lost'\nsessions.model", "lost", false),
        ("image =", "budget.cost = 1.0\nimage =", "has no `prices`", false),
        ("image =", "agent = 'helper'\nimage =", "`helper` is not under [agents]", false),
        ("prompt = 'See {{ title }}'", "prompt_file = 'lost.md'", "lost.md", false),
        ("'datadog'", "'webhook'", "not in Base64", true),
        (trigger, "kind = 'slack', channel = 'C1'", "no [slack]", true),
        (trigger, "kind = 'forge', event = 'issues'", "on no forge", true),
        (trigger, "kind = 'cron', schedule = '0 0 30 2 *'", "never due", true),
    ] {
        host.configure(&settings(&[(old, new)]));
        let info = automation(&host);
        has(info.problems.concat(), &[cause]);
        assert_eq!((info.problems.len(), info.can_run), (1, can_run), "{cause}");
    }

    host.configure(&settings(&[]));
    let id = run_now(&host, Value::Null);
    host.model.next().fail(404, &[], "model: scripted");
    becomes(&host, id, RunState::Failed);
    has(automation(&host).problems.concat(), &["the provider has no model anthropic/scripted"]);
    host.configure(&settings(&[("/scripted", "/script")]));
    assert_eq!(automation(&host).problems, [""; 0]);

    // Someone takes the failed run up in its session.
    host.admin().prompt(id, "Again").unwrap();
    host.model.next().say("Done.");
    assert_eq!(becomes(&host, id, RunState::Done).error, None);
}
