//! The two pages on loopback that take a browser to GitHub with the manifest, and take the code that it brings back.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::Router;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::Html;
use axum::routing::get;
use rewarm_daemon::access::secret;
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// How long the last page may take to reach the browser, which can hold other connections open for longer.
const FAREWELL_TIME: Duration = Duration::from_secs(1);

pub(super) struct Pages {
    listener: TcpListener,
    address: SocketAddr,
    /// In the first page's address and in GitHub's answer, so that no other user or site can slip in an app of its own.
    state: String,
}

#[derive(Deserialize)]
struct Answer {
    state: String,
    code: String,
}

impl Pages {
    pub(super) async fn listen(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        Ok(Self { address: listener.local_addr()?, listener, state: secret::random() })
    }

    pub(super) fn state(&self) -> &str {
        &self.state
    }

    pub(super) fn start_url(&self) -> String {
        format!("http://{}/start/{}", self.address, self.state)
    }

    pub(super) fn return_url(&self) -> String {
        format!("http://{}/registered", self.address)
    }

    /// Serves a form that posts `manifest` to `action`, until the browser is back with a code.
    pub(super) async fn await_code(self, action: &str, manifest: &str) -> Result<String> {
        let form = page(&format!(
            r#"<p>GitHub will ask you to name the app and to confirm.</p>
            <form method="post" action="{}"><input type="hidden" name="manifest" value="{}">
            <button>Continue to GitHub</button></form>"#,
            escaped(action),
            escaped(manifest),
        ));
        let (sender, mut code) = watch::channel(String::new());
        let expected = secret::digest(&self.state);
        let registered = async move |Query(answer): Query<Answer>| {
            if secret::digest(&answer.state) != expected {
                return (StatusCode::FORBIDDEN, page("<p>This registration was not begun here.</p>"));
            }
            sender.send_replace(answer.code);
            (StatusCode::OK, page("<p>Go back to the terminal for the next step.</p>"))
        };
        let routes = Router::new()
            .route(&format!("/start/{}", self.state), get(async move || form))
            .route("/registered", get(registered));
        let mut arrival = code.clone();
        let serving = axum::serve(self.listener, routes).with_graceful_shutdown(async move {
            _ = arrival.changed().await;
        });
        let serving = tokio::spawn(serving.into_future());
        code.changed().await.context("the pages are no longer served")?;
        _ = tokio::time::timeout(FAREWELL_TIME, serving).await;
        Ok(code.borrow().clone())
    }
}

fn page(content: &str) -> Html<String> {
    let title = "A GitHub App for rewarm";
    Html(format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><h1>{title}</h1>{content}"#
    ))
}

/// `text`, for an attribute between double quotes.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('"', "&quot;").replace('<', "&lt;")
}
