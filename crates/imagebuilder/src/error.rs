//! What can go wrong with an image.

use std::time::Duration;

use crate::{Name, Reference};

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
    #[error(transparent)]
    Project(#[from] rewarm_project::Error),
    #[error(transparent)]
    Recipe(#[from] rewarm_project::RecipeError),
    #[error(transparent)]
    Catalog(#[from] rewarm_catalog::Error),
    #[error("there is no build log for `{0}`")]
    NoLog(Reference),
    #[error("the name `{name}` belongs to {owner}; choose another with --name, or remove that")]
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
}

fn ending(log_tail: &str) -> String {
    match log_tail.trim_end() {
        "" => ", and printed nothing".to_owned(),
        tail => format!("; its log ends:\n{tail}"),
    }
}
