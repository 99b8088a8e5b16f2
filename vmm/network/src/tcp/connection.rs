//! One connection's life: dialling the server, then relaying.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Poll, ready};

use smoltcp::wire::TcpControl;

use super::endpoint::Endpoint;
use super::relay::Relay;
use super::segment::Segment;
use crate::dial::Dial;
use crate::failures::Witness;
use crate::link::Link;

pub(super) struct Connection {
    syn: Segment<'static>,
    phase: Phase,
    witness: Witness,
}

enum Phase {
    /// The guest's SYN waits unanswered, so that its `connect` fails if the host's does.
    Dialling(Dial),
    Relaying(Box<Relay>),
    Over,
}

impl Connection {
    pub(super) fn new(syn: &Segment<'_>, dial: Dial, witness: Witness) -> Self {
        Self { syn: syn.without_payload(), phase: Phase::Dialling(dial), witness }
    }

    /// Whether `segment` shows that the guest has forgotten this connection and is reusing its port.
    pub(super) fn is_superseded_by(&self, segment: &Segment<'_>) -> bool {
        segment.opens_connection()
            && match &self.phase {
                Phase::Relaying(relay) if relay.is_draining() => false,
                Phase::Over => true,
                _ => segment.tcp.seq_number != self.syn.tcp.seq_number,
            }
    }

    pub(super) fn receive(&mut self, segment: Segment<'_>, link: &mut Link) {
        self.contain(link, |connection, link| match &mut connection.phase {
            Phase::Dialling(_) if segment.tcp.control == TcpControl::Rst => {
                connection.witness.record("the guest gave up before the server had answered");
                connection.phase = Phase::Over;
            }
            Phase::Dialling(_) => {}
            Phase::Relaying(relay) => relay.receive(segment, link),
            Phase::Over => segment.refuse(link),
        });
    }

    /// Ready when the connection is over.
    pub(super) fn poll(&mut self, context: &mut Context<'_>, link: &mut Link) -> Poll<()> {
        self.contain(link, |connection, link| connection.advance(context, link)).unwrap_or(Poll::Ready(()))
    }

    /// Resets both sides.
    pub(super) fn reset(&mut self, link: &mut Link) {
        match std::mem::replace(&mut self.phase, Phase::Over) {
            Phase::Dialling(_) => self.syn.refuse(link),
            Phase::Relaying(mut relay) => drop(catch_unwind(AssertUnwindSafe(|| relay.reset_guest(link)))),
            Phase::Over => {}
        }
    }

    fn advance(&mut self, context: &mut Context<'_>, link: &mut Link) -> Poll<()> {
        if let Phase::Dialling(dial) = &mut self.phase {
            match ready!(dial.as_mut().poll(context)) {
                Ok(server) => {
                    self.phase = Phase::Relaying(Box::new(Relay::new(
                        Endpoint::accept(self.syn, link),
                        server,
                        self.witness.clone(),
                    )));
                }
                Err(error) => {
                    // A denial has been recorded as such.
                    if error.kind() != ErrorKind::PermissionDenied || error.raw_os_error().is_some() {
                        self.witness.record(error);
                    }
                    self.reset(link);
                }
            }
        }
        match &mut self.phase {
            Phase::Relaying(relay) => relay.poll(context, link),
            _ => Poll::Ready(()),
        }
    }

    /// smoltcp asserts on sequence numbers, which the guest chooses. Should an assertion fail, it costs this
    /// connection only.
    fn contain<R>(&mut self, link: &mut Link, work: impl FnOnce(&mut Self, &mut Link) -> R) -> Option<R> {
        let result = catch_unwind(AssertUnwindSafe(|| work(self, link))).ok();
        if result.is_none() {
            self.witness.record("the gateway's TCP panicked");
            self.reset(link);
        }
        result
    }
}
