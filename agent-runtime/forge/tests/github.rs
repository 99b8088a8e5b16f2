//! Against a GitHub that is made from its published API description. It takes only the routes, parameters and bodies that
//! the description allows, and answers with the description's own examples. The session tests use a real Gitea.

use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use axum::Json;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use rewarm_forge::{Account, Error, Forge, Kind, Proposal};
use serde_json::{Value, json};

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let bytes =
        std::fs::read("/var/tmp/rewarm-test-peers/github.json").expect("`scripts/peers` has been run");
    serde_json::from_slice(&bytes).unwrap()
});

/// Each request's method, path and query, with its body.
type Seen = Arc<Mutex<Vec<(String, String)>>>;

fn resolved(value: &Value) -> &Value {
    value["$ref"].as_str().map_or(value, |pointer| DESCRIPTION.pointer(&pointer[1..]).unwrap())
}

fn operation(method: &Method, path: &str) -> &'static Value {
    let fits = |template: &str| {
        let (wanted, given): (Vec<_>, Vec<_>) = (template.split('/').collect(), path.split('/').collect());
        wanted.len() == given.len()
            && wanted.iter().zip(given).all(|(wanted, given)| wanted.starts_with('{') || *wanted == given)
    };
    let paths = DESCRIPTION["paths"].as_object().unwrap().iter().filter(|(template, _)| fits(template));
    let found = paths.min_by_key(|(template, _)| template.matches('{').count());
    found
        .and_then(|(_, item)| item.get(method.as_str().to_lowercase()))
        .unwrap_or_else(|| panic!("GitHub has no {method} {path}"))
}

fn validate(schema: &Value, body: &str) {
    let (folder, mut schema) = (tempfile::tempdir().unwrap(), schema.clone());
    schema["additionalProperties"] = false.into();
    std::fs::write(folder.path().join("schema"), schema.to_string()).unwrap();
    std::fs::write(folder.path().join("body"), body).unwrap();
    let mut validator = Command::new("/usr/bin/jsonschema");
    let output = validator
        .args(["-V", "Draft4Validator", "-i", "body", "schema"])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// A second pull request for the branch is refused, and is then listed after one from a fork.
fn api(method: &Method, uri: &Uri, body: &str, is_repeat: bool) -> (StatusCode, Value) {
    let operation = operation(method, uri.path().strip_prefix("/api/v3").unwrap());
    for (name, _) in
        uri.query().into_iter().flat_map(|query| query.split('&')).flat_map(|pair| pair.split_once('='))
    {
        let mut parameters = operation["parameters"].as_array().unwrap().iter().map(resolved);
        assert!(parameters.any(|parameter| parameter["name"] == name && parameter["in"] == "query"), "{uri}");
    }
    if let Some(expected) = operation.get("requestBody") {
        validate(resolved(&expected["content"]["application/json"]["schema"]), body);
    }
    let responses = operation["responses"].as_object().unwrap();
    if operation["operationId"] == "pulls/create" && is_repeat {
        assert!(responses.contains_key("422"));
        return (StatusCode::UNPROCESSABLE_ENTITY, json!({ "message": "Validation Failed" }));
    }
    let (status, response) = responses.iter().find(|(status, _)| status.starts_with('2')).unwrap();
    let examples = resolved(response)["content"]["application/json"]["examples"].as_object().unwrap();
    let mut example = resolved(examples.values().next().unwrap())["value"].clone();
    if operation["operationId"] == "pulls/list" {
        let mut of_fork = example[0].clone();
        (of_fork["number"], of_fork["head"]["repo"]["full_name"]) = (1.into(), "other/Hello-World".into());
        example = json!([of_fork, example[0]]);
    }
    (status.parse().unwrap(), example)
}

/// The description leaves signing in out. These answers follow GitHub's documentation of the device flow.
fn oauth(uri: &Uri, body: &str, is_repeat: bool) -> Value {
    let grant = |name| json!({ "access_token": name, "expires_in": 28_800, "refresh_token": format!("after-{name}") });
    match (uri.path(), is_repeat) {
        ("/login/device/code", _) => {
            json!({ "device_code": "d", "user_code": "AB-CD", "verification_uri": "u", "expires_in": 900, "interval": 1 })
        }
        (_, false) if body.contains("device_code=d") => json!({ "error": "authorization_pending" }),
        (_, true) if body.contains("device_code=d") => grant("first"),
        (_, false) if body.contains("refresh_token=after-first") => grant("token"),
        _ => json!({ "error": "bad_refresh_token" }),
    }
}

async fn github() -> (String, Seen, reqwest::Client) {
    let (seen, listener) = (Seen::default(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, record) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&seen));
    let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
        let request = (format!("{method} {uri}"), body.clone());
        let is_repeat = record.lock().unwrap().contains(&request);
        record.lock().unwrap().push(request);
        let (status, value) = match uri.path() {
            path if path.starts_with("/login/") => (StatusCode::OK, oauth(&uri, &body, is_repeat)),
            path if !path.starts_with("/api/v3/") => (StatusCode::NOT_FOUND, Value::Null),
            _ if headers["authorization"] != "Bearer token" => {
                (StatusCode::UNAUTHORIZED, json!({ "message": "Bad credentials" }))
            }
            _ => api(&method, &uri, &body, is_repeat),
        };
        (status, Json(value))
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    (url, seen, reqwest::Client::builder().no_proxy().build().unwrap())
}

#[tokio::test]
async fn a_pull_request_is_opened_found_again_described_and_given_a_picture() {
    let (url, seen, http) = github().await;
    let (forge, profile) = Account::discover(&url, "token", &http).await.unwrap();
    assert_eq!((&forge, &*profile.login), (&Forge::new(Kind::GitHub, &url, None).unwrap(), "octocat"));
    let project = forge.project(&format!("{url}/octocat/Hello-World.git")).unwrap();
    let account = Account::new(forge.clone(), "token", http.clone());

    let proposal = Proposal { head: "new-topic", base: "main", title: "A \"title\"", body: "Text" };
    let (opened, is_new) = account.propose(&project, proposal).await.unwrap();
    assert!(
        is_new && opened.author == "octocat" && opened.url.ends_with(&format!("/pull/{}", opened.number))
    );
    assert_eq!(account.propose(&project, proposal).await.unwrap(), (opened.clone(), false));
    account.describe(&project, opened.number, "More").await.unwrap();
    account.comment(&project, opened.number, "More").await.unwrap();
    let link = account.attach(&project, opened.number, "after-9.png", vec![0, 255]).await.unwrap();
    assert!(
        link.starts_with(&format!("{url}/octocat/Hello-World/blob/"))
            && link.ends_with("/after-9.png?raw=true"),
        "{link}"
    );
    let (_, reference) = seen.lock().unwrap().pop().unwrap();
    assert!(reference.contains("\"refs/rewarm/"), "{reference}");

    let expired = Account::new(forge, "expired", http).propose(&project, proposal).await;
    assert!(matches!(expired, Err(Error::SignedOut { .. })), "{expired:?}");
}

#[tokio::test]
async fn a_code_gives_a_token_whose_renewal_works_once() {
    let (url, _, http) = github().await;
    let forge = Forge::new(Kind::GitHub, &url, None).unwrap();
    let code = forge.device_code("app", &http).await.unwrap();
    let refresh_token = forge.await_grant("app", &code, &http).await.unwrap().refresh_token.unwrap();
    let app = rewarm_forge::App { id: "app", secret: None };
    assert_eq!(forge.renew(app, &refresh_token, &http).await.unwrap().access_token, "token");
    assert!(matches!(forge.renew(app, &refresh_token, &http).await, Err(Error::SignedOut { .. })));
}
