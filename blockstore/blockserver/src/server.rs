//! An export on a listening socket, from its start to its stop.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io, thread};

use rewarm_blockstore::Overlay;

use crate::{Error, Result, nbd};

/// The pause after a failure to accept, which lasts as long as the process is out of descriptors.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// How clients talk to a [`Server`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The Network Block Device protocol, for several connections at once.
    Nbd,
    /// vhost-user-blk, for one front end at a time. It shows whole sectors of 512 bytes, so a shorter tail
    /// is hidden and stays as it is.
    #[cfg(feature = "vhost-user")]
    VhostUser,
}

/// A protocol's clients, and their hold on the overlay.
pub(crate) trait Export: Send + Sync {
    /// Waits for a client and has it served. Only one thread calls this.
    fn accept(&self, listener: &UnixListener) -> io::Result<()>;

    /// Disconnects all clients, waits for the requests that have begun, and lets go of the overlay.
    fn close(&self);

    fn is_closed(&self) -> bool;
}

/// A running export. Dropping it stops it.
pub struct Server {
    export: Arc<dyn Export>,
    /// The listener, as the type that has `shutdown`.
    listener: UnixStream,
}

impl Server {
    /// Serves in background threads on a listener that the caller bound, with flushes honoured. Clients may
    /// come and go any number of times.
    pub fn start(protocol: Protocol, listener: UnixListener, overlay: Arc<Overlay>) -> Result<Server> {
        let export: Arc<dyn Export> = match protocol {
            Protocol::Nbd => Arc::new(nbd::Clients::new(overlay)),
            #[cfg(feature = "vhost-user")]
            Protocol::VhostUser => Arc::new(crate::vhost_user::FrontEnds::new(overlay)),
        };
        Self::spawn(export, listener).map_err(|cause| Error::Start { cause })
    }

    fn spawn(export: Arc<dyn Export>, listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(false)?;
        let server =
            Self { export: Arc::clone(&export), listener: OwnedFd::from(listener.try_clone()?).into() };
        thread::Builder::new().name("accept".into()).spawn(move || {
            while !export.is_closed() {
                if let Err(error) = export.accept(&listener)
                    && !export.is_closed()
                {
                    tracing::warn!(%error, "cannot accept a client");
                    thread::sleep(RETRY_DELAY);
                }
            }
        })?;
        Ok(server)
    }

    /// Disconnects every client, promptly even if one is stuck or silent, and returns once no request can
    /// touch the overlay any more. The server then holds no reference to it. Stopping does not flush.
    pub fn stop(self) {}
}

impl Drop for Server {
    fn drop(&mut self) {
        self.export.close();
        // This fails the `accept` that is waiting, and refuses later clients.
        let _ = self.listener.shutdown(Shutdown::Both);
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Server").field("listener", &self.listener).finish_non_exhaustive()
    }
}

/// Locks a mutex whose contents stay valid when a holder panics, as all in this crate do.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
