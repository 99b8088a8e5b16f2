//! Ids, names and the plain values that the API, the records and the crates between them all speak of.
//!
//! It depends on no other crate of ours, so a client builds without the store or the VMM. Most of these values are
//! stored or served as JSON: add fields with defaults, and rename none.
#![forbid(unsafe_code)]

pub mod access;
pub mod automation;
pub mod fleet;
mod host_name;
mod host_pattern;
mod id;
pub mod image;
pub mod model;
mod money;
mod name;
pub mod schema;
pub mod session;
mod source;
mod topic;
pub mod tree;
mod user;
pub mod variables;
pub mod vm;

pub use host_name::HostName;
pub use host_pattern::{HostPattern, HostPatternError};
pub use id::{CommandId, HostId, NotAnId, ProposalId, SessionId, SnapshotId, TokenId, VmId};
pub use money::{BadCurrency, Currency, Money};
pub use name::{BadName, Name, Reference};
pub use source::{Address, BadSource, Source, public_url};
pub use topic::Topic;
pub use user::{BadUser, User};
