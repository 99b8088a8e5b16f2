//! One request's caller and path. Making a [`Call`] checks the caller against every object that the path names, so
//! no route can forget to.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::Method;
use axum::http::request::Parts;
use rewarm_api::{
    Caller, Code, Context, EngineChoice, Reference, SessionId, SessionInfo, SnapshotId, User, VmId,
};
use rewarm_fleet::Claim;
use rewarm_leases::InUse;
use rewarm_records::{Owned, Ownership};
use rewarm_sessions::Right;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Principal;
use super::audit::Objects;
use super::rules::Use;
use crate::fleet::Relayed;
use crate::fleet::routing::Unplaced;
use crate::settings::own::Problem;
use crate::state::State;
use crate::{Error, Result};

/// A request that has been let in.
#[derive(Clone)]
pub struct Call {
    /// The daemon.
    pub state: Arc<State>,
    /// The caller.
    pub who: Principal,
    /// The VM that it is about, if any.
    vm: Option<VmId>,
    pub(crate) objects: Objects,
    parameters: Vec<(String, String)>,
    /// Present for a stream that may yet be for another host.
    pub(crate) unplaced: Option<Arc<Unplaced>>,
    is_relayed: bool,
    /// It only listens, and so is no work in progress.
    pub(crate) is_passive: bool,
    /// Keeps what it is about on this host, for as long as it goes on.
    _claim: Option<Claim>,
}

impl std::ops::Deref for Call {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl FromRequestParts<Arc<State>> for Call {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<State>) -> Result<Self> {
        let who = parts.extensions.get().cloned().ok_or_else(Error::unauthorized)?;
        let Path(parameters) = Path::from_request_parts(parts, state).await.map_err(Error::malformed)?;
        let objects = parts.extensions.get().cloned().unwrap_or_default();
        let mut call = Self {
            objects,
            unplaced: parts.extensions.remove().map(Arc::new),
            is_relayed: parts.extensions.get::<Relayed>().is_some(),
            _claim: parts.extensions.remove(),
            ..Self::new(Arc::clone(state), who, parameters)
        };
        if let Some((_, text)) = call.parameters.iter().find(|(name, _)| name == "vm") {
            call.vm = Some(
                text.parse().map_err(|_| Error::new(Code::UnknownVm, format!("there is no VM `{text}`")))?,
            );
        }
        // Someone who has lost a repository can still remove what they have of it.
        let is_use = parts.method != Method::DELETE;
        for (name, id) in call.parameters.iter().filter(|_| !call.who.is_admin) {
            match &**name {
                "vm" => call.require_vm(is_use).await?,
                "snapshot" => call.require_snapshot(call.snapshot()?, is_use).await?,
                "session" => call.require_session(call.session()?, is_use).await?,
                "image" => call.require_image(&id.parse::<Reference>()?.name, Right::Read).await?,
                _ => {}
            }
        }
        Ok(call)
    }
}

impl Call {
    fn new(state: Arc<State>, who: Principal, parameters: Vec<(String, String)>) -> Self {
        Self {
            state,
            who,
            vm: None,
            objects: Objects::default(),
            parameters,
            unplaced: None,
            is_relayed: false,
            is_passive: false,
            _claim: None,
        }
    }

    /// A call about a VM that is not named in its path.
    pub async fn for_vm(state: Arc<State>, who: Principal, vm: VmId) -> Result<Self> {
        let call = Self { vm: Some(vm), ..Self::new(state, who, Vec::new()) };
        call.require_vm(true).await.map(|()| call)
    }

    /// A call for a preview. Those in a session may preview its VM too.
    pub(crate) async fn for_preview(state: Arc<State>, who: Principal, vm: VmId) -> Result<Self> {
        let call = Self { vm: Some(vm), ..Self::new(state, who, Vec::new()) };
        match call.require_vm(true).await {
            Err(failure) if failure.is_unknown() => match call.records.session_using(vm).await? {
                Some(session) => {
                    call.require_session(session, true).await?;
                    call.require_agent(&call.sessions.show(session).await?).await.map(|()| call)
                }
                None => Err(failure),
            },
            checked => checked.map(|()| call),
        }
    }

    /// Refuses entry to a session's VM to a member who may not use its agent, since the host adds the agent's
    /// credentials to whatever that VM sends.
    pub(crate) async fn require_agent(&self, session: &SessionInfo) -> Result<()> {
        let Some(name) = session.agent.as_deref().filter(|_| !self.who.is_admin) else { return Ok(()) };
        if self.may(Use::Agent { name, source: &self.sessions.source(session.id).await? })? {
            return Ok(());
        }
        self.who.require_admin(&format!("enter a VM of the agent `{name}` without being among its `users`"))
    }

    /// A call for a member who spoke elsewhere, such as in Slack.
    pub fn on_behalf(state: &Arc<State>, user: &User) -> Self {
        let who = Principal {
            token: None,
            user: Some(user.clone()),
            is_admin: false,
            ended: state.stopping.clone(),
        };
        Self::new(Arc::clone(state), who, Vec::new())
    }

    /// A shutdown waits for as long as this is kept.
    pub(crate) fn in_progress(&self) -> Option<TaskTrackerToken> {
        (!self.is_passive).then(|| self.streams.token())
    }

    /// Counts `work` as in progress, and drops it if the daemon stops or the caller's token is revoked.
    pub async fn attend<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let _in_progress = self.in_progress();
        match self.who.ended.run_until_cancelled(work).await {
            Some(result) => result,
            None if self.stopping.is_cancelled() => {
                Err(Error::new(Code::Interrupted, "the daemon was shut down"))
            }
            None => Err(Error::unauthorized()),
        }
    }

    /// The part of the path that its route calls `name`.
    pub fn path_part(&self, name: &str) -> &str {
        self.parameters.iter().find(|(each, _)| each == name).map_or("", |(_, value)| value)
    }

    /// The VM that the call is about. Only the routes that have one may ask.
    pub fn vm(&self) -> VmId {
        self.vm.expect("the route has a VM")
    }

    /// Uses that VM, and resumes it if it is paused.
    pub async fn use_vm(&self) -> Result<InUse> {
        Ok(self.runtime.use_vm(self.vm()).await?.1)
    }

    pub(crate) fn session(&self) -> Result<SessionId> {
        self.path_part("session").parse().map_err(|error| Error::new(Code::UnknownSession, error))
    }

    pub(crate) fn snapshot(&self) -> Result<SnapshotId> {
        self.path_part("snapshot").parse().map_err(|error| Error::new(Code::UnknownSnapshot, error))
    }

    /// True for an admin too.
    async fn owns(&self, object: Owned) -> Result<bool> {
        let Some(user) = self.who.member() else { return Ok(true) };
        Ok(self.records.owner(object).await?.as_ref() == Some(user))
    }

    /// Another's is answered like one that does not exist.
    async fn require_vm(&self, is_use: bool) -> Result<()> {
        let id = self.vm();
        if !self.owns(Owned::Vm(id)).await? {
            return Err(rewarm_leases::Error::Unknown(id).into());
        } else if is_use {
            self.require_right(&self.runtime.record(id).await?.lineage.source, Right::Read).await?;
        }
        Ok(())
    }

    /// Fails unless the snapshot is the caller's. For a use, they must still be allowed its repository too.
    pub async fn require_snapshot(&self, id: SnapshotId, is_use: bool) -> Result<()> {
        if !self.owns(Owned::Snapshot(id)).await? {
            return Err(rewarm_records::Error::UnknownSnapshot(id).into());
        } else if is_use && !self.who.is_admin {
            self.require_right(&self.records.snapshot(id).await?.lineage.source, Right::Read).await?;
        }
        Ok(())
    }

    /// Who may use a session. A child goes with its oldest ancestor.
    pub(crate) async fn ownership(&self, id: SessionId) -> Result<Ownership> {
        Ok(self.records.ownership(id).await?.ok_or(rewarm_sessions::Error::Unknown(id))?)
    }

    /// True for an admin too.
    pub(crate) fn is_owner(&self, ownership: &Ownership) -> bool {
        self.who.member().is_none_or(|user| ownership.owner.as_ref() == Some(user))
    }

    /// Fails unless the caller may join the session.
    pub async fn require_session(&self, id: SessionId, is_use: bool) -> Result<()> {
        let ownership = self.ownership(id).await?;
        let is_owner = self.is_owner(&ownership);
        if !self.may(Use::JoinSession { is_owner, is_shared: !is_owner && ownership.is_shared })? {
            return Err(rewarm_sessions::Error::Unknown(id).into());
        } else if is_use || !is_owner {
            self.require_right(&self.sessions.source(id).await?, Right::Write).await?;
        }
        Ok(())
    }

    /// The settings of a request. An admin's fails while the file has a mistake, so that an edit is never passed over in
    /// silence. A member's goes on with the last good ones.
    pub(crate) fn context(&self, theirs: Context) -> Result<Context> {
        let context = Context { asker: self.who.asker(), ..self.permitted_context(theirs)? };
        match self.who.is_admin.then(|| self.settings_problem(context.config.as_deref())).flatten() {
            Some(Problem::Mistake(failure)) => Err(failure),
            _ => Ok(context),
        }
    }

    /// A local command's own settings. Every other client gets the daemon's, with what it may change, since the pool's
    /// VMs have those.
    pub(crate) fn permitted_context(&self, theirs: Context) -> Result<Context> {
        let is_on_socket = self.who.token.is_none();
        if is_on_socket && self.is_relayed {
            return Ok(self.localized(theirs));
        }
        // The CLI brings all of its settings, and always this one.
        if is_on_socket && theirs.download_dir.is_some() {
            return Ok(theirs);
        }
        let Context {
            engine,
            config,
            download_dir,
            ca_bundle,
            environment,
            registry_logins,
            allow,
            credentials,
            asker,
        } = theirs;
        let ours = self.options.context.clone();
        if [&config, &download_dir, &ca_bundle, &registry_logins].iter().any(|path| path.is_some()) {
            self.who.require_admin("name a path on the host")?;
        }
        // Another engine would have a shared image rebuilt, and `qemu` is no security boundary.
        let engine = if engine == EngineChoice::Auto { ours.engine } else { engine };
        if engine != ours.engine || !environment.is_empty() || credentials != Default::default() {
            self.who.require_admin("choose the engine, mirrors or a remote's credentials")?;
        }
        Ok(Context {
            engine,
            config: config.or(ours.config),
            download_dir: download_dir.or(ours.download_dir),
            ca_bundle: ca_bundle.or(ours.ca_bundle),
            environment: ours.environment.into_iter().chain(environment).collect(),
            registry_logins: registry_logins.or(ours.registry_logins),
            allow,
            credentials: if credentials == Default::default() { ours.credentials } else { credentials },
            asker,
        })
    }

    /// Keys come with the addresses that the host would send a conversation to.
    pub(crate) async fn environment_for(&self, caller: Caller) -> Result<rewarm_sessions::Environment> {
        let Caller { context, keys } = caller;
        if keys.as_ref().is_some_and(|keys| keys.secrets().next().is_some()) {
            self.who.require_admin("bring keys for models")?;
        }
        if context.allow.is_some() {
            self.who.require_admin("narrow a session's network, on which its image may be built")?;
        }
        self.environment(Caller { context: self.context(context)?, keys }).await
    }
}
