//! What can go wrong, each with its object and its cause.

use std::io;
use std::path::PathBuf;

use rewarm_blockstore::ManifestId;

/// The result of an import, a diff or an apply.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure or a refusal. The message is complete. `file` is a path, or "the input" for a stream.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    #[error(transparent)]
    Store(rewarm_blockstore::Error),

    /// The base is another than the diff needs, or is missing. A .bdiff knows only its base's length.
    #[error("{file} needs {}, but {}", needed_base(*needed, *needed_len), given_base(*needed, *given))]
    WrongBase { file: String, needed: Option<ManifestId>, needed_len: u64, given: Option<(ManifestId, u64)> },

    #[error("{file} should make manifest {expected}, but its contents make {made}")]
    WrongResult { file: String, expected: ManifestId, made: ManifestId },

    #[error("cannot read {file}: {cause}")]
    Read { file: String, cause: io::Error },

    #[error("cannot write the diff: {cause}")]
    Write { cause: io::Error },

    #[error("{file} is neither a regular file nor a block device")]
    NotAFile { file: String },

    #[error("{file} is not {expected}")]
    WrongFormat { file: String, expected: &'static str },

    #[error("{file} is {format}: {advice}, or pass `--format raw` to store its bytes as they are")]
    ForeignFormat { file: String, format: &'static str, advice: String },

    #[error(
        "{file} was written by a newer rewarm: its format is version {found}, and this build reads up to \
         version {supported}"
    )]
    NewerVersion { file: String, found: u32, supported: u32 },

    #[error("{file} cannot be imported: {cause}")]
    Unsupported { file: String, cause: String },

    #[error("{file} is damaged at byte {offset}: {cause}")]
    Damaged { file: String, offset: u64, cause: &'static str },

    #[error("{file} is truncated: it ends at byte {len}, before the end of {part}")]
    Truncated { file: String, len: u64, part: &'static str },

    #[error("{file} describes a disk of {len} bytes, which is larger than the limit of 16 TiB")]
    TooLarge { file: String, len: u64 },

    #[error("a diff of {count} ranges is over the limit of {limit}")]
    TooManyRanges { count: u64, limit: u64 },

    #[error(
        "{file} has the backing file {backing:?}, which {cause}: pass `--allow-backing-outside` if you \
         trust the image to read it"
    )]
    BackingOutside { file: String, backing: PathBuf, cause: &'static str },

    #[error("{file} has the backing file {backing:?}, which {cause}")]
    BadBacking { file: String, backing: PathBuf, cause: String },
}

/// A failure of ours that came back through an ingest is ours again.
impl From<rewarm_blockstore::Error> for Error {
    fn from(error: rewarm_blockstore::Error) -> Self {
        match error {
            rewarm_blockstore::Error::Input { cause } => cause
                .downcast()
                .unwrap_or_else(|cause| Self::Store(rewarm_blockstore::Error::Input { cause })),
            error => Self::Store(error),
        }
    }
}

fn needed_base(needed: Option<ManifestId>, len: u64) -> String {
    match needed {
        Some(id) => format!("the base {id} of {len} bytes"),
        None => format!("a base of {len} bytes"),
    }
}

fn given_base(needed: Option<ManifestId>, given: Option<(ManifestId, u64)>) -> String {
    match (needed, given) {
        (_, Some((id, len))) => format!("the given base is {id} of {len} bytes"),
        (Some(_), None) => "that is not in the store".to_owned(),
        (None, None) => "none was given".to_owned(),
    }
}
