//! What is served beside rewarm's own API.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::http::{HeaderMap, Method};
use futures_util::future::{BoxFuture, FutureExt, ok};

use crate::access::{Call, Principal};
use crate::base_image::BuiltIn;
use crate::http::Api;
use crate::{Result, State};

/// Work that goes on for as long as the daemon does.
pub type Chore = BoxFuture<'static, ()>;

/// A part of the daemon that lives in a crate of its own. By default it adds nothing.
///
/// What it keeps in memory is in [`State::part`].
pub trait Service: Sync {
    /// Adds routes to rewarm's own API, and to its OpenAPI document.
    fn add_to_api(&self, _api: &mut Api) {}

    /// Other routes that take a token.
    fn token_routes(&self) -> Router<Arc<State>> {
        Router::new()
    }

    /// Routes that check their callers themselves.
    fn open_routes(&self, _state: &Arc<State>) -> Router<Arc<State>> {
        Router::new()
    }

    /// Wraps every route, such as to give errors another shape.
    fn wrap(&self, router: Router<Arc<State>>) -> Router<Arc<State>> {
        router
    }

    /// Who sent a request that has no token, if this service can tell.
    fn caller<'a>(
        &self,
        _state: &'a State,
        _method: &'a Method,
        _headers: &'a HeaderMap,
    ) -> BoxFuture<'a, Result<Option<Principal>>> {
        ok(None).boxed()
    }

    /// Images that are built on their first use.
    fn images(&self) -> &'static [BuiltIn] {
        &[]
    }

    /// Called before a preview uses the call's VM.
    fn before_preview<'a>(&self, _call: &'a Call) -> BoxFuture<'a, Result<()>> {
        ok(()).boxed()
    }

    /// What each host does unasked.
    fn host_chores(&self, _state: &Arc<State>) -> Vec<Chore> {
        Vec::new()
    }

    /// What one host does unasked, for the whole fleet.
    fn fleet_chores(&self, _state: &Arc<State>) -> Vec<Chore> {
        Vec::new()
    }

    /// Deletes what it has kept for long enough. It is at least `now`, whatever the clock says.
    fn expire<'a>(&self, _state: &'a Arc<State>, _now: SystemTime) -> BoxFuture<'a, Result<()>> {
        ok(()).boxed()
    }
}
