//! What can go wrong with an image.

use std::time::Duration;

use bytesize::ByteSize;
use rewarm_blockstore::Pin;
use rewarm_types::{Name, Reference};

use crate::secrets::Secrets;
use crate::{Found, likely_fix};

/// The result of an operation on an image.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on an image failed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error(transparent)]
    Machine(#[from] rewarm_machine::Error),
    #[error(transparent)]
    Store(#[from] rewarm_blockstore::Error),
    #[error(transparent)]
    Debian(#[from] rewarm_debian::Error),
    #[error("{cause}{}", .pinned_in.as_ref().map(|file| pin_advice(file, .tool)).unwrap_or_default())]
    Tool { tool: &'static str, cause: rewarm_conda::Error, pinned_in: Option<String> },
    #[error(transparent)]
    Project(#[from] rewarm_project::Error),
    #[error(transparent)]
    Recipe(#[from] rewarm_project::RecipeError),
    #[error(transparent)]
    Records(#[from] rewarm_records::Error),
    #[error(transparent)]
    Fleet(rewarm_fleet::Error),
    #[error("there is no build log for `{0}`")]
    NoLog(Reference),
    #[error(
        "the name `{name}` belongs to {owner}; choose another name, or remove that; the option --name gives one"
    )]
    NameTaken { name: Name, owner: String },
    #[error("`[machine] disk` is {disk_bytes} bytes, and the base alone needs {base_bytes}")]
    DiskTooSmall { disk_bytes: u64, base_bytes: u64 },
    #[error("{step} failed with status {status}{}", ending(.log_tail))]
    Step { step: String, status: u8, log_tail: String },
    #[error("service `{name}` {problem}{}", ending(.log_tail))]
    Service { name: String, problem: String, log_tail: String },
    #[error("the recipe's commands took longer than `[build] timeout`, {}{}", humantime::format_duration(*.limit), ending(.log_tail))]
    Timeout { limit: Duration, log_tail: String },
    #[error("the new snapshot did not restore, so it was not published: {0}")]
    Trial(Box<Error>),
    #[error("the repository changed while its image was being built; try again")]
    Moved,
    #[error("cannot use {name}: {problem}{}", fix_for(.problem))]
    Base { name: String, problem: String },
    #[error(
        "the build secret {name} is in {place}, so nothing was published; the step that writes it to a file must \
         delete that file again"
    )]
    Leak { name: String, place: &'static str },
    #[error(
        "the recipe names the {0}, which no admin's build of this repository has used; an admin can allow it with a clean build, as `rewarm image build --clean` makes"
    )]
    Unapproved(String),
    #[error(
        "the recipe's `[machine] {key}` is over {limit}, the limit under [quotas]; an admin's build may go past that"
    )]
    TooLarge { key: &'static str, limit: String },
    #[error(
        "conda-forge's OpenSSH needs glibc, which this image lacks; add `sshd`, `ssh-keygen` and `rsync` to the image"
    )]
    NoSshServer,
    #[error("{0}")]
    Setting(String),
    #[error("the disk has {free} free, and builds need `min_free` under [images], {wanted}")]
    NoRoom { free: ByteSize, wanted: ByteSize },
    #[error("`{0}` has no earlier generation to go back to")]
    NothingEarlier(Name),
    #[error("`{0}` has no schedule, unless one in config.toml")]
    NotScheduled(Name),
    #[error(
        "{cause}\n`rewarm image logs {name}` shows the whole log, and `rewarm image build {repository} --keep-failed` keeps \
         the VM."
    )]
    Build { name: Name, repository: String, cause: Box<Error> },
    #[error("the build was cancelled")]
    Cancelled,
    #[error("the daemon that made the build stopped before its end")]
    Interrupted,
    #[error("`{0}` is being built already; wait for that build, or cancel it")]
    Building(Name),
    #[error("no build of `{0}` is under way")]
    NotBuilding(Name),
    #[error("{}", .0.cause)]
    Kept(Box<Kept>),
}

/// A failed build's machine, as it was at the failure. It is in the store while this lives.
pub struct Kept {
    /// The failure.
    pub cause: Error,
    /// The machine.
    pub found: Found,
    /// What keeps it.
    pub pins: Vec<Pin>,
}

impl std::fmt::Debug for Kept {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Kept").field("cause", &self.cause).finish_non_exhaustive()
    }
}

impl From<rewarm_fleet::Error> for Error {
    fn from(error: rewarm_fleet::Error) -> Self {
        match error {
            rewarm_fleet::Error::Records(error) => Self::Records(error),
            other => Self::Fleet(other),
        }
    }
}

impl From<rewarm_types::BadName> for Error {
    fn from(error: rewarm_types::BadName) -> Self {
        Self::Records(error.into())
    }
}

impl Error {
    pub(crate) fn is_of_recipe(&self) -> bool {
        matches!(self, Self::Step { .. } | Self::Service { .. } | Self::Timeout { .. })
    }

    /// Whether the recipe could not even be read.
    pub(crate) fn is_bad_recipe(&self) -> bool {
        matches!(self, Self::Recipe(_) | Self::Project(rewarm_project::Error::Recipe(_)))
    }

    /// A service's output does not pass through the [`Reporter`](crate::Reporter), which redacts the rest.
    pub(crate) fn redacted(self, secrets: &Secrets) -> Self {
        let redact = |text: String| String::from_utf8_lossy(&secrets.redact(text.as_bytes())).into_owned();
        match self {
            Self::Service { name, problem, log_tail } => {
                Self::Service { name, problem: redact(problem), log_tail: redact(log_tail) }
            }
            Self::Trial(error) => Self::Trial(Box::new(error.redacted(secrets))),
            other => other,
        }
    }
}

fn fix_for(output: &str) -> String {
    likely_fix(output).map(|fix| format!("\nThe likely fix: {fix}.")).unwrap_or_default()
}

fn ending(log_tail: &str) -> String {
    let fix = fix_for(log_tail);
    match log_tail.trim_end() {
        "" => ", and printed nothing".to_owned(),
        tail => format!("; its log ends:\n{tail}{fix}"),
    }
}

fn pin_advice(file: &str, tool: &str) -> String {
    format!(
        "\nThat version is pinned in {file}. To use another, write `extends = \"auto\"` and `tools.{tool} = \"VERSION\"` in \
         rewarm.toml."
    )
}
