//! What can go wrong with an image.

use std::path::PathBuf;
use std::time::Duration;

use crate::{ImageName, ImageRef};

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
    #[error(
        "`{0}` is not an image's name, which is up to 64 letters, digits, `.`, `_` and `-`, with `@N` for a generation"
    )]
    BadName(String),
    #[error("there is no image `{0}`")]
    Unknown(ImageRef),
    #[error("there is no build log for `{0}`")]
    NoLog(ImageRef),
    #[error("the name `{name}` belongs to {owner}; choose another with --name, or remove that image")]
    NameTaken { name: ImageName, owner: String },
    #[error("{}: {cause}", .path.display())]
    Record { path: PathBuf, cause: serde_json::Error },
    #[error("{} has format {found}, from a newer rewarm; upgrade to read it", .path.display())]
    NewerRecord { path: PathBuf, found: u32 },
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
