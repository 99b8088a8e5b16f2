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
use rewarm_images::CHECKOUT;
use rewarm_leases::Hold;
use serde::Deserialize;

use super::record::{Record, wake};
use crate::access::audit::Objects;
use crate::access::{Call, Principal, Purpose};
use crate::api::VmId;
use crate::command::paths::Paths;
use crate::http::{gate, header};
use crate::state::State;
use crate::{Code, Failure, base_image};

/// The calls that go into the audit log. Keystrokes and polls would drown them.
const NOTABLE: [&str; 7] = ["/Start", "/Connect", "/SendSignal", "/MakeDir", "/Move", "/Remove", "/files"];

/// The query of `/files`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct FileQuery {
    pub(super) path: String,
    pub(super) username: Option<String>,
    signature: Option<String>,
    signature_expiration: Option<u64>,
}

pub(super) async fn by_grant(
    extract::State(state): extract::State<Arc<State>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let (path, arrival) = (request.uri().path(), request.extensions().get().copied());
    let (is_notable, is_health) = (NOTABLE.iter().any(|end| path.ends_with(end)), path == "/health");
    let [id, grant] =
        ["e2b-sandbox-id", "x-access-token"].map(|name| header(request.headers(), name).map(str::to_owned));
    if is_health && id.is_none() {
        // The daemon's own health has the same path.
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    state.admit(None)?;
    let found = match id.and_then(|id| id.parse().ok()).zip(grant) {
        Some((vm, grant)) => state.grantee(&grant, vm, Purpose::Sandbox).await?.map(|who| (vm, who)),
        None if request.uri().path() == "/files" => {
            gate::slow_strangers(&state, arrival, "signed")?;
            signer(&state, request.method() == Method::POST, request.uri().clone()).await?
        }
        None => None,
    };
    let (vm, who) = found.unzip();
    let (who, objects) = (gate::vet(&state, arrival, who)?, Objects::default());
    if let Some(vm) = vm {
        objects.add(vm.to_string());
        request.extensions_mut().insert(vm);
    }
    request.extensions_mut().insert(objects);
    Ok(gate::pass(state, who, is_notable, request, next).await)
}

/// A signed URL does not name its sandbox, so each is tried.
async fn signer(state: &State, writes: bool, uri: Uri) -> Result<Option<(VmId, Principal)>, Failure> {
    let extract::Query(FileQuery { path, username, signature, signature_expiration: end }) =
        extract::Query::try_from_uri(&uri).map_err(Failure::malformed)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let Some(signature) = signature.filter(|_| end.is_none_or(|end| end >= now)) else { return Ok(None) };
    let (operation, user) = (if writes { "write" } else { "read" }, username.unwrap_or_default());
    // Without this, the end of a path could pass for the operation and the user.
    if user.contains(':') {
        return Ok(None);
    }
    let end = end.map(|end| format!(":{end}")).unwrap_or_default();
    for (vm, record) in state.all_sandboxes().await? {
        for issuer in record.issuers {
            let grant = state.grant(issuer, vm.id, Purpose::Sandbox, None).await?;
            let digest = ring::digest::digest(
                &ring::digest::SHA256,
                format!("{path}:{operation}:{user}:{grant}{end}").as_bytes(),
            );
            // Hashes are compared in constant time.
            if blake3::hash(format!("v1_{}", STANDARD_NO_PAD.encode(digest)).as_bytes())
                == blake3::hash(signature.as_bytes())
            {
                return Ok(state.grantee(&grant, vm.id, Purpose::Sandbox).await?.map(|who| (vm.id, who)));
            }
        }
    }
    Ok(None)
}

/// A request to a sandbox that runs, or that resumes when it is used.
pub(super) struct Sandbox {
    pub(super) call: Call,
    pub(super) id: VmId,
    pub(super) record: Record,
    /// In place of the image's.
    pub(super) user: Option<String>,
}

impl FromRequestParts<Arc<State>> for Sandbox {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<State>) -> Result<Self, Failure> {
        let (who, id): (Principal, VmId) = parts
            .extensions
            .get()
            .cloned()
            .zip(parts.extensions.get().copied())
            .ok_or_else(Failure::unauthorized)?;
        let call = Call::for_vm(Arc::clone(state), who, id.to_string()).await?;
        let (_, record) = call.sandbox(call.vm()).await?;
        if record.end.is_none() && !record.resumes_on_use {
            return Err(Failure::new(Code::UnknownVm, format!("{id} is paused; connect to it first")));
        }
        let basic = header(&parts.headers, "authorization")
            .and_then(|value| STANDARD.decode(value.strip_prefix("Basic ")?).ok());
        let user = basic.and_then(|pair| Some(String::from_utf8_lossy(&pair).split_once(':')?.0.to_owned()));
        Ok(Self { call, id, record, user })
    }
}

impl Sandbox {
    pub(super) async fn hold(&self) -> Result<Hold, Failure> {
        if self.record.end.is_some() { self.call.hold().await } else { wake(&self.call).await }
    }

    /// Where commands start and relative paths lead: the checkout, unless the image has no repository of the user's.
    pub(super) fn home(&self) -> Result<&'static str, Failure> {
        Ok(match self.user.as_deref() {
            _ if !base_image::is_source(&self.call.runtime.lineage(self.call.vm())?.source) => CHECKOUT,
            Some("root") => "/root",
            _ => base_image::HOME,
        })
    }

    pub(super) async fn paths(&self) -> Result<Paths, Failure> {
        Ok(Paths::new(self.hold().await?, self.user.clone(), Some(self.home()?.to_owned())))
    }
}
