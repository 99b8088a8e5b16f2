//! What the daemon does unasked to a session or a VM, which in a fleet is done by the host that has it.

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{self, Request};
use axum::{Extension, Json};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use rewarm_api::{Caller, Code, Context, Drain, Failure, HostId, Outline, Prompt, SessionId, Subject, VmId};
use rewarm_images::Reporter;
use rewarm_machine::to_the_end;
use rewarm_types::session::PullRequestEnd;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::following;
use super::peers::{Relayed, Wire, mark};
use super::placement::{Destination, Intent, Matter};
use super::routing::lost;
use crate::http::gate::Arrival;
use crate::http::{self, Body};
use crate::state::State;
use crate::{Error, Result, to_json};

pub(super) const PATH: &str = "/peer/tasks";

/// Work on a session, a VM or a host, which is done where that is.
///
/// Whoever sends one has checked that it may be done. Hosts of two versions exchange these: add to it, and rename nothing.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each is the call of its name")]
pub enum PeerTask {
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
    Drain(HostId, Drain),
}

impl State {
    /// Does a task here, or has the host that it is for do it. It is boxed because a drain has tasks of its own.
    pub fn perform<'a>(self: &'a Arc<Self>, task: PeerTask) -> BoxFuture<'a, Result<Value>> {
        async move {
            let Some(host_here) = self.runtime.fleet().host() else { return self.perform_here(task).await };
            let destination = match &task {
                PeerTask::Drain(host, _) if *host == host_here => Destination::Here(None),
                PeerTask::Drain(host, _) => self.reach(*host).await?,
                PeerTask::Start(Outline { subject, .. }, ..) => {
                    let image = if let Subject::Image(image) = subject {
                        self.runtime.images().get(&image.name).ok()
                    } else {
                        None
                    };
                    let snapshot = image.as_ref().and_then(following::current);
                    self.destination(&Matter::New(snapshot.map(Box::new)), Intent::Place).await?
                }
                PeerTask::Prompt(id, ..) | PeerTask::GoOn(id) => {
                    self.destination(&Matter::Session(*id), Intent::Place).await?
                }
                PeerTask::Cancel(id)
                | PeerTask::Close(id)
                | PeerTask::CloseIfIdle(id, _)
                | PeerTask::EndPullRequest(id, _) => {
                    self.destination(&Matter::Session(*id), Intent::Look).await?
                }
                PeerTask::Pause(id) => self.destination(&Matter::Vm(*id), Intent::Look).await?,
                PeerTask::Resume(id) => self.destination(&Matter::Vm(*id), Intent::Place).await?,
            };
            match destination {
                Destination::Here(_claim) => self.perform_here(task).await,
                Destination::Peer(wire) => send(*wire, &task).await,
            }
        }
        .boxed()
    }

    async fn perform_here(self: &Arc<Self>, task: PeerTask) -> Result<Value> {
        let environment = |context| self.environment(Caller { context, keys: None });
        let own = self.options.context.clone();
        let sessions = &self.sessions;
        match task {
            PeerTask::Start(outline, prompt, cause) => {
                drop(sessions.create(outline, Prompt { cause, ..prompt }, environment(own).await?).await?)
            }
            PeerTask::Prompt(id, prompt, cause) => {
                drop(sessions.prompt(id, Prompt { cause, ..prompt }, environment(own).await?).await?)
            }
            PeerTask::GoOn(id) => {
                let kept: Context = serde_json::from_str(&sessions.context(id).await?).unwrap_or_default();
                sessions.go_on(id, environment(self.localized(kept)).await?).await?;
                if let Some(host) = self.runtime.fleet().host() {
                    self.records.mark_rescued(id, host).await?;
                }
            }
            PeerTask::Cancel(id) => drop(sessions.cancel(id).await?),
            PeerTask::Close(id) => drop(sessions.close(id).await?),
            PeerTask::CloseIfIdle(id, time) => sessions.close_if_idle(id, time).await?,
            PeerTask::EndPullRequest(id, end) => sessions.end_pull_request(id, end).await?,
            PeerTask::Pause(id) => drop(self.runtime.pause(id).await?),
            PeerTask::Resume(id) => {
                let report = Reporter::new(drop);
                let context = self.keeping_engine(own, self.runtime.info(id).await?.engine).await;
                self.resume_vm(id, false, self.settings(context, &report).await?, report).await?;
            }
            PeerTask::Drain(_, request) => {
                let state = Arc::clone(self);
                let drained = to_the_end(async move { state.drain_host(request).await }).await?;
                return Ok(serde_json::to_value(drained).expect("it is plain data"));
            }
        }
        Ok(Value::Null)
    }
}

async fn send(wire: Wire, task: &PeerTask) -> Result<Value> {
    let mut request =
        Request::post(PATH).header("host", "daemon").body(to_json(task).into()).map_err(Error::malformed)?;
    mark(request.headers_mut(), Arrival::Socket, Relayed(0));
    let response = http::relay(wire, request).await.map_err(lost)?;
    let status = response.status();
    let body = response.into_body().collect().await.map_err(lost)?.to_bytes();
    let unknown = |_| Error::new(Code::Internal, format!("another host answered {status}"));
    if status.is_success() {
        serde_json::from_slice(&body).map_err(unknown)
    } else {
        Err(serde_json::from_slice::<Failure>(&body).map_or_else(unknown, Error::from))
    }
}

/// Carries out another host's task. Only the peers' listener has this route, and no client's request is passed on to
/// it.
pub(super) async fn serve(
    extract::State(state): extract::State<Arc<State>>,
    Extension(arrival): Extension<Arrival>,
    body: Body,
) -> Result<Json<Value>> {
    if arrival != Arrival::Socket {
        return Err(Error::unauthorized());
    }
    state.admit(None)?;
    state.perform_here(body.json()?).await.map(Json)
}
