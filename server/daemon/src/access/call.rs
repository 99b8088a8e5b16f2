//! One request's caller and path. Making a [`Call`] checks the caller against every object that the path names, so
//! no route can forget to.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::Method;
use axum::http::request::Parts;
use rewarm_fleet::Claim;
use rewarm_leases::Hold;
use rewarm_sessions::Right;

use super::audit::Objects;
use super::rules::Use;
use super::{Kind, Principal};
use crate::api::{Caller, Context, EngineChoice, Reference, SessionId, SessionInfo, SnapshotId, User};
use crate::fleet::Relayed;
use crate::fleet::routing::Unplaced;
use crate::own_settings::Problem;
use crate::state::State;
use crate::{Code, Failure};

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) state: Arc<State>,
    pub(crate) who: Principal,
    pub(crate) objects: Objects,
    parameters: Vec<(String, String)>,
    /// Present for a stream that may yet be for another host.
    pub(crate) unplaced: Option<Arc<Unplaced>>,
    is_relayed: bool,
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
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<State>) -> Result<Self, Failure> {
        let who = parts.extensions.get().cloned().ok_or_else(Failure::unauthorized)?;
        let Path(parameters) = Path::from_request_parts(parts, state).await.map_err(Failure::malformed)?;
        let objects = parts.extensions.get().cloned().unwrap_or_default();
        let call = Self {
            objects,
            unplaced: parts.extensions.remove().map(Arc::new),
            is_relayed: parts.extensions.get::<Relayed>().is_some(),
            _claim: parts.extensions.remove(),
            ..Self::new(Arc::clone(state), who, parameters)
        };
        // Someone who has lost a repository can still remove what they have of it.
        let is_use = parts.method != Method::DELETE;
        for (name, id) in call.parameters.iter().filter(|_| !call.who.is_admin) {
            match &**name {
                "vm" => call.require_vm(id, is_use).await?,
                "snapshot" => call.require_snapshot(id, is_use).await?,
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
            objects: Objects::default(),
            parameters,
            unplaced: None,
            is_relayed: false,
            _claim: None,
        }
    }

    /// For a request whose VM is not in its path.
    pub(crate) async fn for_vm(state: Arc<State>, who: Principal, vm: String) -> Result<Self, Failure> {
        let call = Self::new(state, who, vec![("vm".to_owned(), vm)]);
        call.require_vm(call.vm(), true).await.map(|()| call)
    }

    /// For a preview, which those in a session may have of its VM too.
    pub(crate) async fn for_preview(state: Arc<State>, who: Principal, vm: String) -> Result<Self, Failure> {
        let call = Self::new(state, who, vec![("vm".to_owned(), vm)]);
        match call.require_vm(call.vm(), true).await {
            Err(failure) if failure.is_unknown() => match call.session_using_vm().await? {
                Some(session) => {
                    call.require_session(session, true).await?;
                    call.require_agent(&call.sessions.show(session).await?).await.map(|()| call)
                }
                None => Err(failure),
            },
            checked => checked.map(|()| call),
        }
    }

    async fn session_using_vm(&self) -> Result<Option<SessionId>, Failure> {
        let Ok(vm) = self.vm().parse() else { return Ok(None) };
        Ok(self.sessions.using(vm).await?)
    }

    /// Refuses entry to a session's VM to a member who may not use its agent, since the host adds the agent's
    /// credentials to whatever that VM sends.
    pub(crate) async fn require_agent(&self, session: &SessionInfo) -> Result<(), Failure> {
        let Some(name) = session.agent.as_deref().filter(|_| !self.who.is_admin) else { return Ok(()) };
        if self.may(Use::Agent { name, source: &self.sessions.source(session.id).await? })? {
            return Ok(());
        }
        self.who.require_admin(&format!("enter a VM of the agent `{name}` without being among its `users`"))
    }

    /// For a member who spoke elsewhere.
    pub(crate) fn on_behalf(state: &Arc<State>, user: &User) -> Self {
        let who = Principal {
            token: None,
            user: Some(user.clone()),
            is_admin: false,
            ended: state.stopping.clone(),
        };
        Self::new(Arc::clone(state), who, Vec::new())
    }

    /// Counts `work` as in progress, and drops it if the daemon stops or the caller's token is revoked.
    pub(crate) async fn attend<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let _in_progress = self.streams.token();
        match self.who.ended.run_until_cancelled(work).await {
            Some(result) => result,
            None if self.stopping.is_cancelled() => {
                Err(Failure::new(Code::Interrupted, "the daemon was shut down"))
            }
            None => Err(Failure::unauthorized()),
        }
    }

    /// The part of the path that its route calls `name`.
    pub(crate) fn part(&self, name: &str) -> &str {
        self.parameters.iter().find(|(each, _)| each == name).map_or("", |(_, value)| value)
    }

    pub(crate) fn vm(&self) -> &str {
        self.part("vm")
    }

    pub(crate) async fn hold(&self) -> Result<Hold, Failure> {
        Ok(self.runtime.hold(self.vm()).await?.1)
    }

    pub(crate) fn session(&self) -> Result<SessionId, Failure> {
        self.part("session").parse().map_err(|error| Failure::new(Code::UnknownSession, error))
    }

    /// True for an admin too.
    pub(crate) async fn owns(&self, object: &str) -> Result<bool, Failure> {
        let Some(user) = self.who.member() else { return Ok(true) };
        Ok(self.ownership(object).await?.is_some_and(|ownership| ownership.person == user.to_string()))
    }

    /// Those of `items` that are the caller's.
    pub(crate) async fn own<T>(
        &self,
        kind: Kind,
        mut items: Vec<T>,
        id: fn(&T) -> String,
    ) -> Result<Vec<T>, Failure> {
        if let Some(user) = self.who.member() {
            let theirs = self.within_reach(kind, user).await?;
            items.retain(|item| theirs.contains_key(&id(item)));
        }
        Ok(items)
    }

    /// Another's is answered like one that does not exist.
    async fn require_vm(&self, id: &str, is_use: bool) -> Result<(), Failure> {
        if !self.owns(id).await? {
            return Err(rewarm_leases::Error::Unknown(id.to_owned()).into());
        }
        if is_use { self.require_right(&self.runtime.lineage(id)?.source, Right::Read).await } else { Ok(()) }
    }

    pub(crate) async fn require_snapshot(&self, id: &str, is_use: bool) -> Result<(), Failure> {
        let parsed: SnapshotId = id.parse().map_err(|error| Failure::new(Code::UnknownSnapshot, error))?;
        if !self.owns(id).await? {
            return Err(rewarm_records::Error::UnknownSnapshot(parsed).into());
        } else if is_use && !self.who.is_admin {
            self.require_right(&self.runtime.find_snapshot(parsed)?.lineage.source, Right::Read).await?;
        }
        Ok(())
    }

    /// A child session goes with its oldest ancestor.
    pub(crate) async fn root_of(&self, mut id: SessionId) -> Result<String, Failure> {
        while let Some(parent) = self.sessions.show(id).await?.parent {
            id = parent;
        }
        Ok(id.to_string())
    }

    pub(crate) async fn require_session(&self, id: SessionId, is_use: bool) -> Result<(), Failure> {
        let root = self.root_of(id).await?;
        let is_own = self.owns(&root).await?;
        let is_shared = !is_own && self.is_shared(&root).await?;
        if !self.may(Use::JoinSession { is_owner: is_own, is_shared })? {
            return Err(rewarm_sessions::Error::Unknown(id.to_string()).into());
        } else if is_use || !is_own {
            self.require_right(&self.sessions.source(id).await?, Right::Write).await?;
        }
        Ok(())
    }

    /// The settings of a request. An admin's fails while the file has a mistake, so that an edit is never passed over in
    /// silence. A member's goes on with the last good ones.
    pub(crate) fn context(&self, theirs: Context) -> Result<Context, Failure> {
        let context = Context { asker: self.who.asker(), ..self.permitted_context(theirs)? };
        match self.who.is_admin.then(|| self.settings_problem(context.config.as_deref())).flatten() {
            Some(Problem::Mistake(failure)) => Err(failure),
            _ => Ok(context),
        }
    }

    /// A local command's own settings. Over TCP they are the daemon's, with what the caller may change.
    pub(crate) fn permitted_context(&self, theirs: Context) -> Result<Context, Failure> {
        if self.who.token.is_none() {
            return Ok(if self.is_relayed { self.localized(theirs) } else { theirs });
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
    pub(crate) async fn environment_for(
        &self,
        caller: Caller,
    ) -> Result<rewarm_sessions::Environment, Failure> {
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
