//! The one home of every record: names, snapshots, leased VMs, sessions, memories, tokens and the rest.
//!
//! [`Records`] is a single host's SQLite or a fleet's PostgreSQL, and the same queries run on both. No other crate has
//! any SQL. Each write that others wait for is announced as a [`Change`].
#![forbid(unsafe_code)]

mod changes;
mod database;
mod error;
mod fleet;
mod formats;
mod sql;
mod tables;
mod upgrade;

pub use rewarm_types::Topic;

pub use self::changes::{Change, Changes};
pub use self::database::{Copied, DatabaseFiles, Records, Transaction, parse_url, rename_durably};
pub use self::error::{Error, RecordId, Result};
pub use self::fleet::{Beat, ClaimRow, Fence, Heartbeat, KeyRow, Listener, Peer, Report, Unit, chart_key};
pub use self::formats::{
    Approved, BaseDefaults, Disk, Generation, Image, Lineage, Plan, Record, Schedule, SnapshotRecord, Stage,
    Updated, Upkeep, VmRecord, versioned,
};
pub use self::sql::{Listing, Order, Position, unix_ms};
pub use self::tables::{
    AuditFilter, Booking, BuildState, CacheEntry, CredentialId, CredentialRow, DayCounts, DaySpending,
    DeliveryFilter, DroppedWebhook, Inheritance, Lease, ListedSession, NameChange, NewRun, Owned, OwnedKind,
    Ownership, QueuedRun, Revised, RunCause, RunFilter, SandboxRow, SandboxSnapshot, SavedVm, SecretRow,
    SessionFilter, SessionRow, SessionSpending, SessionTime, SnapshotFilter, SnapshotRow, Summary,
    TemplateBuild, Terms, Thread, VmRow,
};
