//! Reading a lazy disk without credentials, by asking the process that has the store open.
//!
//! A request is a datagram with a frame's place. Its answer repeats that, followed by the frame as it is stored,
//! or by nothing if it cannot be had.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixDatagram;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::sys::socket::{MsgFlags, send};

use crate::pack::FrameRef;
use crate::sync::lock;

/// The other side may be restarted, and lose a request.
const RESEND_INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Relay(Mutex<UnixDatagram>);

impl Relay {
    pub(crate) fn new(socket: UnixDatagram) -> Self {
        Self(Mutex::new(socket))
    }

    /// The frame as it is stored, not yet checked.
    pub(crate) fn fetch(&self, at: FrameRef) -> io::Result<Vec<u8>> {
        let (socket, request, deadline) = (lock(&self.0), at.encode(), Instant::now() + PATIENCE);
        let mut answer = vec![0; request.len() + at.len as usize];
        socket.set_read_timeout(Some(RESEND_INTERVAL))?;
        while Instant::now() < deadline {
            // A full queue holds this request already, or one that is being answered.
            _ = send(std::os::fd::AsRawFd::as_raw_fd(&*socket), &request, MsgFlags::MSG_DONTWAIT);
            loop {
                match socket.recv(&mut answer) {
                    Ok(length) => match answer[..length].strip_prefix(&request) {
                        Some([]) => return Err(io::Error::other("the daemon's log says why it failed")),
                        Some(stored) => return Ok(stored.to_vec()),
                        None => {}
                    },
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                        break;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Err(io::Error::new(ErrorKind::TimedOut, "no daemon answers"))
    }
}
