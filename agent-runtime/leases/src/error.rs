//! What can go wrong with a lease.

use std::path::PathBuf;
use std::time::Duration;

use rewarm_machine::{SnapshotId, VmId};

/// The result of an operation on a lease.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a lease failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Building or restoring failed.
    #[error(transparent)]
    Image(#[from] rewarm_images::Error),
    /// No VM has this id.
    #[error("there is no VM `{0}`")]
    Unknown(String),
    /// The VM's guest has ended, or its host was restarted. Its files are kept until it is removed.
    #[error("{0} has stopped; `rewarm vm resume {0}` boots it from its disk")]
    Stopped(VmId),
    /// The VM was running on a host of the fleet that has gone silent.
    #[error(
        "the host of {0} is lost; `rewarm vm resume {0}` goes on from its last upload, and ends it there"
    )]
    Lost(VmId),
    /// A paused VM cannot go on here.
    #[error("{0} cannot be resumed here: {1}; `rewarm vm resume {0}` boots it from its disk")]
    Stranded(VmId, String),
    /// The VM belongs to one `run`.
    #[error("{0} is not leased: it ends with its command")]
    NotLeased(VmId),
    /// A VM keeps its image's recipe and network policy, so it takes no snapshot of another.
    #[error("{0} descends from another image than {1}; `rewarm vm start {0}` makes a new VM of it")]
    OtherImage(SnapshotId, VmId),
    /// The lease would end too far in the future.
    #[error("a lease lasts at most {} days", crate::MAX_TTL.as_secs() / 86_400)]
    TtlTooLong,
    /// Too many forks, or none.
    #[error("one fork call makes from 1 to {} VMs", crate::MAX_FORKS)]
    ForkCount,
    /// No place came free in time.
    #[error("this host is full: it runs at most {max_vms} VMs, and no room came free in {}", humantime::format_duration(*.waited))]
    Full {
        /// The limit.
        max_vms: usize,
        /// How long the request was queued.
        waited: Duration,
    },
    /// The database failed.
    #[error("{}: {}", blame(.0), .0)]
    Database(sqlx::Error),
    /// SQLite cannot read its file.
    #[error(
        "the database, state/rewarm.sqlite in the data directory, is damaged: {0}. Run `rewarm shutdown`, and put back a copy of it. To go on without its sessions, tokens and secrets, move state/rewarm.sqlite* away; images, snapshots and VMs are not in it"
    )]
    DamagedDatabase(String),
    /// The VM's process is there, and has not answered since the daemon started.
    #[error("the process of {0} does not answer; it is attached again once it does")]
    Silent(VmId),
    /// The database has migrations that this version lacks.
    #[error("a newer rewarm wrote {}; upgrade this one", .0.display())]
    NewerDatabase(PathBuf),
}

fn blame(error: &sqlx::Error) -> &'static str {
    match error {
        sqlx::Error::PoolTimedOut => "the database, which in a fleet is PostgreSQL",
        _ if rewarm_fleet::is_outage(error) => "PostgreSQL does not answer",
        _ => "the database",
    }
}

// SQLite's primary result codes.
const SQLITE_CORRUPT: u32 = 11;
const SQLITE_FULL: u32 = 13;
const SQLITE_NOTADB: u32 = 26;

/// PostgreSQL's codes have five characters, and SQLite's at most four. The low byte of those is the primary code.
fn sqlite_code(error: &sqlx::Error) -> Option<u32> {
    let code = error.as_database_error()?.code().filter(|code| code.len() < 5)?;
    Some(code.parse::<u32>().ok()? & 0xff)
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match (sqlite_code(&error), error.as_database_error()) {
            (Some(SQLITE_CORRUPT | SQLITE_NOTADB), Some(said)) => {
                Self::DamagedDatabase(said.message().to_owned())
            }
            _ => Self::Database(error),
        }
    }
}

impl From<rewarm_records::Error> for Error {
    fn from(error: rewarm_records::Error) -> Self {
        Self::Image(error.into())
    }
}

impl From<rewarm_machine::Error> for Error {
    fn from(error: rewarm_machine::Error) -> Self {
        Self::Image(error.into())
    }
}

impl From<rewarm_fleet::Error> for Error {
    fn from(error: rewarm_fleet::Error) -> Self {
        rewarm_machine::Error::from(error).into()
    }
}

impl Error {
    /// Whether this host refused a snapshot.
    pub fn is_refusal(&self) -> bool {
        use rewarm_images::Error::Machine;
        matches!(self, Self::Image(Machine(rewarm_machine::Error::Incompatible(_))))
    }

    /// For the restore of the paused VM `id`'s own memory, whose refusal strands it.
    pub(crate) fn stranding(self, id: VmId) -> Self {
        use rewarm_images::Error::Machine;
        match self {
            Self::Image(Machine(rewarm_machine::Error::Incompatible(reason))) => Self::Stranded(id, reason),
            other => other,
        }
    }

    /// What a fleet had to do with it, if anything.
    pub fn of_fleet(&self) -> Option<&rewarm_fleet::Error> {
        use rewarm_images::Error::{Catalog, Machine};
        match self {
            Self::Image(
                Machine(rewarm_machine::Error::Fleet(error)) | Catalog(rewarm_records::Error::Fleet(error)),
            ) => Some(error),
            _ => None,
        }
    }

    /// Whether the record of a VM or a snapshot is damaged.
    pub fn is_damaged_record(&self) -> bool {
        use rewarm_records::Error::Record;
        use rewarm_records::versioned::Error::Damaged;
        matches!(self, Self::Image(rewarm_images::Error::Catalog(Record { cause: Damaged(_), .. })))
    }

    /// Whether SQLite had no room.
    pub fn is_database_full(&self) -> bool {
        matches!(self, Self::Database(error) if sqlite_code(error) == Some(SQLITE_FULL))
    }

    /// Whether the database could not be reached, so that the same may work later.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Database(error) if rewarm_fleet::is_outage(error))
            || self.of_fleet().is_some_and(rewarm_fleet::Error::is_outage)
    }
}
