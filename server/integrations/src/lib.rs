//! Where sessions start without the API: Slack, GitHub and Gitea, and automations.
//!
//! A webhook goes into the [`inbox`], which hands it to the module of its sender. A session that begins in a
//! conversation is answered there, through [`threads`].
#![forbid(unsafe_code)]

mod automations;
mod excerpt;
mod forge_events;
mod inbox;
mod retries;
mod slack;
mod threads;

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use futures_util::future::{BoxFuture, FutureExt};
use rewarm_api::routes;
use rewarm_daemon::http::Api;
use rewarm_daemon::{Chore, Result, Service, State, chores};

/// The routes for webhooks and automations, and the work that follows from them.
pub struct Integrations;

impl Service for Integrations {
    fn add_to_api(&self, api: &mut Api) {
        automations::add(api);
        api.get(routes::LIST_DELIVERIES, inbox::list);
    }

    fn open_routes(&self, _state: &Arc<State>) -> Router<Arc<State>> {
        inbox::routes()
    }

    fn fleet_chores(&self, state: &Arc<State>) -> Vec<Chore> {
        chores!(
            state,
            inbox::work_through,
            automations::keep_running,
            slack::keep_listening,
            threads::keep_telling,
            forge_events::watch_open_pull_requests,
        )
    }

    fn expire<'a>(&self, state: &'a Arc<State>, now: SystemTime) -> BoxFuture<'a, Result<()>> {
        automations::close_unattended(state, now).boxed()
    }
}
