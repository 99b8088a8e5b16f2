//! The records in a data directory, one file each. Disks and images share the names under `names/`. Snapshots
//! and leases go by their ids.
#![forbid(unsafe_code)]

mod catalog;
mod error;
mod name;
mod record;
pub mod schema;
mod shared;
mod snapshot;
mod upkeep;
pub mod versioned;
mod vm;

pub use catalog::{Catalog, NameLock};
pub use error::{Error, Result};
pub use name::{Name, Reference};
pub use record::{Approved, BaseDefaults, Disk, Generation, Image, Plan, Record};
pub use snapshot::{Lineage, SnapshotRecord};
pub use upkeep::{Attempt, Outcome, Schedule, Stage, Upkeep};
pub use vm::VmRecord;
