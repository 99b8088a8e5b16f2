//! A GitHub that is made from its published API description. It takes only the routes, parameters and bodies that the
//! description allows, and answers with the description's own examples unless a test changes them. What the description
//! leaves out follows GitHub's documentation: signing in, apps' tokens, redirects, pages, rate limits and git.

#![allow(dead_code, reason = "each suite uses a part")]

mod api;
mod app;
mod description;
mod git;
mod site;

use std::collections::{BTreeMap, HashMap};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;

/// The token of the one person here, `octocat`.
pub(crate) const USER_TOKEN: &str = "octocats-token";
pub(crate) const APP_ID: u64 = 1;
pub(crate) const REPOSITORY_ID: u64 = 1_296_269;
/// The one repository, until it is renamed.
const FIRST_NAME: &str = "octocat/Hello-World";

pub(crate) struct GitHub {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
    _stop: oneshot::Sender<()>,
}

/// Turns a request and the description's example into the reply.
type Handler = Box<dyn FnMut(&Request, Value) -> Reply + Send>;

pub(crate) struct State {
    /// The repository's present name.
    pub(crate) name: String,
    pub(crate) is_private: bool,
    /// What the app is granted on the repository, if it is installed there.
    pub(crate) installation: Option<Value>,
    /// Of every job.
    pub(crate) log: String,
    /// The manifest that a browser has posted.
    pub(crate) manifest: Value,
    url: String,
    /// Another origin, which has the logs.
    storage_url: String,
    folder: TempDir,
    handlers: HashMap<&'static str, Handler>,
    seen: Vec<Request>,
    /// By each installation token, the request for it.
    tokens: HashMap<String, Value>,
    /// Whether a request broke one of GitHub's rules. The product may hide that, so it fails the test at its end.
    is_offended: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// Its id in the description, or `graphql`, `fetch`, `push` or the path of a page.
    pub(crate) operation: String,
    pub(crate) path: String,
    pub(crate) query: BTreeMap<String, String>,
    pub(crate) token: String,
    pub(crate) body: Value,
    method: Method,
    uri: Uri,
    pub(crate) headers: HeaderMap,
    bytes: Bytes,
}

pub(crate) struct Reply {
    /// `None` for the operation's success.
    status: Option<u16>,
    headers: Vec<(&'static str, String)>,
    body: Value,
}

impl Reply {
    pub(crate) fn ok(body: Value) -> Self {
        Self { status: None, headers: Vec::new(), body }
    }

    pub(crate) fn refusal(status: u16, message: &str) -> Self {
        Self { status: Some(status), headers: Vec::new(), body: json!({ "message": message }) }
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status.unwrap_or(200)).unwrap();
        let headers = axum::response::AppendHeaders(self.headers);
        match self.body {
            Value::String(text) => (status, headers, text).into_response(),
            body => (status, headers, axum::Json(body)).into_response(),
        }
    }
}

/// `example`, with `changes` in place of its own fields.
pub(crate) fn changed(example: &Value, changes: Value) -> Value {
    let mut fields = example.as_object().unwrap().clone();
    fields.extend(changes.as_object().unwrap().clone());
    fields.into()
}

/// The permissions of an app that rewarm's manifest has made for an organization.
pub(crate) fn usual_permissions() -> Value {
    json!({
        "metadata": "read", "contents": "write", "issues": "write", "pull_requests": "write",
        "actions": "read", "checks": "read", "statuses": "read", "members": "read",
    })
}

/// A client that follows no redirect, like the daemon's.
pub(crate) fn http() -> reqwest::Client {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

impl GitHub {
    pub(crate) fn start() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, storage_url] =
            listeners.each_ref().map(|each| format!("http://{}", each.local_addr().unwrap()));
        let state = Arc::new(Mutex::new(State {
            name: FIRST_NAME.to_owned(),
            is_private: true,
            installation: Some(usual_permissions()),
            log: String::new(),
            manifest: Value::Null,
            url: url.clone(),
            storage_url,
            folder: TempDir::new().unwrap(),
            handlers: HashMap::new(),
            seen: Vec::new(),
            tokens: HashMap::new(),
            is_offended: false,
        }));
        let (_stop, stopped) = oneshot::channel();
        let shared = Arc::clone(&state);
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, bytes: Bytes| {
            let mut state = shared.lock().unwrap_or_else(PoisonError::into_inner);
            // A failed assertion leaves this set.
            let was_offended = std::mem::replace(&mut state.is_offended, true);
            let response = state.answer(Request::new(method, uri, headers, bytes));
            state.is_offended = was_offended;
            response
        };
        let serve = async move {
            let routes = axum::Router::new().fallback(answer);
            for listener in listeners {
                listener.set_nonblocking(true).unwrap();
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                tokio::spawn(axum::serve(listener, routes.clone()).into_future());
            }
            _ = stopped.await;
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve)
        });
        Self { url, state, _stop }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The repository's first address.
    pub(crate) fn repository(&self) -> String {
        format!("{}/{FIRST_NAME}.git", self.url)
    }

    /// Where git has the repository. It does not exist until a test clones one there.
    pub(crate) fn git_dir(&self) -> PathBuf {
        self.state().git_dir()
    }

    /// Makes the app's private key, and returns its file.
    pub(crate) fn key_file(&self) -> PathBuf {
        self.state().key_file()
    }

    /// Replaces the replies of an operation. A list is still cut into pages.
    pub(crate) fn on(
        &self,
        operation: &'static str,
        handler: impl FnMut(&Request, Value) -> Reply + Send + 'static,
    ) {
        self.state().handlers.insert(operation, Box::new(handler));
    }

    /// The requests for an operation since this was last called for it.
    pub(crate) fn take(&self, operation: &str) -> Vec<Request> {
        self.state().seen.extract_if(.., |request| request.operation == operation).collect()
    }

    /// What an installation token was narrowed to.
    pub(crate) fn scope_of(&self, token: &str) -> Value {
        self.state()
            .tokens
            .get(token)
            .cloned()
            .unwrap_or_else(|| panic!("{token} is no installation's token"))
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || !self.state().is_offended, "GitHub would have refused a request");
    }
}

impl Request {
    fn new(method: Method, uri: Uri, headers: HeaderMap, bytes: Bytes) -> Self {
        let authorization = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
        Self {
            operation: uri.path().to_owned(),
            path: uri.path().to_owned(),
            query: fields_of(uri.query().unwrap_or_default()),
            token: authorization.trim_start_matches("Bearer ").to_owned(),
            body: serde_json::from_slice(&bytes).unwrap_or_default(),
            method,
            uri,
            headers,
            bytes,
        }
    }
}

/// Reads a query or a form.
fn fields_of(encoded: &str) -> BTreeMap<String, String> {
    reqwest::Url::parse(&format!("http://github.test/?{encoded}"))
        .unwrap()
        .query_pairs()
        .into_owned()
        .collect()
}

impl State {
    fn answer(&mut self, mut request: Request) -> Response {
        let response = if request.path.starts_with("/api/") {
            self.answer_api(&mut request).into_response()
        } else if request.path.contains(".git/") {
            self.answer_git(&mut request)
        } else {
            self.answer_site(&request).into_response()
        };
        self.seen.push(request);
        response
    }

    /// Whether `name` is the repository's first name, and no longer its present one.
    fn is_former_name(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case(FIRST_NAME) && self.name != FIRST_NAME
    }
}
