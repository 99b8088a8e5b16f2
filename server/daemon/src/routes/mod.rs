//! Each route, from its request to the runtime and back.

mod commands;
mod credentials;
mod events;
mod files;
mod hosts;
mod images;
mod leases;
mod operations;
mod overview;
mod sessions;
mod snapshots;
mod store;
mod workbench;

use std::sync::Arc;

use axum::http::Uri;
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde_json::Value;

use crate::api::{Control, Event, Notice};
use crate::http::{Api, gate};
use crate::state::State;
use crate::{Code, Failure, automations, e2b, inbox, web};

fn table() -> (Router<Arc<State>>, Value) {
    let mut api = Api::default();
    for add in [
        leases::add,
        commands::add,
        files::add,
        snapshots::add,
        images::add,
        sessions::add,
        events::add,
        workbench::add,
        automations::add,
        overview::add,
        credentials::add,
        store::add,
        hosts::add,
        operations::add,
    ] {
        add(&mut api);
    }
    api.mention::<Event<Value>>();
    api.mention::<Notice>();
    api.mention::<Control>();
    api.finish()
}

/// The API's OpenAPI document.
pub fn openapi() -> Value {
    table().1
}

pub(crate) fn router(state: &Arc<State>) -> Router {
    (table().0)
        .route("/v1/openapi.json", get(async || Json(openapi())))
        .merge(e2b::control_routes())
        .fallback(async |uri: Uri| {
            e2b::unsupported_route(uri.path())
                .unwrap_or(Failure::new(Code::NotFound, "this daemon has no such route"))
        })
        .method_not_allowed_fallback(async || {
            Failure::new(Code::WrongMethod, "this route has no such method")
        })
        .layer(middleware::from_fn_with_state(Arc::clone(state), gate::by_token))
        // The rest take a grant or a signature in place of a token, but for health and the web app's own files.
        .merge(inbox::routes())
        .merge(web::routes(state))
        .merge(e2b::sandbox_routes(state))
        .route("/health/ready", get(operations::readiness))
        .layer(middleware::from_fn(e2b::reshape_failures))
        .with_state(Arc::clone(state))
}
