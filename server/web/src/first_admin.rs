//! Letting the first admin into a new installation, with a link from the daemon's log.
//!
//! The link is a signed grant, so it works on every host of a fleet. It ends with the first token, or after an hour.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::{Json, extract};
use rewarm_api::{Code, NewToken, VmId};
use rewarm_daemon::access::Purpose;
use rewarm_daemon::http::Body;
use rewarm_daemon::settings::config::Config;
use rewarm_daemon::{Error, Result, State};
use rewarm_records::Listing;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::browsers;

const LINK_LIFE: Duration = Duration::from_hours(1);

/// A grant names a VM, and this one is for none.
const NO_VM: VmId = VmId(0);

/// Held while the link is used, so that it makes one token.
#[derive(Default)]
struct Redeeming(Mutex<()>);

/// Whether nobody can sign in yet: there is no token, and no forge to sign in through.
pub(crate) async fn is_new(state: &State) -> Result<bool> {
    let has_no_forge =
        |config: Arc<Config>| config.forges.values().all(|forge| forge.client_secret_file.is_none());
    let one = Listing { limit: Some(1), ..Listing::default() };
    Ok(state.config().is_ok_and(has_no_forge)
        && state.records.tokens(&one, SystemTime::now()).await?.is_empty())
}

/// Logs the link, if the daemon listens and the installation is new.
pub(crate) async fn log_link(state: &State) {
    if let Some(url) = state.public_url()
        && is_new(state).await.unwrap_or(false)
    {
        match state.grant(None, NO_VM, Purpose::FirstAdmin, Some(LINK_LIFE)).await {
            Ok(code) => {
                tracing::info!("to become the first admin, open {url}#/first-admin/{code} within an hour")
            }
            Err(error) => tracing::warn!("cannot make the first admin's link: {error}"),
        }
    }
}

/// Makes an admin's token, and signs the browser in with it. The answer has the token, for the next sign-in.
pub(crate) async fn redeem(
    extract::State(state): extract::State<Arc<State>>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse> {
    #[derive(Deserialize)]
    struct Given {
        code: String,
        name: String,
    }
    let jar = browsers::own_post(&state, &headers)?;
    let Given { code, name } = body.json()?;
    let redeeming = state.part::<Redeeming>();
    let _redeeming = redeeming.0.lock().await;
    if !is_new(&state).await? {
        return Err(Error::new(Code::Forbidden, "This link has been used. Sign in with a token."));
    } else if state.grantee(&code, NO_VM, Purpose::FirstAdmin).await?.is_none() {
        let message = "This link is incomplete, or older than an hour. The daemon logs a new one each time that it starts.";
        return Err(Error::new(Code::Forbidden, message));
    }
    let issued = state.create_token(NewToken { user: Some(name.parse()?), admin: true }).await?;
    Ok(([browsers::admit(&state, &jar, issued.info.id, false).await?], Json(issued)))
}
