//! What can go wrong with a session.

use rewarm_machine::Error as MachineError;
use rewarm_types::SessionId;

/// The result of an operation on a session.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a session failed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error(transparent)]
    Runtime(#[from] rewarm_leases::Error),
    #[error(transparent)]
    Model(#[from] rewarm_model::Error),
    #[error(transparent)]
    Forge(#[from] rewarm_forge::Error),
    #[error(transparent)]
    Setting(#[from] rewarm_network::SettingError),
    #[error("no model is chosen; set REWARM_MODEL or pass --model, as anthropic/NAME or openai/NAME")]
    NoModel,
    #[error("a budget for cost needs prices; add `prices` under [models.\"{0}\"] in config.toml")]
    NoPrices(rewarm_types::model::ModelName),
    #[error("there is no session `{0}`")]
    Unknown(SessionId),

    #[error("there is no {0}")]
    Missing(String),
    #[error("{0} is closed; `rewarm session fork {0}` goes on from it")]
    Closed(SessionId),
    #[error("{0} is in the middle of a turn; wait, or run `rewarm session cancel {0}`")]
    Working(SessionId),
    #[error(
        "{id} has no prompt {prompt} in its queue; `rewarm session cancel {id}` ends a turn that has begun"
    )]
    NotQueued { id: SessionId, prompt: u64 },
    #[error("{0} has no turn to try again: its latest did not fail, or another prompt has followed it")]
    NothingToRetry(SessionId),
    #[error("only its author can edit a prompt, and only they or the session's owner can withdraw it")]
    NotTheirs,
    #[error("the model wrote no summary of its conversation, which is too long to go on with; prompt again")]
    NoSummary,
    /// A caller's or a model's input.
    #[error("{0}")]
    Invalid(String),
    #[error(
        "the work is pushed, and {user} must sign in to open its pull request: run `rewarm login {forge}`, then prompt again"
    )]
    SignIn { user: rewarm_types::User, forge: String },
    #[error(
        "{cause}\nIf that is for want of a valid token, {user} can run `rewarm login {forge}` and prompt again."
    )]
    NoAccess { cause: Box<rewarm_project::Error>, user: rewarm_types::User, forge: String },
    #[error("{what} failed in the VM: {said}")]
    Guest { what: &'static str, said: String },
    #[error("the VM did not answer in time, and was stopped")]
    Unresponsive,
    /// The reason why a turn has no VM.
    #[error("{0}")]
    Unprepared(String),
    /// The same, for a reason that will pass.
    #[error("{0}")]
    HeldUp(String),
    #[error("the log of {id} is damaged: {cause}; `rewarm session rm {id}` removes it, and its branch stays")]
    DamagedLog { id: SessionId, cause: serde_json::Error },
    #[error("cannot set up TLS: {0}")]
    Tls(reqwest::Error),
    #[error("a record in the database cannot be read: {0}")]
    Record(serde_json::Error),
}

impl Error {
    /// Whether the database was out of reach or a disk was full. A turn waits for that to pass.
    pub(crate) fn holds_up_a_turn(&self) -> bool {
        use rewarm_images::Error::Machine;
        use rewarm_leases::Error::Image;
        match self {
            Self::HeldUp(_) | Self::Runtime(Image(Machine(MachineError::DiskFull(_)))) => true,

            Self::Runtime(error) => {
                error.of_records().is_some_and(|error| error.is_outage() || error.is_full())
            }
            _ => false,
        }
    }

    /// Whether the repository's server was down or busy.
    pub(crate) fn is_forge_outage(&self) -> bool {
        match self {
            Self::Forge(error) => error.may_pass(),
            Self::Runtime(rewarm_leases::Error::Image(rewarm_images::Error::Project(error))) => {
                error.may_pass()
            }
            _ => false,
        }
    }

    pub(crate) fn is_elsewhere(&self) -> bool {
        matches!(self, Self::Runtime(error) if error.is_elsewhere())
    }

    /// Whether the VM has stopped, or was paused or removed by someone else.
    pub(crate) fn is_loss_of_vm(&self) -> bool {
        use rewarm_images::Error::Machine;
        use rewarm_leases::Error::Image;
        match self {
            Self::Runtime(Image(Machine(MachineError::Guest(error)))) => {
                matches!(error, rewarm_guest::Error::Protocol(_))
            }
            Self::Runtime(Image(Machine(error))) => {
                matches!(error, MachineError::Vm(_) | MachineError::Silent { .. } | MachineError::Paused)
            }
            other => matches!(other, Self::Unresponsive),
        }
    }
}

macro_rules! through {
    ($($error:ty => $next:ty),*) => {$(
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                <$next>::from(error).into()
            }
        }
    )*};
}

through!(

    rewarm_fleet::Error => rewarm_leases::Error,
    rewarm_images::Error => rewarm_leases::Error,
    rewarm_blockstore::Error => rewarm_images::Error,
    rewarm_records::Error => rewarm_images::Error,
    rewarm_project::Error => rewarm_images::Error,
    MachineError => rewarm_images::Error
);
