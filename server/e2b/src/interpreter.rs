//! The code interpreter: its built-in image, and the way to the server in it.
//!
//! That server is in the folder `interpreter` of this crate. It keeps the Jupyter kernels, and speaks the SDKs' protocol.

use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::http::Method;
use axum::http::header::{CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use rewarm_api::Code;
use rewarm_daemon::base_image::BuiltIn;
use rewarm_daemon::{Error, Result, http, preview, to_json};
use serde_json::{Map, Value, json};

use crate::entrance::Sandbox;

const PORT: u16 = 49999;

/// The SDKs ask for it by this name.
pub(crate) const IMAGE: BuiltIn = BuiltIn {
    name: "code-interpreter-v1",
    files: &[
        ("rewarm.toml", include_str!("../interpreter/rewarm.toml")),
        ("contexts.py", include_str!("../interpreter/contexts.py")),
        ("javascript_kernel.js", include_str!("../interpreter/javascript_kernel.js")),
        ("kernel.py", include_str!("../interpreter/kernel.py")),
        ("languages.py", include_str!("../interpreter/languages.py")),
        ("python_kernel.py", include_str!("../interpreter/python_kernel.py")),
        ("server.py", include_str!("../interpreter/server.py")),
    ],
};

/// Whether a path is about contexts. The SDKs send those calls with the token of previews alone.
pub(crate) fn is_of_contexts(path: &str) -> bool {
    path == "/contexts" || path.starts_with("/contexts/")
}

/// Runs a cell, with the sandbox's variables, which the guest has no other way to know.
pub(crate) async fn execute(sandbox: Sandbox, body: http::Body) -> Result<Response> {
    let mut cell: Map<String, Value> = body.json()?;
    cell.insert("sandbox_env".to_owned(), json!(sandbox.record.env));
    pass_on(&sandbox, Method::POST, "/execute", to_json(&cell).into()).await
}

/// Makes, lists, restarts or removes contexts.
pub(crate) async fn contexts(sandbox: Sandbox, request: Request) -> Result<Response> {
    let method = request.method().clone();
    let path = request.uri().path().to_owned();
    let http::Body(body) = http::Body::from_request(request, &sandbox.call.state).await?;
    pass_on(&sandbox, method, &path, body.into()).await
}

/// No header goes either way. The guest must not see a token, and its answer must not be a page of the API's origin.
async fn pass_on(sandbox: &Sandbox, method: Method, path: &str, body: Body) -> Result<Response> {
    let request = Request::builder().method(method).uri(path).header(HOST, "localhost");
    let request = request.header(CONTENT_TYPE, "application/json").body(body).map_err(Error::malformed)?;
    let answer = match preview::forward(&sandbox.call, PORT, request).await {
        Err(failure) if failure.code == Code::PortClosed => {
            sandbox.require_alive().await?;
            let advice = format!("start from the template {}", IMAGE.name);
            let message = format!("no code interpreter runs in this sandbox; {advice}: {failure}");
            return Err(Error::new(Code::WrongState, message));
        }
        answer => answer?,
    };
    let headers = [(CONTENT_TYPE, "application/json"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((answer.status(), headers, answer.into_body()).into_response())
}
