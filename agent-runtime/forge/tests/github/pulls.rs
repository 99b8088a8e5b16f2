//! Opening and changing pull requests, through renames and rate limits.

use std::time::{Duration, SystemTime};

use rewarm_forge::{Account, Error, Proposal, Right};
use serde_json::{Value, json};

use crate::mock::{self, Reply, USER_TOKEN, changed};
use crate::{Fixture, start};

const FINISHED: Proposal<'_> =
    Proposal { head: "new-topic", base: "main", title: "A \"title\"", body: "Text", is_draft: false };
const UNFINISHED: Proposal<'_> = Proposal { is_draft: true, ..FINISHED };

#[tokio::test]
async fn a_pull_request_is_opened_found_again_after_a_rename_and_given_a_picture() {
    let Fixture { github, forge, project, account } = start();
    let (found, profile) = Account::discover(&github.url, USER_TOKEN, &mock::http()).await.unwrap();
    assert_eq!((&found, &*profile.login), (&forge, "octocat"));
    let (opened, is_new) = account.propose(&project, FINISHED).await.unwrap();
    assert!(
        is_new && opened.author == "octocat" && opened.url.ends_with(&format!("/pull/{}", opened.number))
    );

    github.state().name = "acme/greeter".to_owned();
    github.on("pulls/create", |_, _| Reply::refusal(422, "Validation Failed"));
    github.on("pulls/list", |_, example| {
        let mut of_fork = changed(&example[0], json!({ "number": 1 }));
        of_fork["head"]["repo"]["id"] = 2.into();
        Reply::ok(json!([of_fork, example[0]]))
    });
    assert_eq!(account.propose(&project, FINISHED).await.unwrap(), (opened.clone(), false));
    assert_eq!(github.take("pulls/list")[0].query["head"], "acme:new-topic");
    assert_eq!(account.right(&project).await.unwrap(), Right::Write);
    account.comment(&project, opened.number, "More").await.unwrap();
    assert!(github.take("issues/create-comment")[0].body["body"].as_str().unwrap().starts_with("More\n"));

    let link = account.attach(&project, opened.number, "after-9.png", vec![0, 255]).await.unwrap();
    assert!(link.starts_with(&github.url) && link.ends_with("/after-9.png?raw=true"), "{link}");
    assert!(github.take("git/create-ref")[0].body["ref"].as_str().unwrap().starts_with("refs/rewarm/"));

    let expired = Account::new(forge, "expired", mock::http()).propose(&project, FINISHED).await;
    assert!(matches!(expired, Err(Error::SignedOut { .. })), "{expired:?}");
}

#[tokio::test]
async fn only_our_own_draft_becomes_ready() {
    let Fixture { github, project, account, .. } = start();
    let number = account.propose(&project, UNFINISHED).await.unwrap().0.number;
    let sent = &github.take("pulls/create")[0].body;
    assert!(sent["draft"] == true && sent["title"] == FINISHED.title, "{sent}");

    github.on("pulls/get", |_, example| {
        Reply::ok(changed(&example, json!({ "draft": true, "node_id": "PR_1" })))
    });
    assert!(account.text_of(&project, number).await.unwrap().starts_with("Please pull"));
    for (proposal, was_draft, mutations) in [(UNFINISHED, true, 0), (FINISHED, false, 0), (FINISHED, true, 1)]
    {
        account.revise(&project, number, proposal, was_draft).await.unwrap();
        assert_eq!(github.take("pulls/update")[0].body, json!({ "body": "Text" }));
        let variables: Vec<_> =
            github.take("graphql").iter().map(|sent| sent.body["variables"].clone()).collect();
        assert_eq!(variables, vec![json!({ "id": "PR_1" }); mutations]);
    }
    github.on("graphql", |_, _| {
        Reply::ok(json!({ "errors": [{ "type": "FORBIDDEN", "message": "Not accessible" }] }))
    });
    let refusal = account.revise(&project, number, FINISHED, true).await.unwrap_err();
    assert!(refusal.to_string().ends_with("Not accessible"), "{refusal}");
}

#[tokio::test]
async fn where_a_plan_has_no_drafts_the_title_says_that_the_work_is_unfinished() {
    let Fixture { github, project, account, .. } = start();
    github.on("pulls/create", |request, example| match request.body["draft"] {
        Value::Null => Reply::ok(example),
        _ => Reply::refusal(422, "Draft pull requests are not supported in this repository."),
    });
    let (opened, is_new) = account.propose(&project, UNFINISHED).await.unwrap();
    assert!(is_new && github.take("pulls/create")[1].body["title"] == "WIP: A \"title\"");

    github.on("pulls/get", |_, example| Reply::ok(changed(&example, json!({ "title": "WIP: Their words" }))));
    account.revise(&project, opened.number, FINISHED, true).await.unwrap();
    assert_eq!(github.take("pulls/update")[0].body, json!({ "title": "Their words", "body": "Text" }));
    assert!(github.take("graphql").is_empty());
}

#[tokio::test]
async fn a_rate_limit_says_how_long_it_lasts_and_is_no_refusal_of_access() {
    let Fixture { github, project, account, .. } = start();
    let reset = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 900;
    let spent =
        |status| Reply::refusal(status, "").with("x-ratelimit-remaining", 0).with("x-ratelimit-reset", reset);
    for (reply, seconds) in [
        (spent(403), 800..=901),
        (spent(429), 800..=901),
        (spent(403).with("retry-after", 7), 7..=7),
        (Reply::refusal(429, ""), 60..=60),
        (Reply::refusal(403, "You have exceeded a secondary rate limit."), 60..=60),
    ] {
        let mut reply = Some(reply);
        github.on("repos/get", move |_, _| reply.take().unwrap());
        let error = account.right(&project).await.unwrap_err();
        let Error::RateLimited { wait, .. } = error else { panic!("{error}") };
        assert!(error.may_pass() && seconds.contains(&wait.as_secs()) && wait > Duration::ZERO, "{error}");
    }
    github.on("repos/get", |_, _| Reply::refusal(403, "Forbidden").with("x-ratelimit-remaining", 4999));
    assert_eq!(account.right(&project).await.unwrap(), Right::None);
}

#[tokio::test]
async fn a_token_follows_no_redirect_out_of_the_api_and_none_for_ever() {
    let Fixture { github, project, account, .. } = start();
    for (route, requests) in [("/log", 1), ("/api/v3/repos/octocat/Hello-World", 4)] {
        let location = format!("{}{route}", github.url);
        github.on("repos/get", move |_, _| Reply::refusal(301, "Moved").with("location", &location));
        assert!(matches!(account.right(&project).await, Err(Error::Refused { status: 301, .. })));
        assert_eq!((github.take("repos/get").len(), github.take("/log").len()), (requests, 0));
    }
}
