//! Checks a guest's request, and takes out what could lead a credential astray.

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{StatusCode, Uri, Version};
use rewarm_types::HostName;

/// The first two send a request back as their answer, and the third opens a way to any host.
const REFUSED_METHODS: [&str; 3] = ["TRACE", "TRACK", "CONNECT"];
const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// What concerns the guest's hop alone, and what some servers believe before `Host`.
const REMOVED_HEADERS: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-connection",
    "upgrade",
    "forwarded",
    "x-forwarded-host",
    "x-host",
    "x-http-host-override",
];

/// A request that is answered without asking the server.
#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) why: &'static str,
}

pub(super) const MISDIRECTED: Refusal = Refusal {
    status: StatusCode::MISDIRECTED_REQUEST,
    why: "the request does not name the host that it was sent to",
};
const REFUSED_METHOD: Refusal = Refusal {
    status: StatusCode::METHOD_NOT_ALLOWED,
    why: "TRACE and CONNECT could give the credential away",
};
const UNKNOWN_CODING: Refusal =
    Refusal { status: StatusCode::NOT_IMPLEMENTED, why: "the only transfer coding is `chunked`" };

/// Rewrites a request to `port` so that every server reads it the same way. Returns the name that it is for.
pub(super) fn normalize(request: &mut Parts, port: u16) -> Result<Option<HostName>, Refusal> {
    if has_refused_method(request) {
        return Err(REFUSED_METHOD);
    }

    let host = only(request, &header::HOST).and_then(|host| host.to_str().ok()?.parse::<Authority>().ok());
    let host =
        host.filter(|host| request.uri.authority().is_none_or(|other| other == host)).ok_or(MISDIRECTED)?;
    let path = request.uri.path_and_query().cloned().ok_or(MISDIRECTED)?;
    request.uri = Uri::from(path);
    request.version = Version::HTTP_11;

    if request.headers.contains_key(header::TRANSFER_ENCODING) {
        if !is_only(request, &header::TRANSFER_ENCODING, "chunked") {
            return Err(UNKNOWN_CODING);
        }
        request.headers.remove(header::CONTENT_LENGTH);
    }

    let is_websocket = is_only(request, &header::UPGRADE, "websocket");
    for name in REMOVED_HEADERS {
        request.headers.remove(name);
    }
    if is_websocket {
        request.headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        request.headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }

    // Anything else after the name, or a user before it, makes it no name at all.
    Ok(HostName::parse(host.as_str().strip_suffix(&format!(":{port}")).unwrap_or(host.as_str())))
}

fn has_refused_method(request: &Parts) -> bool {
    let overrides = METHOD_OVERRIDES.iter().flat_map(|name| request.headers.get_all(*name));
    let mut methods = overrides.map(HeaderValue::as_bytes).chain([request.method.as_str().as_bytes()]);
    methods
        .any(|method| REFUSED_METHODS.iter().any(|refused| method.eq_ignore_ascii_case(refused.as_bytes())))
}

fn only<'a>(request: &'a Parts, name: &HeaderName) -> Option<&'a HeaderValue> {
    let mut values = request.headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())
}

fn is_only(request: &Parts, name: &HeaderName, wanted: &str) -> bool {
    only(request, name).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(wanted.as_bytes()))
}
