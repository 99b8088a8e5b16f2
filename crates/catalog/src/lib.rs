//! The names in a data directory. Disks and images share them, and each is one file under `names/`.
#![forbid(unsafe_code)]

mod catalog;
mod error;
mod name;
mod record;
pub mod versioned;

pub use catalog::{Catalog, NameLock};
pub use error::{Error, Result};
pub use name::{Name, Reference};
pub use record::{Disk, Generation, Image, Plan, Record};
