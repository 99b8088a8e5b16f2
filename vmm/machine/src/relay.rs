//! What a VM process cannot do for its disk: fetching, since it has no network, and writing to the decoded cache.

use std::io;
use std::sync::Arc;

use rewarm_blockstore::Store;
use tokio::net::UnixDatagram;
use tokio::task::AbortHandle;

use crate::blocking;

/// Answers one request at a time, until it is dropped.
pub(crate) struct Relay(AbortHandle);

impl Relay {
    pub(crate) fn start(store: &Store, socket: std::os::unix::net::UnixDatagram) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let socket = UnixDatagram::from_std(socket)?;
        let answer = Arc::new(store.relay());
        let task = tokio::spawn(async move {
            let mut request = [0; 64];
            while let Ok(length) = socket.recv(&mut request).await {
                let answer = Arc::clone(&answer);
                let answer = blocking(move || answer(&request[..length])).await;
                if !answer.is_empty() {
                    _ = socket.send(&answer).await;
                }
            }
        });
        Ok(Self(task.abort_handle()))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.0.abort();
    }
}
