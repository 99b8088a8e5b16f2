//! Each route, from its request to the runtime and back.

mod builds;
pub(crate) mod changes;
mod commands;
mod credentials;
mod events;
mod figures;
mod files;
mod hosts;
mod images;
mod leases;
mod memories;
mod model_setup;
mod operations;
mod overview;
mod secrets;
mod session_list;
mod sessions;
mod snapshots;
mod store;
mod tokens;
mod trees;
mod workbench;

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::routing::get;
use axum::{Json, Router};
use rewarm_api::{Code, Control, Event, Notice};
use serde_json::Value;

use crate::http::{Api, gate};
use crate::state::State;
use crate::{Error, Service};

fn table(services: &[&dyn Service]) -> (Router<Arc<State>>, Value) {
    let mut api = Api::default();
    for add in [
        leases::add,
        commands::add,
        trees::add,
        files::add,
        snapshots::add,
        images::add,
        builds::add,
        sessions::add,
        events::add,
        changes::add,
        workbench::add,
        overview::add,
        figures::add,
        tokens::add,
        credentials::add,
        secrets::add,
        model_setup::add,
        memories::add,
        store::add,
        hosts::add,
        operations::add,
    ] {
        add(&mut api);
    }
    services.iter().for_each(|service| service.add_to_api(&mut api));
    api.mention::<Event<Value>>();
    api.mention::<Notice>();
    api.mention::<Control>();
    api.finish()
}

/// The API's OpenAPI document.
pub fn openapi(services: &[&dyn Service]) -> Value {
    table(services).1
}

pub(crate) fn router(state: &Arc<State>) -> Router {
    let services = state.options.services;
    let own = table(services).0.route("/v1/openapi.json", get(async move || Json(openapi(services))));
    let with_token = (services.iter())
        .fold(own, |router, service| router.merge(service.token_routes()))
        .fallback(async || Error::new(Code::NotFound, "this daemon has no such route"))
        .method_not_allowed_fallback(async || Error::new(Code::WrongMethod, "this route has no such method"))
        .layer(middleware::from_fn_with_state(Arc::clone(state), gate::by_token));
    // The rest take a grant or a signature in place of a token, but for health and the web app's own files.
    let all = (services.iter())
        .fold(with_token, |router, service| router.merge(service.open_routes(state)))
        .route("/health/ready", get(operations::readiness));
    let refresh_settings = async |state: axum::extract::State<Arc<State>>, request: Request, next: Next| {
        state.refresh_settings().await;
        next.run(request).await
    };
    (services.iter())
        .fold(all, |router, service| service.wrap(router))
        .layer(middleware::from_fn_with_state(Arc::clone(state), refresh_settings))
        .with_state(Arc::clone(state))
}
