//! What the hosts of a fleet share: rows in PostgreSQL, and blocks in a bucket.
//!
//! There is no protocol between hosts for any of it. The database says who has each [`Claim`] and which objects are
//! needed, and every write that needs a claim checks it in its own transaction.
#![forbid(unsafe_code)]

mod charts;
mod claims;
mod collection;
mod error;
mod hosts;
mod link;
mod member;
mod records;
mod turns;
mod vms;

pub use charts::{Cargo, Fetch};
pub use claims::{Claim, Holder};
pub use collection::BucketSweep;
pub use error::{Error, Result, is_outage};
pub use hosts::{Duty, Peer, Report};
pub use link::{Link, migrator};
pub use member::{Entry, Fleet, Standing};
pub use records::Change;
pub use turns::Turns;
pub use vms::{SavedVm, VmRow};

/// Runs blocking work off the async threads. A panic in it becomes the caller's.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Runs `work` as a task of its own, so that a client that goes away cannot leave it half done.
pub async fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The pool binds no arrays, so a statement takes this apart with `string_to_array`.
fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}
