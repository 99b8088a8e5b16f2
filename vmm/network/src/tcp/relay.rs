//! Carries bytes, ends and failures between the guest's endpoint and the host's socket.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use smoltcp::socket::tcp::{RecvError, State};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep};
use tracing::Instrument;

use super::endpoint::{Ending, Endpoint};
use super::segment::Segment;
use crate::dial::Server;
use crate::failures::Witness;
use crate::inject::{Candidates, MAX_OPENING_BYTES, Verdict};
use crate::link::Link;
use crate::stream::Stream;

/// How much waits in each direction between the guest's endpoint and an injector.
const PIPE_BYTES: usize = 64 * 1024;

pub(super) struct Relay {
    guest: Endpoint,
    server: Box<dyn Stream>,
    /// While this is set, the guest's first bytes wait until they show whether they are owed a credential.
    candidates: Option<Candidates>,
    /// The task that stands before the server if they are. It ends when this is dropped.
    injector: JoinSet<()>,
    upload_ended: bool,
    download_ended: bool,
    /// The guest gets a reset, but first whatever the server had said: that is often the reason.
    server_failed: bool,
    timer: Pin<Box<Sleep>>,
    witness: Witness,
    /// When the server answered, until either side has sent anything.
    silent_since: Option<Instant>,
}

impl Relay {
    pub(super) fn new(guest: Endpoint, Server { stream, candidates }: Server, witness: Witness) -> Self {
        let timer = Box::pin(tokio::time::sleep_until(Instant::now()));
        Self {
            guest,
            server: stream,
            candidates,
            injector: JoinSet::new(),
            upload_ended: false,
            download_ended: false,
            server_failed: false,
            timer,
            witness,
            silent_since: Some(Instant::now()),
        }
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
        self.inspect();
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

    fn inspect(&mut self) {
        let Some(candidates) = &self.candidates else { return };
        let socket = self.guest.socket();
        let mut opening = vec![0; socket.recv_queue().min(MAX_OPENING_BYTES)];
        let length = socket.peek_slice(&mut opening).unwrap_or(0);
        let may_grow =
            length < MAX_OPENING_BYTES && matches!(socket.state(), State::SynReceived | State::Established);
        match candidates.judge(&opening[..length]) {
            Verdict::Undecided if may_grow => return,
            Verdict::Undecided | Verdict::Pass => {}
            Verdict::Intercept(interception) => {
                let (near, far) = tokio::io::duplex(PIPE_BYTES);
                let server = std::mem::replace(&mut self.server, Box::new(near));
                self.injector.spawn(interception.run(Box::new(far), server).in_current_span());
            }
        }
        self.candidates = None;
    }

    fn upload(&mut self, context: &mut Context<'_>) {
        while !self.upload_ended && self.candidates.is_none() {
            let written = self.guest.socket().recv(|bytes| {
                if bytes.is_empty() {
                    return (0, Poll::Pending);
                }
                let written = Pin::new(&mut self.server).poll_write(context, bytes);
                (if let Poll::Ready(Ok(count)) = written { count } else { 0 }, written)
            });
            match written {
                Ok(Poll::Ready(Ok(_))) => self.silent_since = None,
                Ok(Poll::Ready(Err(error))) => self.fail(&error),
                Ok(Poll::Pending) | Err(RecvError::InvalidState) => return,
                Err(RecvError::Finished) => {
                    self.upload_ended = true;
                    // Neither a socket nor a pipe ever makes this wait.
                    if let Poll::Ready(Err(error)) = Pin::new(&mut self.server).poll_shutdown(context) {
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
            // A server that speaks first speaks neither TLS nor HTTP.
            if matches!(read, Ok(Poll::Ready(_))) && self.candidates.take().is_some() {
                context.waker().wake_by_ref();
            }
            match read {
                Ok(Poll::Ready(Ok(0))) => {
                    self.download_ended = true;
                    // A failed write takes the socket's error with it, and reads then look like a clean end.
                    if !self.server_failed {
                        if self.silent_since.is_some() && !self.upload_ended {
                            self.record("the server closed it");
                        }
                        self.guest.socket().close();
                    }
                }
                Ok(Poll::Ready(Ok(_))) => self.silent_since = None,
                Ok(Poll::Ready(Err(error))) => {
                    self.download_ended = true;
                    self.fail(&error);
                }
                Ok(Poll::Pending) | Err(_) => return,
            }
        }
    }

    /// A server that gives up on a silent guest shows that the guest was too slow, and not the network.
    fn record(&self, cause: impl std::fmt::Display) {
        match self.silent_since {
            Some(since) => self.witness.record(format_args!(
                "{cause}, when the guest had sent nothing for {} s",
                since.elapsed().as_secs()
            )),
            None => self.witness.record(cause),
        }
    }

    fn fail(&mut self, error: &io::Error) {
        if !self.server_failed {
            self.record(error);
        }
        self.server_failed = true;
        self.upload_ended = true;
    }
}

impl Drop for Relay {
    /// Resets an unfinished upload, so that the server cannot take it for a whole one.
    fn drop(&mut self) {
        if !self.upload_ended {
            self.server.reset_on_drop();
        }
    }
}
