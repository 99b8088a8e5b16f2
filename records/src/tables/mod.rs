//! The queries of the tables that a single host and a fleet both have, a file for each subject.

mod audit;
mod build_logs;
mod deliveries;
mod events;
mod idempotency;
mod logins;
mod memories;
mod names;
mod owners;
mod runs;
mod sandboxes;
mod secrets;
mod sessions;
mod snapshots;
mod templates;
mod threads;
mod tokens;
mod vms;

pub use self::events::Summary;
pub use self::names::{NameChange, Revised};
pub use self::owners::{Owned, OwnedKind, Ownership};
pub use self::runs::{NewRun, QueuedRun, RunCause};
pub use self::sandboxes::{Inheritance, SandboxRow, SandboxSnapshot, SnapshotFilter};
pub use self::secrets::SecretRow;
pub use self::sessions::{ListedSession, SessionRow};
pub use self::snapshots::SnapshotRow;
pub use self::templates::{BuildState, CacheEntry, TemplateBuild};
pub use self::threads::Thread;
pub use self::vms::{Lease, SavedVm, Terms, VmRow};
