//! What the hosts of a fleet share: rows in PostgreSQL, and blocks in a bucket. A single host is a fleet of one.
//!
//! The crates above call a [`Fleet`] in the same way on both. On a single host every [`Claim`] is granted at once, and
//! nothing is uploaded. There is no protocol between hosts for any of it: the database says who has each claim and which
//! objects are needed, and every write that needs a claim checks it in its own transaction.
#![forbid(unsafe_code)]

mod bucket;
mod catalog;
mod claims;
mod collection;
mod error;
mod heartbeat;
mod identity;
mod membership;
mod writing;

use std::sync::Arc;

use rewarm_blockstore::Store;
use rewarm_records::Records;
use rewarm_types::HostId;
use tokio::runtime::Handle;

pub use self::bucket::{Fetch, Payload};
pub use self::catalog::{Catalog, NameLock};
pub use self::claims::{Claim, Holder};
pub use self::error::{Error, Result};
pub use self::identity::Standing;
pub use self::membership::{Entry, Membership};

/// This host's view of its fleet. It needs a runtime with threads of its own.
pub struct Fleet {
    records: Arc<Records>,
    store: Arc<Store>,
    membership: Option<Arc<Membership>>,
    runtime: Handle,
}

impl Fleet {
    /// A single host.
    pub fn of_one(records: Arc<Records>, store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self { records, store, membership: None, runtime: Handle::current() })
    }

    /// A host among others.
    pub fn of_many(membership: Arc<Membership>) -> Arc<Self> {
        Arc::new(Self {
            records: Arc::clone(&membership.records),
            store: Arc::clone(&membership.store),
            membership: Some(membership),
            runtime: Handle::current(),
        })
    }

    /// The database.
    pub fn records(&self) -> &Arc<Records> {
        &self.records
    }

    /// This host's store.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// What only a host among others has: its heartbeat, its peers and the bucket.
    pub fn membership(&self) -> Option<&Arc<Membership>> {
        self.membership.as_ref()
    }

    /// This host's id. A single host has none.
    pub fn host(&self) -> Option<HostId> {
        self.membership.as_ref().map(|membership| membership.host)
    }

    /// Waits for `work`, on a thread that may block.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }
}
