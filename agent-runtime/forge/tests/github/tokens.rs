//! People's tokens and groups, and an app's tokens.

use rewarm_forge::{App, AppKey, Error, GitHubApp, IssuedTokens, Purpose};
use serde_json::json;

use crate::mock::{self, APP_ID, GitHub, REPOSITORY_ID, Reply, USER_TOKEN, changed};
use crate::{Fixture, start};

#[tokio::test]
async fn a_code_gives_a_token_whose_renewal_works_once() {
    let Fixture { forge, github: _github, .. } = start();
    let http = mock::http();
    let code = forge.device_code("app", &http).await.unwrap();
    let refresh_token = forge.await_grant("app", &code, &http).await.unwrap().refresh_token.unwrap();
    let app = App { id: "app", secret: None };
    assert_eq!(forge.renew(app, &refresh_token, &http).await.unwrap().access_token, USER_TOKEN);
    assert!(matches!(forge.renew(app, &refresh_token, &http).await, Err(Error::SignedOut { .. })));
}

#[tokio::test]
async fn only_an_active_member_belongs_to_an_organization_or_a_team() {
    let Fixture { github, account, .. } = start();
    for (group, operation) in [
        ("@acme", "orgs/get-membership-for-authenticated-user"),
        ("@acme/ops", "teams/get-membership-for-user-in-org"),
    ] {
        let belongs = async || account.belongs_to("octocat", &group.parse().unwrap()).await.unwrap();
        for (state, role, expected) in
            [("active", "member", true), ("pending", "member", false), ("active", "billing_manager", false)]
        {
            github.on(operation, move |_, example| {
                Reply::ok(changed(&example, json!({ "state": state, "role": role })))
            });
            assert_eq!(belongs().await, expected, "{group} {state} {role}");
        }
        github.on(operation, |_, _| Reply::refusal(404, "Not Found"));
        assert!(!belongs().await);
    }
    let path = &github.take("teams/get-membership-for-user-in-org")[0].path;
    assert_eq!(path, "/api/v3/orgs/acme/teams/ops/memberships/octocat");
}

#[tokio::test]
async fn an_apps_token_is_narrowed_to_its_repository_and_its_purpose_and_is_reused() {
    let Fixture { github, forge, project, .. } = start();
    let key_file = &github.key_file();
    let issued = &IssuedTokens::default();
    let app = GitHubApp { forge, id: APP_ID, key_file, issued };
    let http = mock::http();
    let scope = async |purpose| github.scope_of(&app.token(&project, purpose, &http).await.unwrap().unwrap());
    let contents = |level| json!({ "metadata": "read", "contents": level });

    for _ in 0..2 {
        assert_eq!(
            scope(Purpose::Fetch).await,
            json!({ "repositories": ["Hello-World"], "permissions": contents("read") })
        );
    }
    assert_eq!(github.take("apps/create-installation-access-token").len(), 1);
    assert_eq!(scope(Purpose::FetchSubmodules).await, json!({ "permissions": contents("read") }));

    github.state().name = "acme/greeter".to_owned();
    assert_eq!(
        scope(Purpose::Push).await,
        json!({ "repository_ids": [REPOSITORY_ID], "permissions": contents("write") })
    );

    github.state().installation =
        Some(json!({ "metadata": "read", "issues": "read", "administration": "write" }));
    assert_eq!(scope(Purpose::Comment).await["permissions"], json!({ "metadata": "read", "issues": "read" }));
    github.state().installation = None;
    assert_eq!(app.token(&project, Purpose::Read, &http).await.unwrap(), None);
}

#[tokio::test]
async fn a_wrong_key_and_a_file_that_is_no_key_are_named() {
    let Fixture { github, forge, project, .. } = start();
    github.key_file();
    let another = GitHub::start();
    let key_file = &another.key_file();
    let app = GitHubApp { forge, id: APP_ID, key_file, issued: &IssuedTokens::default() };
    let refusal = app.token(&project, Purpose::Fetch, &mock::http()).await.unwrap_err();
    assert!(refusal.to_string().contains("does not accept the key of app 1"), "{refusal}");

    std::fs::write(key_file, "a client secret").unwrap();
    let mistake = AppKey::read(key_file).err().unwrap().to_string();
    assert!(mistake.contains("key.pem") && mistake.contains("no unencrypted RSA key"), "{mistake}");
}
