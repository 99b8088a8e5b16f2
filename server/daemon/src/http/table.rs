//! The table of routes. One entry gives a route its handler, its access rule and its part of the OpenAPI document, so
//! the three cannot drift apart.

use std::sync::Arc;

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::{Request, WebSocketUpgrade};
use axum::handler::Handler;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method, Uri};
use axum::middleware::{self, Next};
use axum::routing::{MethodFilter, on};
use axum::{Json, Router};
use rewarm_api::kind::{Delete, Get, Long, Post, Posted, Put, Stream};
use rewarm_api::{About, BYTES, Raw, Route};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::document::Document;
use super::{Body, Query, idempotency};
use crate::access::{Call, Principal};
use crate::http::stream::{self, Peer};
use crate::state::State;
use crate::{Error, Result};

const JSON: &str = "application/json";

/// What a route takes.
pub trait Input: DeserializeOwned + JsonSchema + Send + 'static {}
impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {}

/// What a route answers.
pub trait Output: Serialize + JsonSchema + Send + 'static {}
impl<T: Serialize + JsonSchema + Send + 'static> Output for T {}

/// A handler's future.
pub trait Work<T>: Future<Output = Result<T>> + Send + 'static {}
impl<T, F: Future<Output = Result<T>> + Send + 'static> Work<T> for F {}

/// Whether an open stream counts as work in progress.
#[derive(Clone, Copy, PartialEq)]
enum StreamKind {
    Working,
    Passive,
}

/// The routes so far, and their document.
#[derive(Default)]
pub struct Api {
    router: Router<Arc<State>>,
    document: Document,
}

impl Api {
    pub(crate) fn finish(self) -> (Router<Arc<State>>, Value) {
        (self.router, self.document.finish())
    }

    /// Serves a `GET`.
    pub fn get<P, Q: Input, T: Output, W: Work<T>>(
        &mut self,
        route: Route<Get, P, Q, T>,
        handler: fn(Call, Q) -> W,
    ) {
        self.with_query(Method::GET, route.about, handler);
    }

    pub(crate) fn delete<P, Q: Input, T: Output, W: Work<T>>(
        &mut self,
        route: Route<Delete, P, Q, T>,
        handler: fn(Call, Q) -> W,
    ) {
        self.with_query(Method::DELETE, route.about, handler);
    }

    /// Serves a `POST`.
    pub fn post<P, B: Input, T: Output, W: Work<T>>(
        &mut self,
        route: Route<impl Posted, P, B, T>,
        handler: impl Fn(Call, B) -> W + Clone + Send + Sync + 'static,
    ) {
        let route = route.about;
        let serve = async move |call: Call, uri: Uri, mut headers: HeaderMap, body: Body| {
            let work = handler(call.clone(), body.json()?);
            if !route.takes_key {
                headers.clear();
            }
            let work = Box::pin(async { work.await.map(|result| crate::to_json(&result)) });
            let result = idempotency::once(&call, (&uri, &headers, &body.0), work).await?;
            Ok::<_, Error>(([(CONTENT_TYPE, JSON)], result))
        };
        let body = self.body::<B>();
        let result = self.result::<T>();
        self.add(Method::POST, route, json!({ "requestBody": body, "responses": result }), serve);
    }

    /// A WebSocket.
    pub(crate) fn stream<P, B: Input, T: Output, W: Work<T>>(
        &mut self,
        route: Route<Stream, P, B, T>,
        handler: fn(Call, B, Peer) -> W,
    ) {
        self.add_stream(route.about, StreamKind::Working, handler);
    }

    /// A WebSocket that only listens, and that the daemon does not wait for when it stops.
    pub(crate) fn passive_stream<P, B: Input, T: Output, W: Work<T>>(
        &mut self,
        route: Route<Stream, P, B, T>,
        handler: fn(Call, B, Peer) -> W,
    ) {
        self.add_stream(route.about, StreamKind::Passive, handler);
    }

    fn add_stream<B: Input, T: Output, W: Work<T>>(
        &mut self,
        route: About,
        kind: StreamKind,
        handler: fn(Call, B, Peer) -> W,
    ) {
        let serve =
            async move |mut call: Call, upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>| {
                call.is_passive = kind == StreamKind::Passive;
                Ok::<_, Error>(stream::serve(call, upgrade.map_err(Error::malformed)?, handler))
            };
        let operation = json!({
            "operationId": format!("{}Stream", route.name),
            "description": "A WebSocket. The client's first message is `x-request`, and the server's last holds `x-result`.",
            "x-request": self.document.input::<B>(),
            "x-result": self.document.output::<T>(),
            "responses": { "101": { "description": "The WebSocket is open." } },
        });
        self.add(Method::GET, About { takes_key: false, ..route }, operation, serve);
    }

    /// Work that may take long: a WebSocket that shows its progress, and a `POST` that waits for its result.
    pub(crate) fn long<P, B: Input, T: Output, W: Work<T>>(
        &mut self,
        route: Route<Long, P, B, T>,
        handler: fn(Call, B, Peer) -> W,
    ) {
        self.add_stream(route.about, StreamKind::Working, handler);
        self.post(route, move |call: Call, request| async move {
            call.attend(handler(call.clone(), request, Peer::absent())).await
        });
    }

    /// A `GET` whose answer is not JSON.
    pub(crate) fn get_raw<P, Q: JsonSchema, X: 'static>(
        &mut self,
        route: Route<Get, P, Q, Raw>,
        media_type: &str,
        handler: impl Handler<X, Arc<State>>,
    ) {
        let operation =
            json!({ "parameters": self.document.query::<Q>(), "responses": raw_result(media_type) });
        self.add(Method::GET, route.about, operation, handler);
    }

    /// A `POST` whose answer is not JSON.
    pub(crate) fn post_raw<P, B: JsonSchema, X: 'static>(
        &mut self,
        route: Route<Post, P, B, Raw>,
        handler: impl Handler<X, Arc<State>>,
    ) {
        let operation = json!({ "requestBody": self.body::<B>(), "responses": raw_result(BYTES) });
        self.add(Method::POST, route.about, operation, handler);
    }

    /// A `PUT` of bytes.
    pub(crate) fn put<P, Q: JsonSchema, T: JsonSchema, X: 'static>(
        &mut self,
        route: Route<Put, P, Q, T>,
        handler: impl Handler<X, Arc<State>>,
    ) {
        let operation = json!({
            "parameters": self.document.query::<Q>(),
            "requestBody": { "content": { BYTES: { "schema": { "type": "string", "format": "binary" } } } },
            "responses": self.result::<T>(),
        });
        self.add(Method::PUT, route.about, operation, handler);
    }

    fn body<B: JsonSchema>(&mut self) -> Value {
        if B::schema_name() == "Nothing" {
            return Value::Null;
        }
        json!({ "required": true, "content": { JSON: { "schema": self.document.input::<B>() } } })
    }

    fn result<T: JsonSchema>(&mut self) -> Value {
        json!({ "200": { "description": "The result.", "content": { JSON: { "schema": self.document.output::<T>() } } } })
    }

    /// Puts a type that travels only inside streams into the document.
    pub(crate) fn mention<T: JsonSchema>(&mut self) {
        self.document.output::<T>();
    }

    fn with_query<Q: Input, T: Output, W: Work<T>>(
        &mut self,
        method: Method,
        route: About,
        handler: fn(Call, Q) -> W,
    ) {
        let serve = async move |call: Call, Query(query): Query<Q>| handler(call, query).await.map(Json);
        let operation = json!({ "parameters": self.document.query::<Q>(), "responses": self.result::<T>() });
        self.add(method, route, operation, serve);
    }

    fn add<X: 'static>(
        &mut self,
        method: Method,
        route: About,
        operation: Value,
        handler: impl Handler<X, Arc<State>>,
    ) {
        self.document.add(&method, route, operation);
        let mut served = on(MethodFilter::try_from(method).expect("the method is a usual one"), handler);
        if route.is_for_admins {
            served = served.route_layer(middleware::from_fn(require_admin));
        }
        self.router = std::mem::take(&mut self.router).route(route.path, served);
    }
}

fn raw_result(media_type: &str) -> Value {
    json!({ "200": { "description": "The result.", "content": { media_type: { "schema": { "type": "string" } } } } })
}

async fn require_admin(request: Request, next: Next) -> Result<axum::response::Response> {
    request
        .extensions()
        .get::<Principal>()
        .ok_or_else(Error::unauthorized)?
        .require_admin("use this route")?;
    Ok(next.run(request).await)
}
