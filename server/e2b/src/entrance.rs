//! The way into one sandbox: by its own token, or by a URL that was signed with that.

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{self, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use rewarm_api::{Code, VmId, VmState};
use rewarm_daemon::access::audit::Objects;
use rewarm_daemon::access::{Call, Principal, Purpose};
use rewarm_daemon::command::paths::Paths;
use rewarm_daemon::http::{gate, header};
use rewarm_daemon::{Error, Result, State, base_image};
use rewarm_leases::InUse;
use rewarm_records::{Listing, SandboxRow};
use serde::Deserialize;

use crate::interpreter;
use crate::record::{self, Record, Sandboxes, wake};

/// The calls that go into the audit log. Keystrokes and polls would drown them.
const NOTABLE: [&str; 8] =
    ["/execute", "/Start", "/Connect", "/SendSignal", "/MakeDir", "/Move", "/Remove", "/files"];

/// The query of `/files`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct FileQuery {
    pub(crate) path: String,
    pub(crate) username: Option<String>,
    signature: Option<String>,
    signature_expiration: Option<u64>,
}

pub(crate) async fn by_access_token(
    extract::State(state): extract::State<Arc<State>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let path = request.uri().path();
    let arrival = request.extensions().get().copied();
    let is_notable = NOTABLE.iter().any(|end| path.ends_with(end));
    let is_health = path == "/health";
    let (grant_header, purpose) = if interpreter::is_of_contexts(path) {
        ("e2b-traffic-access-token", Purpose::AllPorts)
    } else {
        ("x-access-token", Purpose::Sandbox)
    };
    let [id, grant] =
        ["e2b-sandbox-id", grant_header].map(|name| header(request.headers(), name).map(str::to_owned));
    if is_health && id.is_none() {
        // The daemon's own health has the same path.
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    state.admit(None)?;
    let found = match id.and_then(|id| id.parse().ok()).zip(grant) {
        Some((vm, grant)) => state.grantee(&grant, vm, purpose).await?.map(|who| (vm, who)),
        None if request.uri().path() == "/files" => {
            gate::slow_strangers(&state, arrival, "signed")?;
            signer(&state, request.method() == Method::POST, request.uri().clone()).await?
        }
        None => None,
    };
    let (vm, who) = found.unzip();
    let who = gate::vet(&state, arrival, who)?;
    let objects = Objects::default();
    if let Some(vm) = vm {
        objects.add(vm.to_string());
        request.extensions_mut().insert(vm);
    }
    request.extensions_mut().insert(objects);
    Ok(gate::pass(state, who, is_notable, request, next).await)
}

/// A signed URL does not name its sandbox, so each is tried.
async fn signer(state: &State, writes: bool, uri: Uri) -> Result<Option<(VmId, Principal)>> {
    let extract::Query(FileQuery { path, username, signature, signature_expiration: end }) =
        extract::Query::try_from_uri(&uri).map_err(Error::malformed)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let Some(signature) = signature else { return Ok(None) };
    if end.is_some_and(|end| end < now) {
        // These are E2B's words.
        return Err(Error::new(Code::Unauthorized, "signature is already expired"));
    }
    let operation = if writes { "write" } else { "read" };
    let user = username.unwrap_or_default();
    // Without this, the end of a path could pass for the operation and the user.
    if user.contains(':') {
        return Ok(None);
    }
    let end = end.map(|end| format!(":{end}")).unwrap_or_default();
    for SandboxRow { vm, body: record, .. } in state.records.sandboxes::<Record>(&Listing::default()).await? {
        for issuer in record.issuers {
            let grant = state.grant(issuer, vm, Purpose::Sandbox, None).await?;
            let digest = ring::digest::digest(
                &ring::digest::SHA256,
                format!("{path}:{operation}:{user}:{grant}{end}").as_bytes(),
            );
            // Hashes are compared in constant time.
            if blake3::hash(format!("v1_{}", STANDARD_NO_PAD.encode(digest)).as_bytes())
                == blake3::hash(signature.as_bytes())
            {
                return Ok(state.grantee(&grant, vm, Purpose::Sandbox).await?.map(|who| (vm, who)));
            }
        }
    }
    Ok(None)
}

/// A request to a sandbox that runs, or that resumes when it is used.
pub(crate) struct Sandbox {
    pub(crate) call: Call,
    pub(crate) id: VmId,
    pub(crate) record: Record,
    pub(crate) memory: Arc<Sandboxes>,
    /// Whom the request names, in place of the template's user.
    pub(crate) user: Option<String>,
}

impl FromRequestParts<Arc<State>> for Sandbox {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<State>) -> Result<Self> {
        let (who, id): (Principal, VmId) = parts
            .extensions
            .get()
            .cloned()
            .zip(parts.extensions.get().copied())
            .ok_or_else(Error::unauthorized)?;
        let call = Call::for_vm(Arc::clone(state), who, id).await?;
        let (_, record) = record::get(&call, call.vm()).await?;
        if record.end.is_none() && !record.resumes_on_use {
            return Err(Error::new(Code::UnknownVm, format!("{id} is paused; connect to it first")));
        }
        let basic = header(&parts.headers, "authorization")
            .and_then(|value| STANDARD.decode(value.strip_prefix("Basic ")?).ok());
        let user = basic.and_then(|pair| Some(String::from_utf8_lossy(&pair).split_once(':')?.0.to_owned()));
        Ok(Self { memory: call.part(), call, id, record, user })
    }
}

impl Sandbox {
    pub(crate) async fn use_vm(&self) -> Result<InUse> {
        if self.record.end.is_some() { self.call.use_vm().await } else { wake(&self.call).await }
    }

    /// One that is being removed has stopped, though its record is still there.
    pub(crate) async fn require_alive(&self) -> Result<()> {
        match self.call.runtime.info(self.id).await?.state {
            VmState::Stopped => Err(Error::new(Code::UnknownVm, format!("{} has stopped", self.id))),
            _ => Ok(()),
        }
    }

    /// Who runs commands, in place of the image's user.
    pub(crate) fn user(&self) -> Option<String> {
        self.user.clone().or_else(|| self.record.defaults.user.clone())
    }

    /// Where commands start and relative paths lead.
    pub(crate) async fn home(&self) -> Result<String> {
        Ok(self.record.defaults.home(self.user.as_deref(), self.is_built_in().await?).to_owned())
    }

    /// Whether it descends from a built-in image.
    pub(crate) async fn is_built_in(&self) -> Result<bool> {
        Ok(base_image::is_source(&self.call.runtime.record(self.id).await?.lineage.source))
    }

    pub(crate) async fn paths(&self) -> Result<Paths> {
        Ok(Paths::new(self.use_vm().await?, self.user(), Some(self.home().await?)))
    }
}
