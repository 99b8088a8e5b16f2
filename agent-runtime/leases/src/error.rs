//! What can go wrong with a lease.

use std::time::Duration;

use rewarm_types::{SnapshotId, VmId};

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
    Unknown(VmId),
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
    #[error("this host is full: its `max_vms` is {max_vms}, and no room came free in {}", humantime::format_duration(*.waited))]
    Full {
        /// The limit.
        max_vms: usize,
        /// How long the request was queued.
        waited: Duration,
    },
    /// The VM's process is there, and has not answered since the daemon started.
    #[error("the process of {0} does not answer; it is attached again once it does")]
    Silent(VmId),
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
        Self::Image(error.into())
    }
}

impl Error {
    /// Whether this host refused a snapshot.
    pub fn is_refusal(&self) -> bool {
        use rewarm_images::Error::Machine;
        matches!(self, Self::Image(Machine(rewarm_machine::Error::Incompatible(_))))
    }

    /// Explains that the paused VM `id` cannot go on, if this host has refused its memory.
    pub(crate) fn stranding(self, id: VmId) -> Self {
        use rewarm_images::Error::Machine;
        match self {
            Self::Image(Machine(rewarm_machine::Error::Incompatible(reason))) => Self::Stranded(id, reason),
            other => other,
        }
    }

    /// The error of the records behind it, if any.
    pub fn of_records(&self) -> Option<&rewarm_records::Error> {
        if let Self::Image(rewarm_images::Error::Records(error)) = self { Some(error) } else { None }
    }

    /// Whether another host has the work.
    pub fn is_elsewhere(&self) -> bool {
        matches!(self, Self::Image(rewarm_images::Error::Fleet(rewarm_fleet::Error::Elsewhere { .. })))
    }

    /// Whether the record of a VM or a snapshot is damaged.
    pub fn is_damaged_record(&self) -> bool {
        self.of_records().is_some_and(rewarm_records::Error::is_damaged_record)
    }

    /// Whether the database could not be reached, so that the same may work later.
    pub fn is_outage(&self) -> bool {
        self.of_records().is_some_and(rewarm_records::Error::is_outage)
    }
}
