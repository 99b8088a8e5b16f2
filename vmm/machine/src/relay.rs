//! Fetching the data of a lazy disk for a VM process, which has neither credentials nor a network.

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
                _ = socket.send(&blocking(move || answer(&request[..length])).await).await;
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
