//! The guest's TCP connections. Each ends in smoltcp and continues on a socket of the host's.

mod connection;
mod device;
mod endpoint;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod relay;
mod segment;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use connection::Connection;
use segment::{Flow, Segment};
use smoltcp::wire::Ipv4Packet;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::egress::Egress;
use crate::link::Link;

const MAX_CONNECTIONS: usize = 512;
const MAX_CONNECTIONS_PER_TURN: usize = 16;

/// The table of connections, and the queue in which those with work to do take turns.
pub(crate) struct Connections {
    table: HashMap<Flow, (Connection, Arc<Ticket>)>,
    /// Bounded by the table: a ticket is queued once at a time, and leaves the table only on its turn.
    queue: UnboundedReceiver<Flow>,
    enqueue: UnboundedSender<Flow>,
}

/// A connection's waker, which gives it a place in the queue.
struct Ticket {
    flow: Flow,
    is_queued: AtomicBool,
    enqueue: UnboundedSender<Flow>,
}

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_queued.swap(true, Ordering::SeqCst) {
            // Fails only once the stack is gone.
            let _ = self.enqueue.send(self.flow);
        }
    }
}

impl Connections {
    pub(crate) fn new() -> Self {
        let (enqueue, queue) = unbounded_channel();
        Self { table: HashMap::new(), queue, enqueue }
    }

    pub(crate) fn receive(&mut self, packet: &Ipv4Packet<&[u8]>, egress: &mut Egress, link: &mut Link) {
        let Some(segment) = Segment::parse(packet) else { return };
        let flow = segment.flow;
        if let Some((connection, ticket)) = self.table.get_mut(&flow) {
            if !connection.is_superseded_by(&segment) {
                connection.receive(segment, link);
            } else if let Some(dial) = egress.dial(flow.destination) {
                *connection = Connection::new(&segment, dial, egress.witness(flow.destination));
            } else {
                segment.refuse(link);
            }
            ticket.wake_by_ref();
        } else if !segment.opens_connection() {
            segment.refuse(link);
        } else if self.table.len() >= MAX_CONNECTIONS {
            egress.witness(flow.destination).record(format_args!("{MAX_CONNECTIONS} are open, the limit"));
            segment.refuse(link);
        } else if let Some(dial) = egress.dial(flow.destination) {
            let ticket = Arc::new(Ticket { flow, is_queued: false.into(), enqueue: self.enqueue.clone() });
            ticket.wake_by_ref();
            self.table
                .insert(flow, (Connection::new(&segment, dial, egress.witness(flow.destination)), ticket));
        } else {
            segment.refuse(link);
        }
    }

    /// Gives queued connections their turn. On a congested link they stay queued, their servers unread, and
    /// the caller must call again when it clears.
    pub(crate) fn serve(&mut self, context: &mut Context<'_>, link: &mut Link) {
        for _ in 0..MAX_CONNECTIONS_PER_TURN {
            if link.is_congested() {
                return;
            }
            let Poll::Ready(Some(flow)) = self.queue.poll_recv(context) else { return };
            let Some((connection, ticket)) = self.table.get_mut(&flow) else { continue };
            ticket.is_queued.store(false, Ordering::SeqCst);
            let waker = Waker::from(Arc::clone(ticket));
            if connection.poll(&mut Context::from_waker(&waker), link).is_ready() {
                self.table.remove(&flow);
            }
        }
        context.waker().wake_by_ref();
    }

    /// Resets the connections that `egress` would not open now.
    pub(crate) fn reset_denied(&mut self, egress: &Egress, link: &mut Link) {
        for (flow, (connection, ticket)) in &mut self.table {
            if !egress.allows(flow.destination) {
                connection.reset(link);
                ticket.wake_by_ref();
            }
        }
    }

    pub(crate) fn reset_all(&mut self, link: &mut Link) {
        for (_, (mut connection, _)) in self.table.drain() {
            connection.reset(link);
        }
    }
}
