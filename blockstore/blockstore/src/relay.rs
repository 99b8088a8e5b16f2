//! Reading a lazy disk without credentials, by asking the process that has the store open.
//!
//! A request is a datagram with a frame's place. Its answer repeats that, followed by the frame as it is stored,
//! or by nothing if it cannot be had. A place followed by [`MISSED`] says that the decoded cache lacked that frame,
//! and has no answer.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::sys::socket::{MsgFlags, send};

use crate::pack::FrameRef;
use crate::sync::lock;

/// The other side may be restarted, and lose a request.
const RESEND_INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) const MISSED: u8 = 1;

pub(crate) struct Relay {
    socket: UnixDatagram,
    /// Held by the one thread that awaits an answer.
    asking: Mutex<()>,
}

impl Relay {
    pub(crate) fn new(socket: UnixDatagram) -> Self {
        Self { socket, asking: Mutex::default() }
    }

    /// If this is lost, the next reader misses the frame too, and tells of it.
    pub(crate) fn tell_of_miss(&self, at: FrameRef) {
        _ = send(self.socket.as_raw_fd(), &[&at.encode()[..], &[MISSED]].concat(), MsgFlags::MSG_DONTWAIT);
    }

    /// The frame as it is stored, not yet checked.
    pub(crate) fn fetch(&self, at: FrameRef) -> io::Result<Vec<u8>> {
        let _asking = lock(&self.asking);
        let socket = &self.socket;
        let request = at.encode();
        let deadline = Instant::now() + PATIENCE;
        let mut answer = vec![0; request.len() + at.len as usize];
        socket.set_read_timeout(Some(RESEND_INTERVAL))?;
        while Instant::now() < deadline {
            // If the queue is full, the next attempt finds room.
            _ = send(socket.as_raw_fd(), &request, MsgFlags::MSG_DONTWAIT);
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
