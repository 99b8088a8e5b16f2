//! What can go wrong with a record, or with the database.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use rewarm_types::{Name, Reference, SnapshotId, VmId};

use crate::{Unit, versioned};

/// The result of an operation on the records.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on the records failed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error(transparent)]
    BadName(#[from] rewarm_types::BadName),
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
    #[error("{id}: {cause}{}", id.way_out(cause))]
    Record { id: RecordId, cause: versioned::Error },
    #[error("the memory {} has been changed meanwhile, so nothing was done", .0.display())]
    MemoryChanged(PathBuf),
    #[error("a row in the database cannot be read: {0}")]
    Row(String),
    #[error("{0} has moved to another host")]
    Moved(Unit),
    #[error("{}: {}", blame(.0), .0)]
    Database(sqlx::Error),
    #[error("PostgreSQL at {place} does not answer: {cause}")]
    Outage { place: String, cause: String },
    #[error(
        "the database, state/rewarm.sqlite in the data directory, is damaged: {0}. `rewarm restore` puts back the \
         copy that the daemon keeps, and `rewarm restore FOLDER` a backup"
    )]
    DamagedDatabase(String),
    #[error("a newer rewarm wrote the database; upgrade this one")]
    NewerDatabase,
    #[error(
        "the fleet's tables need an upgrade, and a daemon of an earlier version still runs on {0}; stop every one, \
         and then start this version"
    )]
    EarlierHosts(String),
    #[error("`database_url` is postgres://USER@HOST[:PORT]/DATABASE")]
    BadUrl,
    #[error("{}: {cause}", .path.display())]
    File { path: PathBuf, cause: io::Error },
}

/// Which versioned record an error is about.
#[derive(Clone, Debug)]
pub enum RecordId {
    /// That of a disk or an image.
    Name(Name),
    /// An image's schedule, and what its builds remember.
    Upkeep(Name),
    /// A snapshot's.
    Snapshot(SnapshotId),
    /// A leased VM's.
    Vm(VmId),
}

impl fmt::Display for RecordId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(formatter, "`{name}`"),
            Self::Upkeep(name) => write!(formatter, "the schedule of `{name}`"),
            Self::Snapshot(id) => id.fmt(formatter),
            Self::Vm(id) => id.fmt(formatter),
        }
    }
}

impl RecordId {
    /// Names this record in the error of one that cannot be read.
    pub fn unreadable(self) -> impl FnOnce(versioned::Error) -> Error {
        |cause| Error::Record { id: self, cause }
    }

    /// Tells the user how to get past a damaged record.
    fn way_out(&self, cause: &versioned::Error) -> String {
        match self {
            _ if matches!(cause, versioned::Error::Newer(_)) => String::new(),
            Self::Name(name) => {
                format!("; remove it with `rewarm image rm {name}` or `rewarm disk rm {name}`")
            }
            Self::Upkeep(name) => format!("; remove it with the image, by `rewarm image rm {name}`"),
            Self::Snapshot(id) => format!("; remove it with `rewarm snapshot rm {id}`"),
            Self::Vm(id) => format!("; remove the VM with `rewarm vm rm {id}`"),
        }
    }
}

fn blame(error: &sqlx::Error) -> &'static str {
    match error {
        sqlx::Error::PoolTimedOut => "the database, which in a fleet is PostgreSQL",
        _ if is_outage(error) => "PostgreSQL does not answer",
        _ => "the database",
    }
}

pub(crate) fn is_outage(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut => true,
        // A lost connection, too many, a shutdown, a transaction that was left idle, or a server that is now a standby.
        sqlx::Error::Database(error) => error.code().is_some_and(|code| {
            code.len() == 5
                && ["08", "53300", "57P", "25P03", "25006"].iter().any(|start| code.starts_with(start))
        }),
        _ => false,
    }
}

const SQLITE_CORRUPT: u32 = 11;
const SQLITE_FULL: u32 = 13;
const SQLITE_NOTADB: u32 = 26;
/// The index of the write-ahead log could not be made, as happens on a full disk.
const SQLITE_IOERR_SHMSIZE: u32 = 4874;
const POSTGRES_DEADLOCK: &str = "40P01";

/// PostgreSQL's codes have five characters, and SQLite's at most four. The low byte of those is the primary code.
fn sqlite_code(error: &sqlx::Error) -> Option<u32> {
    error.as_database_error()?.code().filter(|code| code.len() < 5)?.parse().ok()
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match (sqlite_code(&error).map(|code| code & 0xff), error.as_database_error()) {
            (Some(SQLITE_CORRUPT | SQLITE_NOTADB), Some(said)) => {
                Self::DamagedDatabase(said.message().to_owned())
            }
            _ => Self::Database(error),
        }
    }
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.to_owned(), cause }
    }

    /// Whether a versioned record is damaged. One from a newer rewarm is not.
    pub fn is_damaged_record(&self) -> bool {
        matches!(self, Self::Record { cause: versioned::Error::Damaged(_), .. })
    }

    /// Whether SQLite had no room.
    pub fn is_full(&self) -> bool {
        match self {
            Self::Database(error) => matches!(sqlite_code(error), Some(SQLITE_FULL | SQLITE_IOERR_SHMSIZE)),
            Self::File { cause, .. } => cause.kind() == io::ErrorKind::StorageFull,
            _ => false,
        }
    }

    /// Whether the database could not be reached, so that the same may work later.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Outage { .. }) || matches!(self, Self::Database(error) if is_outage(error))
    }

    /// Whether this write lost a race with a collection of the bucket, or the other way round. Trying again settles it.
    pub fn is_race(&self) -> bool {
        matches!(self, Self::Database(sqlx::Error::Database(error))
            if error.is_foreign_key_violation() || error.code().as_deref() == Some(POSTGRES_DEADLOCK))
    }
}
