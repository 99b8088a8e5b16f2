//! One VM's share of the runtime's blocking threads.

use std::io;
use std::sync::Arc;

use tokio::sync::Semaphore;

const MAX_THREADS: usize = 8;

#[derive(Clone)]
pub(crate) struct Threads(Arc<Semaphore>);

impl Threads {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_THREADS)))
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        // The thread holds it, since the work goes on when a guest resets the connection that waits for it.
        let permit = Arc::clone(&self.0).acquire_owned().await.map_err(io::Error::other)?;
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        })
        .await?
    }
}
