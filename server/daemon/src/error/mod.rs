//! The daemon's error, which a client gets as a [`Failure`].

mod causes;

use std::fmt;

use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use rewarm_api::{Code, Failure};

/// The result of a request, or of work that the daemon does unasked.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A [`Failure`] on its way to a client. It is a type of its own so that the errors of the crates below convert to it.
#[derive(Clone, Debug)]
pub struct Error {
    /// The kind of failure.
    pub code: Code,
    /// What went wrong, for a person.
    pub message: String,
}

/// What a client would be told of an error in the store, a machine or any other crate below the daemon.
pub fn failure(error: impl Into<Error>) -> Failure {
    let Error { code, message } = error.into();
    Failure { code, message }
}

impl Error {
    /// An error with this code and message.
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string() }
    }

    /// The error for a request with no valid token.
    pub fn unauthorized() -> Self {
        Self::new(Code::Unauthorized, "the token is missing, revoked or not valid for this")
    }

    /// The error for a request that cannot be parsed.
    pub fn malformed(cause: impl fmt::Display) -> Self {
        Failure::malformed(cause).into()
    }

    /// Whether the request named something that does not exist.
    pub fn is_unknown(&self) -> bool {
        self.code.status() == StatusCode::NOT_FOUND
    }

    /// Whether the same work may succeed later, with nothing changed by whoever asked for it.
    pub fn may_pass(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            ForgeFailed
                | RemoteFailed
                | BadConfig
                | HostFull
                | Busy
                | NoSpace
                | Interrupted
                | Moving
                | DatabaseFailed
                | Internal
        )
    }
}

impl From<Failure> for Error {
    fn from(Failure { code, message }: Failure) -> Self {
        Self { code, message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let advice = match self.code {
            Code::Unauthorized => Some([(WWW_AUTHENTICATE, "Bearer")]),
            Code::TooManyRequests => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.code.status(), advice, Extension(self.clone()), Json(failure(self))).into_response()
    }
}
