//! What can go wrong with a name.

use std::io;
use std::path::{Path, PathBuf};

use rewarm_machine::SnapshotId;

use crate::{Name, Reference, versioned};

/// The result of an operation on the catalog.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on the catalog failed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error(
        "`{0}` is not a name, which is up to 64 letters, digits, `.`, `_` and `-` and starts with a letter or \
         a digit; `@N` adds an image's generation"
    )]
    BadName(String),
    #[error("there is no image `{0}`")]
    UnknownImage(Reference),
    #[error("there is no disk `{0}`")]
    UnknownDisk(Reference),
    #[error("there is no snapshot `{0}`")]
    UnknownSnapshot(SnapshotId),
    #[error("`{0}` is a disk, not an image")]
    NotAnImage(Name),
    #[error("`{0}` is an image, not a disk")]
    NotADisk(Name),
    #[error("{}: {cause}{}", .path.display(), way_back(.path, .cause))]
    Record { path: PathBuf, cause: versioned::Error },
    #[error("{}: {cause}", .path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Store(#[from] rewarm_blockstore::Error),
    #[error(transparent)]
    Fleet(#[from] rewarm_fleet::Error),
}

/// How to get past a damaged record.
fn way_back(path: &Path, cause: &versioned::Error) -> String {
    let name = path.file_stem().unwrap_or_default().display();
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let removal = match &*folder {
        _ if matches!(cause, versioned::Error::Newer(_)) => return String::new(),
        "names" => format!("remove it with `rewarm image rm {name}` or `rewarm disk rm {name}`"),
        "snapshots" => format!("remove it with `rewarm snapshot rm {name}`"),
        "upkeep" => "delete it, which forgets the image's schedule".to_owned(),
        "" => return String::new(),
        vm => format!("remove the VM with `rewarm vm rm {vm}`"),
    };
    format!("; put back a copy of the file, or {removal}")
}
