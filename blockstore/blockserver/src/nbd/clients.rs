//! The connections of an NBD export. Each has a thread, so none waits for another's flush.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use rewarm_blockstore::{Flushes, Overlay};

use crate::server::{Export, lock};

const MAX_CONNECTIONS: usize = 64;

/// Empty once it is closed.
pub(crate) struct Clients(Mutex<Option<Open>>);

struct Open {
    overlay: Arc<Overlay>,
    clients: Vec<Client>,
}

struct Client {
    /// The thread owns the socket, so that the client sees it close when the thread ends.
    stream: Weak<UnixStream>,
    thread: JoinHandle<()>,
}

impl Clients {
    pub(crate) fn new(overlay: Arc<Overlay>) -> Self {
        Self(Mutex::new(Some(Open { overlay, clients: Vec::new() })))
    }
}

impl Export for Clients {
    fn accept(&self, listener: &UnixListener) -> io::Result<()> {
        let stream = Arc::new(listener.accept()?.0);
        let mut open = lock(&self.0);
        let Some(Open { overlay, clients }) = &mut *open else { return Ok(()) };
        clients.retain(|client| client.stream.strong_count() > 0);
        if clients.len() == MAX_CONNECTIONS {
            tracing::warn!("refused an NBD client: the limit is {MAX_CONNECTIONS} connections");
            return Ok(());
        }
        let (overlay, handle) = (Arc::clone(overlay), Arc::downgrade(&stream));
        let thread = thread::Builder::new().name("nbd".into()).spawn(move || {
            if let Err(error) = super::converse(&mut &*stream, &mut &*stream, &overlay, Flushes::Honour) {
                tracing::warn!(%error, "dropped an NBD client");
            }
            // In this order, a client whose socket is gone need not be waited for.
            drop(overlay);
            drop(stream);
        })?;
        clients.push(Client { stream: handle, thread });
        Ok(())
    }

    fn close(&self) {
        let Some(Open { clients, .. }) = lock(&self.0).take() else { return };
        for stream in clients.iter().filter_map(|client| client.stream.upgrade()) {
            let _ = stream.shutdown(Shutdown::Both);
        }
        for client in clients {
            let _ = client.thread.join();
        }
    }

    fn is_closed(&self) -> bool {
        lock(&self.0).is_none()
    }
}
