//! The one shape of the API's errors, and which error gets which code.

use std::fmt;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

/// A failed request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The kind of failure. Scripts may rely on it.
    pub code: Code,
    /// What went wrong, for a person.
    pub message: String,
}

/// The kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The request is malformed.
    BadRequest,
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
    /// The name belongs to another repository.
    NameTaken,
    /// The engine that was asked for cannot run here.
    EngineUnavailable,
    /// The snapshot was made on another engine or kind of host.
    Incompatible,
    /// The kernel or the base could not be had from Debian.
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
    /// The daemon went away in the middle of the request.
    Interrupted,
    /// Anything else, such as a full disk, and any code from a newer daemon.
    #[serde(other)]
    Internal,
}

impl Failure {
    /// A failure with this code and message.
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.code {
            Code::BadRequest => StatusCode::BAD_REQUEST,
            Code::UnknownImage | Code::UnknownVm => StatusCode::NOT_FOUND,
            Code::Busy | Code::VmFailed => StatusCode::CONFLICT,
            Code::NoDaemon => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(self)).into_response()
    }
}

fn machine_code(error: &rewarm_machine::Error) -> Code {
    use rewarm_machine::Error;
    match error {
        Error::Vm(rewarm_vmm::Error::Kvm(_) | rewarm_vmm::Error::QemuMissing) => Code::EngineUnavailable,
        Error::Vm(rewarm_vmm::Error::Stopped(_)) | Error::Guest(_) | Error::Silent { .. } => Code::VmFailed,
        Error::Incompatible(_) => Code::Incompatible,
        Error::Feed(_) => Code::BadRepository,
        Error::Vm(_) | Error::Store(_) | Error::File { .. } => Code::Internal,
    }
}

fn image_code(error: &rewarm_imagebuilder::Error) -> Code {
    use rewarm_imagebuilder::Error;
    match error {
        Error::Machine(error) => machine_code(error),
        Error::Debian(_) => Code::BaseUnavailable,
        Error::Recipe(_) | Error::Project(rewarm_project::Error::Recipe(_)) | Error::DiskTooSmall { .. } => {
            Code::BadRecipe
        }
        Error::Project(_) | Error::Moved => Code::BadRepository,
        Error::BadName(_) => Code::BadRequest,
        Error::Unknown(_) | Error::NoLog(_) => Code::UnknownImage,
        Error::NameTaken { .. } => Code::NameTaken,
        Error::Step { .. } | Error::Service { .. } | Error::Timeout { .. } | Error::Trial(_) => {
            Code::BuildFailed
        }
        Error::Store(_) | Error::Record { .. } | Error::NewerRecord { .. } => Code::Internal,
    }
}

impl From<rewarm_machine::Error> for Failure {
    fn from(error: rewarm_machine::Error) -> Self {
        Self::new(machine_code(&error), error)
    }
}

impl From<rewarm_imagebuilder::Error> for Failure {
    fn from(error: rewarm_imagebuilder::Error) -> Self {
        Self::new(image_code(&error), error)
    }
}

impl From<rewarm_agent_runtime::Error> for Failure {
    fn from(error: rewarm_agent_runtime::Error) -> Self {
        use rewarm_agent_runtime::Error;
        let code = match &error {
            Error::Image(error) => image_code(error),
            Error::Unknown(_) => Code::UnknownVm,
            Error::Stopped(_) => Code::VmFailed,
            Error::TtlTooLong => Code::BadRequest,
        };
        Self::new(code, error)
    }
}
