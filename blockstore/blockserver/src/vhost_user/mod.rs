//! A vhost-user-blk back end.
//!
//! Front ends are served one after another, since two guests would corrupt a file system that they shared.

mod device;

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex, Weak};

use rewarm_blockstore::Overlay;
use vhost::vhost_user::{Error as ProtocolError, Listener};
use vhost_user_backend::{Error as DaemonError, VhostUserDaemon};
use vm_memory::{GuestMemoryAtomic, GuestMemoryMmap};

use self::device::Device;
use crate::server::{Export, lock};

/// Empty once it is closed.
pub(crate) struct FrontEnds(Mutex<Option<Open>>);

struct Open {
    overlay: Arc<Overlay>,
    current: Weak<Device>,
}

impl FrontEnds {
    pub(crate) fn new(overlay: Arc<Overlay>) -> Self {
        Self(Mutex::new(Some(Open { overlay, current: Weak::new() })))
    }
}

impl Export for FrontEnds {
    fn accept(&self, listener: &UnixListener) -> io::Result<()> {
        let mut listener = Listener::from(listener.try_clone()?);
        // Each front end gets a new device, so nothing of the last one's memory or queues is left.
        let device = {
            let Some(open) = &mut *lock(&self.0) else { return Ok(()) };
            let device = Arc::new(Device::new(Arc::clone(&open.overlay))?);
            open.current = Arc::downgrade(&device);
            device
        };
        let result = serve(&device, &mut listener);
        // Otherwise `close` could miss a device that is being dropped and still holds the overlay.
        device.close();
        result.map_err(|error| io::Error::other(error.to_string()))
    }

    fn close(&self) {
        let open = lock(&self.0).take();
        if let Some(device) = open.and_then(|open| open.current.upgrade()) {
            device.close();
        }
    }

    fn is_closed(&self) -> bool {
        lock(&self.0).is_none()
    }
}

fn serve(device: &Arc<Device>, listener: &mut Listener) -> Result<(), DaemonError> {
    let memory = GuestMemoryAtomic::new(GuestMemoryMmap::new());
    let mut daemon = VhostUserDaemon::new("vhost-user".into(), Arc::clone(device), memory)?;
    daemon.start(listener)?;
    if let Some(connection) = daemon.shutdown_handle() {
        device.attach(connection);
    }
    match daemon.wait() {
        Ok(()) | Err(DaemonError::HandleRequest(ProtocolError::Disconnected)) => {}
        Err(error) => tracing::warn!(%error, "dropped a vhost-user front end"),
    }
    // Dropping the daemon waits for its workers, which a busy guest would keep going.
    device.close();
    Ok(())
}
