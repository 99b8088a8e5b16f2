//! The one shape of the API's errors.

use std::fmt;

use hyper::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A failed request.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// The kind of failure. Scripts may rely on it.
    pub code: Code,
    /// What went wrong, for a person.
    pub message: String,
}

/// The kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The request is malformed.
    BadRequest,
    /// The request has no valid token.
    Unauthorized,
    /// The token may not do this.
    Forbidden,
    /// The route has no such method.
    WrongMethod,
    /// The request's body is past its limit.
    TooLarge,
    /// The request did not arrive in time.
    TooSlow,
    /// The caller sends requests too fast.
    TooManyRequests,
    /// The user has as many as they may.
    QuotaExceeded,
    /// The idempotency key belongs to another request.
    KeyReused,
    /// Nothing in the guest answers on that port.
    PortClosed,
    /// The settings file is unreadable or invalid.
    BadConfig,
    /// The recipe is invalid.
    BadRecipe,
    /// The repository cannot be read.
    BadRepository,
    /// No such image or generation.
    UnknownImage,
    /// No such VM.
    UnknownVm,
    /// No such snapshot.
    UnknownSnapshot,
    /// No such command in the VM.
    UnknownCommand,
    /// No such session.
    UnknownSession,
    /// No such route, file, token, schedule, secret, login, proposal or artifact.
    NotFound,
    /// No model is chosen, or it lacks a key or prices.
    BadModel,
    /// A forge cannot be reached, or refuses a token.
    ForgeFailed,
    /// The session is closed, or is in the middle of a turn.
    WrongState,
    /// The host runs as many VMs as it may.
    HostFull,
    /// The VM was paused or rolled back in the middle of the request.
    Paused,
    /// No such disk, here or at a remote.
    UnknownDisk,
    /// The name belongs to another repository or to other contents, here or at a remote.
    NameTaken,
    /// A crashed `disk serve` left changes that the request would lose or pass over.
    Uncommitted,
    /// A disk image or a diff cannot be read, is damaged, or is of another format.
    BadFile,
    /// A diff needs another base.
    WrongBase,
    /// Data in the store cannot be read.
    Damaged,
    /// The index cannot be read.
    IndexDamaged,
    /// The file system or the quota is full.
    NoSpace,
    /// A newer rewarm wrote the store, a record or a file.
    NewerFormat,
    /// A remote cannot be reached or read.
    RemoteFailed,
    /// The engine that was asked for cannot run here.
    EngineUnavailable,
    /// The snapshot was made on another engine or kind of host.
    Incompatible,
    /// The kernel or the base could not be had, or cannot be used.
    BaseUnavailable,
    /// One of the recipe's commands or services failed.
    BuildFailed,
    /// The guest panicked, hung or misbehaved.
    VmFailed,
    /// The command ran past its timeout.
    Timeout,
    /// A path could not be copied out.
    CopyFailed,
    /// The daemon has work that a shutdown would end.
    Busy,
    /// No daemon answers, or it is exiting. The request was not started, and may be sent again.
    NoDaemon,
    /// A remote daemon does not answer.
    Unreachable,
    /// The VM or the session is changing hosts, or its host is silent and not yet given up. The request was not
    /// started, and may be sent again.
    Moving,
    /// A fleet's database does not answer.
    DatabaseFailed,
    /// The daemon went away in the middle of the request.
    Interrupted,
    /// Anything else, and any code from a newer daemon.
    #[serde(other)]
    Internal,
}

impl Code {
    /// The HTTP status that goes with it.
    pub fn status(self) -> StatusCode {
        use Code::*;
        match self {
            BadRequest | BadModel => StatusCode::BAD_REQUEST,
            Unauthorized => StatusCode::UNAUTHORIZED,
            Forbidden => StatusCode::FORBIDDEN,
            UnknownImage | UnknownVm | UnknownDisk | UnknownSnapshot | UnknownSession | UnknownCommand
            | NotFound => StatusCode::NOT_FOUND,
            WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            TooSlow => StatusCode::REQUEST_TIMEOUT,
            Busy | VmFailed | NameTaken | WrongState | KeyReused | Paused | Uncommitted | Incompatible => {
                StatusCode::CONFLICT
            }
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            // What the request names, or what that needs, cannot be used. Sending it again will not help.
            BadConfig | BadRecipe | BadRepository | BadFile | WrongBase | NewerFormat | EngineUnavailable
            | BuildFailed | Timeout | CopyFailed => StatusCode::UNPROCESSABLE_ENTITY,
            ForgeFailed | RemoteFailed | BaseUnavailable => StatusCode::FAILED_DEPENDENCY,
            TooManyRequests | QuotaExceeded => StatusCode::TOO_MANY_REQUESTS,
            PortClosed => StatusCode::BAD_GATEWAY,
            NoDaemon | Unreachable | HostFull | Interrupted | Moving | DatabaseFailed => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            NoSpace => StatusCode::INSUFFICIENT_STORAGE,
            Damaged | IndexDamaged | Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl Failure {
    /// A failure with this code and message.
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string() }
    }

    /// The failure for a request that cannot be parsed.
    pub fn malformed(cause: impl fmt::Display) -> Self {
        Self::new(Code::BadRequest, format!("malformed request: {cause}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
