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
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::document::Document;
use super::{Body, Query, idempotency};
use crate::Failure;
use crate::access::{Call, Principal};
use crate::state::State;
use crate::stream::{self, Peer};

const JSON: &str = "application/json";
pub(crate) const BYTES: &str = "application/octet-stream";

#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(super) path: &'static str,
    /// Its `operationId`.
    pub(super) name: &'static str,
    pub(super) summary: &'static str,
    pub(super) is_for_admins: bool,
    pub(super) takes_key: bool,
}

/// A route that members may call, on what is theirs: see [`Call`].
pub(crate) fn member(path: &'static str, name: &'static str, summary: &'static str) -> Route {
    Route { path, name, summary, is_for_admins: false, takes_key: false }
}

pub(crate) fn admin(path: &'static str, name: &'static str, summary: &'static str) -> Route {
    Route { is_for_admins: true, ..member(path, name, summary) }
}

impl Route {
    /// It takes an `Idempotency-Key`.
    pub(crate) fn creating(self) -> Self {
        Self { takes_key: true, ..self }
    }
}

pub(crate) trait Input: DeserializeOwned + JsonSchema + Send + 'static {}
impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {}

pub(crate) trait Output: Serialize + JsonSchema + Send + 'static {}
impl<T: Serialize + JsonSchema + Send + 'static> Output for T {}

/// A handler's future.
pub(crate) trait Work<T>: Future<Output = Result<T, Failure>> + Send + 'static {}
impl<T, F: Future<Output = Result<T, Failure>> + Send + 'static> Work<T> for F {}

#[derive(Default)]
pub(crate) struct Api {
    router: Router<Arc<State>>,
    document: Document,
}

impl Api {
    pub(crate) fn finish(self) -> (Router<Arc<State>>, Value) {
        (self.router, self.document.finish())
    }

    pub(crate) fn get<Q: Input, T: Output, W: Work<T>>(&mut self, route: Route, handler: fn(Call, Q) -> W) {
        self.with_query(Method::GET, route, handler);
    }

    pub(crate) fn delete<Q: Input, T: Output, W: Work<T>>(
        &mut self,
        route: Route,
        handler: fn(Call, Q) -> W,
    ) {
        self.with_query(Method::DELETE, route, handler);
    }

    pub(crate) fn post<B: Input, T: Output, W: Work<T>>(
        &mut self,
        route: Route,
        handler: impl Fn(Call, B) -> W + Clone + Send + Sync + 'static,
    ) {
        let serve = async move |call: Call, uri: Uri, mut headers: HeaderMap, body: Body| {
            let work = handler(call.clone(), body.json()?);
            if !route.takes_key {
                headers.clear();
            }
            let work = Box::pin(async { work.await.map(|result| crate::to_json(&result)) });
            let result = idempotency::once(&call, (&uri, &headers, &body.0), work).await?;
            Ok::<_, Failure>(([(CONTENT_TYPE, JSON)], result))
        };
        let (body, result) = (self.body::<B>(), self.result::<T>());
        self.add(Method::POST, route, json!({ "requestBody": body, "responses": result }), serve);
    }

    /// A WebSocket.
    pub(crate) fn stream<B: Input, T: Output, W: Work<T>>(
        &mut self,
        route: Route,
        handler: fn(Call, B, Peer) -> W,
    ) {
        let serve = async move |call: Call, upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>| {
            Ok::<_, Failure>(stream::serve(call, upgrade.map_err(Failure::malformed)?, handler))
        };
        let operation = json!({
            "operationId": format!("{}Stream", route.name),
            "description": "A WebSocket. The client's first message is `x-request`, and the server's last holds `x-result`.",
            "x-request": self.document.input::<B>(),
            "x-result": self.document.output::<T>(),
            "responses": { "101": { "description": "The WebSocket is open." } },
        });
        self.add(Method::GET, Route { takes_key: false, ..route }, operation, serve);
    }

    /// Work that may take long: a WebSocket that shows its progress, and a `POST` that waits for its result.
    pub(crate) fn long<B: Input, T: Output, W: Work<T>>(
        &mut self,
        route: Route,
        handler: fn(Call, B, Peer) -> W,
    ) {
        self.stream(route, handler);
        self.post(route, move |call: Call, request| async move {
            call.attend(handler(call.clone(), request, Peer::absent())).await
        });
    }

    /// A route whose body or answer is not JSON. `Q` is its query.
    pub(crate) fn other<Q: JsonSchema, X: 'static>(
        &mut self,
        (method, route): (Method, Route),
        (body, responses): (Value, Value),
        handler: impl Handler<X, Arc<State>>,
    ) {
        let parameters = self.document.query::<Q>();
        self.add(
            method,
            route,
            json!({ "parameters": parameters, "requestBody": body, "responses": responses }),
            handler,
        );
    }

    pub(crate) fn body<B: JsonSchema>(&mut self) -> Value {
        if B::schema_name() == "Nothing" {
            return Value::Null;
        }
        json!({ "required": true, "content": { JSON: { "schema": self.document.input::<B>() } } })
    }

    pub(crate) fn result<T: JsonSchema>(&mut self) -> Value {
        json!({ "200": { "description": "The result.", "content": { JSON: { "schema": self.document.output::<T>() } } } })
    }

    pub(crate) fn raw_body() -> Value {
        json!({ "content": { BYTES: { "schema": { "type": "string", "format": "binary" } } } })
    }

    pub(crate) fn raw_result(media_type: &str) -> Value {
        json!({ "200": { "description": "The result.", "content": { media_type: { "schema": { "type": "string" } } } } })
    }

    /// Puts a type that travels only inside streams into the document.
    pub(crate) fn mention<T: JsonSchema>(&mut self) {
        self.document.output::<T>();
    }

    fn with_query<Q: Input, T: Output, W: Work<T>>(
        &mut self,
        method: Method,
        route: Route,
        handler: fn(Call, Q) -> W,
    ) {
        let serve = async move |call: Call, Query(query): Query<Q>| handler(call, query).await.map(Json);
        let result = self.result::<T>();
        self.other::<Q, _>((method, route), (Value::Null, result), serve);
    }

    fn add<X: 'static>(
        &mut self,
        method: Method,
        route: Route,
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

async fn require_admin(request: Request, next: Next) -> Result<axum::response::Response, Failure> {
    request
        .extensions()
        .get::<Principal>()
        .ok_or_else(Failure::unauthorized)?
        .require_admin("use this route")?;
    Ok(next.run(request).await)
}
