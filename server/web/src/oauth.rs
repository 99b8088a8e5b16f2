//! Signing in through a forge, which also gives the person's token for pull requests.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{self, Path};
use axum::http::HeaderMap;
use axum::response::{AppendHeaders, IntoResponse, Redirect};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rewarm_api::{Code, NewToken, User};
use rewarm_daemon::access::secret;
use rewarm_daemon::http::Query;
use rewarm_daemon::{Error, Result, State, to_json};
use rewarm_forge::{Consent, Return};
use rewarm_sessions::ForgeOptions;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::admission::{Applicant, Role};
use crate::browsers;
use crate::jar::{Jar, SetCookie};

const ATTEMPT: &str = "attempt";
/// Why the last attempt failed. In an address, anyone could choose the words.
const REFUSAL: &str = "refusal";
const LIFE: Duration = Duration::from_mins(10);

/// Kept by the browser while it is at the forge.
#[derive(Serialize, Deserialize)]
struct Attempt {
    forge: String,
    verifier: String,
    page: String,
}

impl Attempt {
    /// PKCE's challenge, which serves as OAuth's state too.
    fn challenge(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(ring::digest::digest(&ring::digest::SHA256, self.verifier.as_bytes()))
    }
}

pub(crate) async fn methods(
    extract::State(state): extract::State<Arc<State>>,
    headers: HeaderMap,
) -> impl IntoResponse {
    let jar = Jar::new(&state, &headers);
    let forges = state.config().unwrap_or_default().forges.clone();
    let names: Vec<_> =
        forges.iter().filter(|(_, forge)| forge.client_secret_file.is_some()).map(|(name, _)| name).collect();
    let is_new = crate::first_admin::is_new(&state).await.unwrap_or(false);
    ([jar.remove(REFUSAL)], Json(json!({ "forges": names, "is_new": is_new, "refusal": jar.get(REFUSAL) })))
}

/// The forge, and where it sends a browser back to.
fn app(state: &State, name: &str) -> Result<(ForgeOptions, String)> {
    // A mistake in the settings is not for strangers to read.
    let forge = state.config().unwrap_or_default().forges.get(name).cloned();
    let found = forge.filter(|forge| forge.client_secret_file.is_some()).zip(state.public_url());
    let (forge, url) =
        found.ok_or_else(|| Error::new(Code::NotFound, "no such forge is set up for signing in"))?;
    Ok((forge, format!("{url}auth/callback")))
}

#[derive(Deserialize)]
pub(crate) struct Start {
    #[serde(default)]
    page: String,
}

pub(crate) async fn begin(
    extract::State(state): extract::State<Arc<State>>,
    Path(name): Path<String>,
    Query(Start { mut page }): Query<Start>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let (forge, callback) = app(&state, &name)?;
    page.retain(|each| each.is_ascii_alphanumeric() || "/._-".contains(each));
    page.truncate(200);
    let attempt = Attempt { forge: name, verifier: secret::random(), page };
    let url = forge.forge()?.consent_url(Consent {
        client_id: forge.client_id.as_deref().unwrap_or_default(),
        callback: &callback,
        challenge: &attempt.challenge(),
        reads_groups: forge.groups().next().is_some(),
    });
    Ok(([Jar::new(&state, &headers).set(ATTEMPT, &to_json(&attempt), LIFE)], Redirect::to(&url)))
}

#[derive(Deserialize)]
pub(crate) struct Answer {
    state: Option<String>,
    code: Option<String>,
}

pub(crate) async fn finish(
    extract::State(state): extract::State<Arc<State>>,
    Query(answer): Query<Answer>,
    headers: HeaderMap,
) -> impl IntoResponse {
    let jar = Jar::new(&state, &headers);
    let attempt = jar.get(ATTEMPT).and_then(|text| serde_json::from_str::<Attempt>(&text).ok());
    let attempt = attempt.filter(|attempt| answer.state == Some(attempt.challenge()));
    let signed = match (&attempt, answer.code) {
        (Some(attempt), Some(code)) => sign_in(&state, &jar, attempt, &code).await,
        (Some(_), None) => Err(Error::new(Code::Forbidden, "The forge did not grant access.")),
        (None, _) => {
            Err(Error::new(Code::Forbidden, "This sign-in was not begun at this address, or took too long."))
        }
    };
    let cookie =
        signed.unwrap_or_else(|failure| Some(jar.set(REFUSAL, &format!("{:.400}", failure.message), LIFE)));
    let page = attempt.map(|attempt| attempt.page).unwrap_or_default();
    (AppendHeaders([jar.remove(ATTEMPT)].into_iter().chain(cookie)), Redirect::to(&format!("/#{page}")))
}

async fn sign_in(state: &State, jar: &Jar<'_>, attempt: &Attempt, code: &str) -> Result<Option<SetCookie>> {
    let (forge, callback) = app(state, &attempt.forge)?;
    let login = state
        .sessions
        .redeem(&forge, Return { code, callback: &callback, verifier: &attempt.verifier })
        .await?;
    if let Some(who) = browsers::signed_in(state, jar).await? {
        state.sessions.keep_login(who.name(), login).await?;
        return Ok(None);
    }
    let account = login.profile().clone();
    let url = forge.forge()?.url().to_owned();
    let applicant =
        Applicant { account: login.account(state.sessions.http().await?.clone()), login: &account.login };
    let admin = applicant.role(&attempt.forge, &forge).await? == Role::Admin;
    let user = match state.sessions.user_with(&url, account.id).await? {
        Some(user) => user,
        None => {
            // The suffix keeps whoever picks a name at the forge from becoming the user of that name here.
            let user: User = format!("{}@{}", account.login, attempt.forge).parse()?;
            if state.records.forges_of(&user).await?.contains(&url) {
                return Err(Error::new(
                    Code::NameTaken,
                    format!("{user} belongs to an account that had this name before."),
                ));
            }
            user
        }
    };
    state.sessions.keep_login(user.clone(), login).await?;
    let token = state.create_token(NewToken { user: Some(user), admin }).await?;
    browsers::admit(state, jar, token.info.id, true).await.map(Some)
}
