//! What the daemon does unasked to a session or a VM, which in a fleet is done by the host that has it.

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{self, Request};
use axum::{Extension, Json};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use rewarm_images::Reporter;
use rewarm_leases::to_the_end;
use rewarm_sessions::PullRequestEnd;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::mirror;
use super::peers::{Relayed, Wire, mark};
use super::placement::{Destination, Intent, Matter};
use super::routing::lost;
use crate::api::{Caller, Context, Drain, Outline, Prompt, SessionId, Subject, VmId};
use crate::http::gate::Arrival;
use crate::http::{self, Body};
use crate::state::State;
use crate::{Code, Failure, to_json};

pub(super) const PATH: &str = "/peer/errands";

/// Whoever sends one has checked that it may be done. Hosts of two versions exchange these: add to it, and rename nothing.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Errand {
    /// A prompt's cause is not part of its JSON, and so goes beside it.
    Start(Outline, Prompt, Option<String>),
    Prompt(SessionId, Prompt, Option<String>),
    /// With a turn that was interrupted.
    GoOn(SessionId),
    Cancel(SessionId),
    Close(SessionId),
    /// Unless it has been used since this time.
    CloseIfIdle(SessionId, SystemTime),
    EndPullRequest(SessionId, PullRequestEnd),
    Pause(VmId),
    Resume(VmId),
    Drain(String, Drain),
}

impl State {
    /// It is boxed because a drain has errands of its own.
    pub(crate) fn errand<'a>(self: &'a Arc<Self>, errand: Errand) -> BoxFuture<'a, Result<Value, Failure>> {
        async move {
            let Some(member) = &self.member else { return self.perform(errand).await };
            let destination = match &errand {
                Errand::Drain(host, _) if host == member.fleet.host() => Destination::Here(None),
                Errand::Drain(host, _) => self.reach(host).await?,
                Errand::Start(Outline { subject, .. }, ..) => {
                    let image = if let Subject::Image(image) = subject {
                        self.runtime.images().get(&image.name).ok()
                    } else {
                        None
                    };
                    let snapshot = image.as_ref().and_then(mirror::current);
                    self.destination(&Matter::New(snapshot.map(Box::new)), Intent::Place).await?
                }
                Errand::Prompt(id, ..) | Errand::GoOn(id) => {
                    self.destination(&Matter::Session(*id), Intent::Place).await?
                }
                Errand::Cancel(id)
                | Errand::Close(id)
                | Errand::CloseIfIdle(id, _)
                | Errand::EndPullRequest(id, _) => {
                    self.destination(&Matter::Session(*id), Intent::Look).await?
                }
                Errand::Pause(id) => self.destination(&Matter::Vm(id.to_string()), Intent::Look).await?,
                Errand::Resume(id) => self.destination(&Matter::Vm(id.to_string()), Intent::Place).await?,
            };
            match destination {
                Destination::Here(_claim) => self.perform(errand).await,
                Destination::Peer(wire) => send(*wire, &errand).await,
            }
        }
        .boxed()
    }

    async fn perform(self: &Arc<Self>, errand: Errand) -> Result<Value, Failure> {
        let environment = |context| self.environment(Caller { context, keys: None });
        let (own, sessions) = (self.options.context.clone(), &self.sessions);
        match errand {
            Errand::Start(outline, prompt, cause) => {
                drop(sessions.create(outline, Prompt { cause, ..prompt }, environment(own).await?).await?)
            }
            Errand::Prompt(id, prompt, cause) => {
                drop(sessions.prompt(id, Prompt { cause, ..prompt }, environment(own).await?).await?)
            }
            Errand::GoOn(id) => {
                let kept: Context = serde_json::from_str(&sessions.context(id).await?).unwrap_or_default();
                sessions.go_on(id, environment(self.localized(kept)).await?).await?;
                if let Some(member) = &self.member {
                    member.fleet.mark_rescued(&id.to_string()).await?;
                }
            }
            Errand::Cancel(id) => drop(sessions.cancel(id).await?),
            Errand::Close(id) => drop(sessions.close(id).await?),
            Errand::CloseIfIdle(id, time) => sessions.close_if_idle(id, time).await?,
            Errand::EndPullRequest(id, end) => sessions.end_pull_request(id, end).await?,
            Errand::Pause(id) => drop(self.runtime.pause(&id.to_string()).await?),
            Errand::Resume(id) => {
                let (id, report) = (id.to_string(), Reporter::new(drop));
                let context = self.keeping_engine(own, self.runtime.info(&id)?.engine).await;
                self.resume_vm(&id, false, self.settings(context, &report).await?, report).await?;
            }
            Errand::Drain(_, request) => {
                let state = Arc::clone(self);
                let drained = to_the_end(async move { state.drain_host(request).await }).await?;
                return Ok(serde_json::to_value(drained).expect("it is plain data"));
            }
        }
        Ok(Value::Null)
    }
}

async fn send(wire: Wire, errand: &Errand) -> Result<Value, Failure> {
    let mut request = Request::post(PATH)
        .header("host", "daemon")
        .body(to_json(errand).into())
        .map_err(Failure::malformed)?;
    mark(request.headers_mut(), Arrival::Socket, Relayed(0));
    let response = http::relay(wire, request).await.map_err(lost)?;
    let (status, body) = (response.status(), response.into_body().collect().await.map_err(lost)?.to_bytes());
    let unknown = |_| Failure::new(Code::Internal, format!("another host answered {status}"));
    if status.is_success() {
        serde_json::from_slice(&body).map_err(unknown)
    } else {
        Err(serde_json::from_slice(&body).unwrap_or_else(unknown))
    }
}

/// Only the peers' listener has this route, and no request that a client sent is passed on to it.
pub(crate) async fn run_errand(
    extract::State(state): extract::State<Arc<State>>,
    Extension(arrival): Extension<Arrival>,
    body: Body,
) -> Result<Json<Value>, Failure> {
    if arrival != Arrival::Socket {
        return Err(Failure::unauthorized());
    }
    state.admit(None)?;
    state.perform(body.json()?).await.map(Json)
}
