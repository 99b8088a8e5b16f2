//! Carries bytes, ends and failures between the guest's endpoint and the host's socket.

use std::io;
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll};

use smoltcp::socket::tcp::RecvError;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

use super::endpoint::{Ending, Endpoint};
use super::segment::Segment;
use crate::link::Link;

pub(super) struct Relay {
    guest: Endpoint,
    server: TcpStream,
    upload_ended: bool,
    download_ended: bool,
    /// The guest gets a reset, but first whatever the server had said: that is often the reason.
    server_failed: bool,
    timer: Pin<Box<Sleep>>,
}

impl Relay {
    pub(super) fn new(guest: Endpoint, server: TcpStream) -> Self {
        let timer = Box::pin(tokio::time::sleep_until(Instant::now()));
        Self { guest, server, upload_ended: false, download_ended: false, server_failed: false, timer }
    }

    pub(super) fn receive(&mut self, segment: Segment<'_>, link: &mut Link) {
        self.guest.receive(segment, link);
    }

    /// Whether the guest is done with the connection, which lives on only to hand over its last bytes.
    pub(super) fn is_draining(&self) -> bool {
        self.guest.ending() == Some(Ending::Closed) && !self.upload_ended
    }

    /// Ready when the connection is over.
    pub(super) fn poll(&mut self, context: &mut Context<'_>, link: &mut Link) -> Poll<()> {
        self.upload(context);
        self.download(context);
        if self.server_failed && self.download_ended && self.guest.socket().send_queue() == 0 {
            self.guest.reset(link);
        }
        let delay = self.guest.transmit(link);
        if self.guest.ending().is_some() && !self.is_draining() {
            return Poll::Ready(());
        }

        if link.is_congested() || delay.is_some_and(|delay| delay.is_zero()) {
            context.waker().wake_by_ref();
        } else if let Some(delay) = delay {
            // A timer that is no longer needed is left to fire once, which is cheaper than cancelling it.
            self.timer.as_mut().reset(Instant::now() + delay);
            if self.timer.as_mut().poll(context).is_ready() {
                context.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }

    pub(super) fn reset_guest(&mut self, link: &mut Link) {
        self.guest.reset(link);
    }

    fn upload(&mut self, context: &mut Context<'_>) {
        while !self.upload_ended {
            let written = self.guest.socket().recv(|bytes| {
                if bytes.is_empty() {
                    return (0, Poll::Pending);
                }
                let written = Pin::new(&mut self.server).poll_write(context, bytes);
                (if let Poll::Ready(Ok(count)) = written { count } else { 0 }, written)
            });
            match written {
                Ok(Poll::Ready(Ok(_))) => {}
                Ok(Poll::Ready(Err(error))) => self.fail(&error),
                Ok(Poll::Pending) | Err(RecvError::InvalidState) => return,
                Err(RecvError::Finished) => {
                    self.upload_ended = true;
                    if let Err(error) = SockRef::from(&self.server).shutdown(Shutdown::Write) {
                        self.fail(&error);
                    }
                }
            }
        }
    }

    fn download(&mut self, context: &mut Context<'_>) {
        while !self.download_ended && self.guest.socket().can_send() {
            let read = self.guest.socket().send(|space| {
                let mut space = ReadBuf::new(space);
                let read = Pin::new(&mut self.server).poll_read(context, &mut space);
                let count = space.filled().len();
                (count, read.map_ok(|()| count))
            });
            match read {
                Ok(Poll::Ready(Ok(0))) => {
                    self.download_ended = true;
                    // A failed write takes the socket's error with it, and reads then look like a clean end.
                    if !self.server_failed {
                        self.guest.socket().close();
                    }
                }
                Ok(Poll::Ready(Ok(_))) => {}
                Ok(Poll::Ready(Err(error))) => {
                    self.download_ended = true;
                    self.fail(&error);
                }
                Ok(Poll::Pending) | Err(_) => return,
            }
        }
    }

    fn fail(&mut self, error: &io::Error) {
        tracing::debug!(%error, "a connection to a server failed");
        self.server_failed = true;
        self.upload_ended = true;
    }
}

impl Drop for Relay {
    /// Resets an unfinished upload, so that the server cannot take it for a whole one.
    fn drop(&mut self) {
        if !self.upload_ended {
            // Fails only on a socket that is already dead.
            let _ = SockRef::from(&self.server).set_linger(Some(std::time::Duration::ZERO));
        }
    }
}
