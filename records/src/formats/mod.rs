//! The records that are stored as versioned JSON. `docs/formats.md` describes their fields.

mod name;
mod snapshot;
mod upkeep;
pub mod versioned;
mod vm;

pub use self::name::{Approved, BaseDefaults, Disk, Generation, Image, Plan, Record};
pub use self::snapshot::{Lineage, SnapshotRecord};
pub use self::upkeep::{Schedule, Stage, Updated, Upkeep};
pub use self::vm::VmRecord;

/// The version of each of these records.
pub(crate) const VERSION: u32 = 1;
